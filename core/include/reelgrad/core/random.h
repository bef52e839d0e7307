#pragma once

#include <reelgrad/core/factory.h>

#include <cstdint>

namespace reelgrad {

/// The whole state of a thread's random numbers. Each value is a hash of the seed, the number of the
/// draw and the element's position, so it does not depend on how many threads compute it.
struct RngState {
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;
};

/// Restarts the calling thread's random numbers. Threads that have drawn none yet start from it too.
void manual_seed(std::uint64_t seed);
RngState get_rng_state();
void set_rng_state(const RngState& state);

/// Uniform on [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Standard normal.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Uniform on low, ..., high - 1; int64 by default.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const TensorOptions& options = {});
/// 0, ..., n - 1 in a random order, as int64.
Tensor randperm(std::int64_t n);

}  // namespace reelgrad

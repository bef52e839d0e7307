#pragma once

#include <reelgrad/core/factory.h>

#include <cstdint>
#include <memory>

namespace reelgrad {

/// The whole state of a thread's random numbers. Each value is a hash of the seed, the number of the
/// draw and the element's position, so it does not depend on how many threads compute it.
struct RngState {
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;
};

/// Restarts the calling thread's random numbers. Threads that have drawn none yet get other numbers, which
/// follow from this seed and from the order in which they begin.
void manual_seed(std::uint64_t seed);
RngState get_rng_state();
void set_rng_state(const RngState& state);
/// A seed from the operating system, different each time.
std::uint64_t entropy_seed();

/// Random numbers apart from any thread's. Copies of a handle are the same generator, and threads may share
/// it.
///
///   Generator noise(7);
///   const GeneratorGuard guard(noise);
///   randn({3});  // as after manual_seed(7), but the thread's own numbers stay where they were
class Generator {
 public:
  explicit Generator(std::uint64_t seed = 0);

  void manual_seed(std::uint64_t seed) const { set_state({.seed = seed}); }
  std::uint64_t initial_seed() const { return get_state().seed; }
  RngState get_state() const;
  void set_state(const RngState& state) const;
  /// Counts a draw, and returns the state before it.
  RngState advance() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

/// While it lives, `generator` stands in for the calling thread's random numbers: in the functions of this
/// header, dropout and initialisers.
class [[nodiscard]] GeneratorGuard {
 public:
  explicit GeneratorGuard(Generator generator);
  ~GeneratorGuard();
  GeneratorGuard(const GeneratorGuard&) = delete;
  GeneratorGuard& operator=(const GeneratorGuard&) = delete;

 private:
  Generator generator_;
  const Generator* previous_;
};

/// Uniform on [0, 1).
Tensor rand(const Shape& shape, const TensorOptions& options = {});
/// Standard normal.
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Uniform on low, ..., high - 1; int64 by default.
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const TensorOptions& options = {});
/// 0, ..., n - 1 in a random order, as int64.
Tensor randperm(std::int64_t n);

}  // namespace reelgrad

#pragma once

#include "core/src/random_stream.h"

namespace reelgrad::detail {

enum class RandomUse : std::uint64_t { split = 1, sample, shuffle, augment, model };

/// Random numbers for one use, independent of the others and of what `manual_seed(seed)` gives.
constexpr RandomStream data_stream(std::uint64_t seed, RandomUse use) {
  return RandomStream(seed).child(~static_cast<std::uint64_t>(use));
}

}  // namespace reelgrad::detail

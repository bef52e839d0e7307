#pragma once

// What the plans of the kernels assume about a core's caches. These are the least that current processors
// have, and never the machine's own: a plan decides what is summed together, so it must follow from shapes.

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

// Sizes are in floats.
inline constexpr int64_t line_floats = 16;
inline constexpr int64_t page_floats = 1 << 10;  // the hardware fetches ahead only within a page
inline constexpr int64_t l1_floats = 8 << 10;
inline constexpr int64_t l2_floats = 128 << 10;

/// At least `floats`, and an odd number of cache lines, so that rows this far apart use all cache sets.
constexpr int64_t spread_pitch(int64_t floats) {
  return (detail::ceil_div(floats, line_floats) | 1) * line_floats;
}

}  // namespace reelgrad::kernels

#pragma once

#include "ops/src/pointwise/kernels/elementwise.h"

namespace reelgrad::kernels {

/// output[i] = the formula of element i of the three `inputs`. `count` is a multiple of `widest_vector`.
template <class T>
void map_floats(Formula formula, Constants constants, const void* const* inputs, void* output, int64_t count);

inline constexpr int64_t widest_vector = 16;

}  // namespace reelgrad::kernels

#pragma once

#include "ops/src/pointwise/kernels/elementwise.h"

namespace reelgrad::kernels {

/// output[i] = the formula of element i of the three `inputs`. For uint8, int32 and int64, which wrap.
template <class T>
void map_integers(Formula formula, const void* const* inputs, void* output, int64_t count);

}  // namespace reelgrad::kernels

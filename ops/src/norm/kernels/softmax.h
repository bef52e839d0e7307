#pragma once

#include "ops/src/kernels/lines.h"

namespace reelgrad::kernels {

/// The softmax of each line, or its logarithm.
template <class T>
void softmax(Lines lines, bool logarithm, const T* input, T* output);

/// `input_gradient` may be the memory of `gradient`.
template <class T>
void softmax_gradient(Lines lines, bool logarithm, const T* gradient, const T* output, T* input_gradient);

}  // namespace reelgrad::kernels

#pragma once

#include <reelgrad/core/tensor.h>

namespace reelgrad {

/// While training, zeroes each element with probability `p` and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);
/// The same for whole channels of [N, C, ...].
Tensor dropout2d(const Tensor& input, double p = 0.5, bool training = true);

}  // namespace reelgrad

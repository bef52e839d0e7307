#pragma once

#include <reelgrad/core/tensor.h>

namespace reelgrad {

/// While training, zeroes each element with probability `p` and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);
/// The same for whole channels of [N, C, ...].
Tensor dropout2d(const Tensor& input, double p = 0.5, bool training = true);

/// Each element is 1 with the probability that `p` has in its place, and otherwise 0. It has no gradient.
Tensor bernoulli(const Tensor& p);
/// Fills `target`, of any dtype, in the same way and returns it. A tensor `p` broadcasts.
Tensor bernoulli_(const Tensor& target, double p = 0.5);
Tensor bernoulli_(const Tensor& target, const Tensor& p);

}  // namespace reelgrad

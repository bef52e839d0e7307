#pragma once

#include <reelgrad/core/tensor.h>

namespace reelgrad {

Tensor softmax(const Tensor& input, std::int64_t dim);
Tensor log_softmax(const Tensor& input, std::int64_t dim);

}  // namespace reelgrad

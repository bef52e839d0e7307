#pragma once

#include <reelgrad/core/tensor.h>

#include <vector>

namespace reelgrad {

/// Joins tensors along `dim`; their other sizes must agree. The result has the widest of their dtypes.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);

}  // namespace reelgrad

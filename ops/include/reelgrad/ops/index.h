#pragma once

#include <reelgrad/ops/arithmetic.h>

// Reading and writing at positions that a tensor lists. Positions are int64 or int32, and one that is out of
// range is an error. Every result is a new tensor. Of several writes to one place, the last wins.
namespace reelgrad {

struct IndexPutOptions {
  /// Add the values to what is there.
  bool accumulate = false;
};

/// The slices of `input` along `dim` that the one-dimensional `index` lists.
Tensor index_select(const Tensor& input, std::int64_t dim, const Tensor& index);

/// For `dim` 1, output[i][j] = input[i][index[i][j]]. In the other dimensions, `index` may be the smaller.
Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index);
/// For `dim` 1, `input` with output[i][index[i][j]] = source[i][j]. `source` may be one number.
Tensor scatter(const Tensor& input, std::int64_t dim, const Tensor& index, Operand source);
/// The same with +=.
Tensor scatter_add(const Tensor& input, std::int64_t dim, const Tensor& index, Operand source);

/// Python's `input[a, :, b]` is `index(input, {a, {}, b})`: an undefined tensor takes a whole dimension.
/// Positions may be negative, and broadcast together. A bool or uint8 mask covers as many dimensions as it
/// has.
Tensor index(const Tensor& input, const IndexList& indices);
/// `input`, with `values` broadcast to the elements that `index` would read.
Tensor index_put(const Tensor& input, const IndexList& indices, Operand values,
                 const IndexPutOptions& options = {});

/// int64 [count, input.dim()]: the positions of the elements that are not 0, in row-major order.
Tensor nonzero(const Tensor& input);
/// int64 [..., num_classes], with a 1 at each label. -1 stands for one more than the largest label.
Tensor one_hot(const Tensor& labels, std::int64_t num_classes = -1);

}  // namespace reelgrad

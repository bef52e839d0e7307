#pragma once

#include <reelgrad/core/tensor.h>

#include <concepts>

// Without a dimension, or with an empty `Dims`, an op reduces all of them.
namespace reelgrad {

struct ReduceOptions {
  /// Keep the reduced dimensions, with size 1.
  bool keepdim = false;
};

/// Integers give int64.
Tensor sum(const Tensor& input, const Dims& dims = {}, const ReduceOptions& options = {});
/// For floats. The mean of nothing is NaN.
Tensor mean(const Tensor& input, const Dims& dims = {}, const ReduceOptions& options = {});

// NaN wins in all of the following.

/// Equal values share the gradient.
Tensor amax(const Tensor& input, const Dims& dims = {}, const ReduceOptions& options = {});
Tensor amin(const Tensor& input, const Dims& dims = {}, const ReduceOptions& options = {});
Tensor max(const Tensor& input);
Tensor min(const Tensor& input);

// One dimension. These are templates so that `{}` does not mean dimension 0.
Tensor sum(const Tensor& input, std::integral auto dim, const ReduceOptions& options = {}) {
  return sum(input, Dims{static_cast<std::int64_t>(dim)}, options);
}
Tensor mean(const Tensor& input, std::integral auto dim, const ReduceOptions& options = {}) {
  return mean(input, Dims{static_cast<std::int64_t>(dim)}, options);
}
Tensor amax(const Tensor& input, std::integral auto dim, const ReduceOptions& options = {}) {
  return amax(input, Dims{static_cast<std::int64_t>(dim)}, options);
}
Tensor amin(const Tensor& input, std::integral auto dim, const ReduceOptions& options = {}) {
  return amin(input, Dims{static_cast<std::int64_t>(dim)}, options);
}

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;  ///< int64
};

/// Of equal values the first wins, and gets the gradient.
ValuesAndIndices max(const Tensor& input, std::int64_t dim, const ReduceOptions& options = {});
ValuesAndIndices min(const Tensor& input, std::int64_t dim, const ReduceOptions& options = {});
/// Without a dimension, the position in row-major order.
Tensor argmax(const Tensor& input, std::optional<std::int64_t> dim = {}, const ReduceOptions& options = {});
Tensor argmin(const Tensor& input, std::optional<std::int64_t> dim = {}, const ReduceOptions& options = {});

}  // namespace reelgrad

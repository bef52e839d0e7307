#pragma once

#include <reelgrad/ops/reduce.h>

// With an empty `Dims`, an op reduces all dimensions.
namespace reelgrad {

struct VarianceOptions {
  /// The sum of squares is divided by the count less this.
  double correction = 1;
  bool keepdim = false;
};

Tensor var(const Tensor& input, const Dims& dims = {}, const VarianceOptions& options = {});
/// Where it is 0, so is its gradient.
Tensor std(const Tensor& input, const Dims& dims = {}, const VarianceOptions& options = {});
/// The vector norm. `p` may be infinite, or 0 to count what is not 0. Where it is 0, so is its gradient.
Tensor norm(const Tensor& input, double p = 2, const Dims& dims = {}, const ReduceOptions& options = {});
/// log(sum(exp(input))), without overflow.
Tensor logsumexp(const Tensor& input, const Dims& dims = {}, const ReduceOptions& options = {});

// Any dtype counts as true where it is not 0. The result is bool, or uint8 for uint8.
Tensor any(const Tensor& input, const Dims& dims = {}, const ReduceOptions& options = {});
Tensor all(const Tensor& input, const Dims& dims = {}, const ReduceOptions& options = {});

/// Running sums along `dim`. Integers give int64.
Tensor cumsum(const Tensor& input, std::int64_t dim);

// One dimension.
Tensor var(const Tensor& input, std::integral auto dim, const VarianceOptions& options = {}) {
  return var(input, Dims{static_cast<std::int64_t>(dim)}, options);
}
Tensor std(const Tensor& input, std::integral auto dim, const VarianceOptions& options = {}) {
  return std(input, Dims{static_cast<std::int64_t>(dim)}, options);
}
// In LibTorch, this argument means `unbiased`. Write `var(x, {}, {.correction = 0})`.
Tensor var(const Tensor& input, std::same_as<bool> auto) = delete;
Tensor std(const Tensor& input, std::same_as<bool> auto) = delete;

}  // namespace reelgrad

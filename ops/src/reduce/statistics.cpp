// Reductions that are made of other ops.

#include <reelgrad/ops/logic.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/statistics.h>

#include <cmath>

#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {
namespace {

/// With a gradient of 0 at 0, where the true one is infinite.
Tensor flat_root(const Tensor& input, double degree) {
  const Tensor is_zero = input == 0;
  return where(is_zero, 0, pow(where(is_zero, 1, input), 1 / degree));
}

}  // namespace

Tensor var(const Tensor& input, const Dims& dims, const VarianceOptions& options) {
  detail::check_floating("var", "input", input);
  const Tensor squares = square(input - mean(input, dims, {.keepdim = true}));
  // As a mean, so that an exported model keeps no count of the example's batch but for the correction.
  const Tensor biased = mean(squares, dims, {.keepdim = options.keepdim});
  const auto count = static_cast<double>(input.numel()) / std::max<int64_t>(biased.numel(), 1);
  return biased * (count / std::max(count - options.correction, 0.0));
}

Tensor std(const Tensor& input, const Dims& dims, const VarianceOptions& options) {
  detail::check_floating("std", "input", input);
  return flat_root(var(input, dims, options), 2);
}

Tensor norm(const Tensor& input, double p, const Dims& dims, const ReduceOptions& options) {
  detail::check_floating("norm", "input", input);
  detail::check(!std::isnan(p), "norm: p is NaN");
  if (p == 0) return sum(abs(sign(input)), dims, options);
  if (p == 1 || input.numel() == 0) return sum(abs(input), dims, options);
  if (std::isinf(p)) return p > 0 ? amax(abs(input), dims, options) : amin(abs(input), dims, options);
  if (p == 2) return flat_root(sum(square(input), dims, options), 2);
  const Tensor powers = p > 0 && p < 1 ? flat_root(abs(input), 1 / p) : pow(abs(input), p);
  return p > 0 ? flat_root(sum(powers, dims, options), p) : pow(sum(powers, dims, options), 1 / p);
}

Tensor logsumexp(const Tensor& input, const Dims& dims, const ReduceOptions& options) {
  const Tensor x = detail::as_floating("logsumexp", input);
  if (x.numel() == 0) return log(sum(x, dims, options));
  const Tensor largest = amax(x.detach(), dims, {.keepdim = true});
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor kept = log(sum(exp(x - shift), dims, {.keepdim = true})) + shift;
  return options.keepdim ? kept : sum(kept, dims);
}

Tensor any(const Tensor& input, const Dims& dims, const ReduceOptions& options) {
  const Tensor truths = input.to(bool_);
  const Tensor found = input.numel() > 0 ? amax(truths, dims, options) : sum(truths, dims, options) != 0;
  return input.dtype() == uint8 ? found.to(uint8) : found;
}

Tensor all(const Tensor& input, const Dims& dims, const ReduceOptions& options) {
  const Tensor truths = input.to(bool_);
  const Tensor held = input.numel() > 0 ? amin(truths, dims, options) : sum(~truths, dims, options) == 0;
  return input.dtype() == uint8 ? held.to(uint8) : held;
}

}  // namespace reelgrad

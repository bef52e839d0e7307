// Normalisations that are a few other ops.

#include <reelgrad/ops/math.h>
#include <reelgrad/ops/normalization.h>
#include <reelgrad/ops/pool.h>
#include <reelgrad/ops/reduce.h>

#include <cmath>

#include "core/src/check.h"
#include "ops/src/windows.h"

namespace reelgrad {
namespace {

Tensor norm_along(const Tensor& input, double p, int64_t dim) {
  if (std::isinf(p)) return amax(abs(input), dim, {.keepdim = true});
  const Tensor total = sum(p == 2 ? input * input : pow(abs(input), p), dim, {.keepdim = true});
  // The root has no slope at 0, so a line of zeros goes around it.
  const Tensor is_zero = total == 0;
  return where(is_zero, 0, pow(where(is_zero, 1, total), 1 / p));
}

}  // namespace

Tensor normalize(const Tensor& input, const NormalizeOptions& options) {
  detail::check_floating("normalize", "input", input);
  detail::check(options.p > 0, "normalize: p is {}, but must be above 0", options.p);
  const int64_t dim = detail::wrap_dim("normalize", options.dim, input.shape(), input.dim() == 0 ? 1 : 0);
  return input / clamp(norm_along(input, options.p, dim), options.eps);
}

Tensor local_response_norm(const Tensor& input, int64_t size, const LocalResponseNormOptions& options) {
  detail::check_floating("local_response_norm", "input", input);
  detail::check(input.dim() >= 3, "local_response_norm: input {} must be [N, C, ...] with spatial dimensions",
                input.shape());
  detail::check(size >= 1 && size <= detail::largest_window_option,
                "local_response_norm: size is {}, but must be from 1 to {}", size,
                detail::largest_window_option);
  if (input.numel() == 0) return input.clone();
  const Tensor squares = (input * input).flatten(2).unsqueeze(1);  // [N, 1, C, pixels]
  const Tensor means =
      avg_pool2d(squares, {size, 1}, {.stride = 1, .padding = {{size / 2, (size - 1) / 2}, 0}});
  return input * pow(means.reshape(input.shape()) * options.alpha + options.k, -options.beta);
}

}  // namespace reelgrad

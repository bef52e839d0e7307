#include "ops/src/norm/kernels/softmax.h"

#include <reelgrad/ops/math.h>
#include <reelgrad/ops/reduce.h>
#include <reelgrad/ops/softmax.h>

#include "core/src/op_timer.h"
#include "ops/src/rule.h"

namespace reelgrad {
namespace {

Tensor softmax_gradient(const autograd::BackwardContext& context, int64_t dim, bool logarithm) {
  const Tensor y = context.saved(0);
  if (is_grad_enabled()) {
    const Tensor& g = context.grad();
    return logarithm ? g - exp(y) * sum(g, dim, {.keepdim = true})
                     : y * (g - sum(g * y, dim, {.keepdim = true}));
  }
  Tensor result = detail::reusable_gradient(context);
  if (!result.defined()) result = empty_like(y);
  const Tensor g = detail::packed("softmax backward", context.grad());
  detail::with_float_type(y.dtype(), [&]<class T>(T) {
    kernels::softmax_gradient(kernels::lines_along(y.shape(), dim, dim), logarithm, g.data<T>(), y.data<T>(),
                              detail::writable<T>(result));
  });
  return result;
}

Tensor normalise_lines(const char* op, const Tensor& input, int64_t dim, bool logarithm) {
  detail::check_floating(op, "input", input);
  dim = detail::wrap_dim(op, dim, input.shape(), input.dim() == 0 ? 1 : 0);
  const detail::OpTimer timer(op, input, {}, {.bytes = 2 * detail::size_in_bytes(input)});
  const Tensor x = detail::packed(op, input), output = empty_like(input);
  detail::with_float_type(x.dtype(), [&]<class T>(T) {
    kernels::softmax(kernels::lines_along(x.shape(), dim, dim), logarithm, x.data<T>(),
                     detail::writable<T>(output));
  });
  return autograd::record({.name = op, .inputs = {input}, .saved = {output}, .attributes = {{"dim", dim}}},
                          output, [=](const autograd::BackwardContext& context) -> autograd::Gradients {
                            return {softmax_gradient(context, dim, logarithm)};
                          });
}

}  // namespace

Tensor softmax(const Tensor& input, int64_t dim) { return normalise_lines("softmax", input, dim, false); }
Tensor log_softmax(const Tensor& input, int64_t dim) {
  return normalise_lines("log_softmax", input, dim, true);
}

}  // namespace reelgrad

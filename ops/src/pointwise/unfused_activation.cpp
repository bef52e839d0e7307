// The activations that always make a pass of their own.

#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/math.h>

#include <cmath>

#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using kernels::Formula;

namespace {

/// scale * (x above 0, and alpha * expm1(input_scale * x) below).
Tensor exponential_unit(const char* op, const Tensor& input, double alpha, double scale, double input_scale) {
  detail::check_floating(op, "input", input);
  const kernels::Constants constants = {alpha * scale, input_scale, scale};
  const auto slope = [=](const Tensor& x) {
    return where(x > 0, scale, exp(clamp(x, {}, 0) * input_scale) * (alpha * scale * input_scale));
  };
  return autograd::record({.name = "elu",
                           .inputs = {input},
                           .saved = {input},
                           .attributes = {{"alpha", alpha}, {"scale", scale}, {"input_scale", input_scale}}},
                          detail::timed_evaluate(op, Formula::elu, {input}, constants),
                          detail::slope_rule(slope, Formula::elu_gradient, constants));
}

Gradients prelu_rule(const BackwardContext& context) {
  const Tensor &g = context.grad(), x = context.saved(0), slope = context.saved(1);
  const Tensor for_slope = detail::gradient_of(context, 1, [&] {
    return is_grad_enabled() ? where(x > 0, 0, g * x)
                             : detail::evaluate("backward", Formula::prelu_slope_gradient, {g, x});
  });
  const auto for_input = [&] {
    if (is_grad_enabled()) return where(x > 0, g, g * slope);
    const Tensor spare = detail::reusable_gradient(context);
    return detail::evaluate("backward", Formula::prelu_gradient, {g, x, slope}, {}, spare);
  };
  return {detail::gradient_of(context, 0, for_input), for_slope};
}

Tensor mish_slope(const Tensor& x) {
  const Tensor t = tanh(softplus(x));
  return t + x * sigmoid(x) * (1 - t * t);
}

}  // namespace

Tensor hardsigmoid(const Tensor& input) {
  const Tensor x = detail::as_floating("hardsigmoid", input);
  constexpr double slope = 1.0F / 6;  // PyTorch rounds it to float32 in every dtype
  return autograd::record({.name = "hardsigmoid", .inputs = {x}, .saved = {x}},
                          detail::timed_evaluate("hardsigmoid", Formula::hardsigmoid, {x}),
                          [](const BackwardContext& context) -> Gradients {
                            return {detail::piecewise_gradient(context, Formula::hardtanh_gradient,
                                                               context.saved(0), {-3, 3, slope})};
                          });
}

Tensor elu(const Tensor& input, double alpha) { return exponential_unit("elu", input, alpha, 1, 1); }

Tensor celu(const Tensor& input, double alpha) {
  detail::check(alpha != 0, "celu: alpha must not be 0");
  return exponential_unit("celu", input, alpha, 1, 1 / alpha);
}

Tensor selu(const Tensor& input) {
  return exponential_unit("selu", input, 1.6732632423543772, 1.0507009873554805, 1);
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
  detail::check_floating("prelu", "input", input);
  detail::check_same_dtype("prelu", "weight", weight, input);
  const int64_t channels = input.dim() > 1 ? input.size(1) : 1;
  detail::check(weight.dim() <= 1 && (weight.numel() == 1 || weight.numel() == channels),
                "prelu: weight is {}, but input {} needs one value or {}", weight.shape(), input.shape(),
                channels);
  Shape along_channels;
  for (int64_t d = 1; d < input.dim(); ++d) along_channels.push_back(d == 1 ? weight.numel() : 1);
  const Tensor slope = weight.reshape(along_channels);
  return autograd::record({.name = "prelu", .inputs = {input, slope}, .saved = {input, slope}},
                          detail::timed_evaluate("prelu", Formula::prelu, {input, slope}), prelu_rule);
}

Tensor softplus(const Tensor& input, const SoftplusOptions& options) {
  const Tensor x = detail::as_floating("softplus", input);
  const kernels::Constants constants = {options.beta, options.threshold};
  const auto slope = [options](const Tensor& saved) {
    const Tensor scaled = saved * options.beta;
    return where(scaled > options.threshold, 1, sigmoid(scaled));
  };
  return autograd::record({.name = "softplus",
                           .inputs = {x},
                           .saved = {x},
                           .attributes = {{"beta", options.beta}, {"threshold", options.threshold}}},
                          detail::timed_evaluate("softplus", Formula::softplus, {x}, constants),
                          detail::slope_rule(slope, Formula::softplus_gradient, constants));
}

Tensor log_sigmoid(const Tensor& input) { return softplus(input, {.beta = -1, .threshold = INFINITY}); }

Tensor mish(const Tensor& input) {
  return detail::SmoothFunction{"mish", Formula::mish, detail::SmoothFunction::Reads::input, mish_slope,
                                Formula::mish_gradient}(input);
}

}  // namespace reelgrad

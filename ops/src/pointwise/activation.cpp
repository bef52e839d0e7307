#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/math.h>

#include <cmath>

#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using detail::SmoothFunction;
using kernels::Formula;

namespace {

Tensor normal_pdf(const Tensor& x) {
  return exp(-0.5 * x * x) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

Tensor gelu_slope(const Tensor& x) {
  constexpr SmoothFunction normal_cdf = {"normal_cdf", Formula::normal_cdf, SmoothFunction::Reads::input,
                                         normal_pdf};
  return normal_cdf(x) + x * normal_pdf(x);
}

Tensor gelu_tanh_slope(const Tensor& x) {
  const Tensor square = x * x, s = sigmoid(x * (kernels::gelu_linear + kernels::gelu_cubic * square));
  return s + x * s * (1 - s) * (kernels::gelu_linear + 3 * kernels::gelu_cubic * square);
}

Tensor silu_slope(const Tensor& x) {
  const Tensor s = sigmoid(x);
  return s * (1 + x * (1 - s));
}

Tensor hardswish_slope(const Tensor& x) { return where(x <= -3, 0, where(x < 3, x / 3 + 0.5, 1)); }

}  // namespace

Tensor relu(Tensor input) {
  const Tensor spare = detail::reusable_operand(input);
  const Tensor output = detail::timed_evaluate("relu", Formula::relu, {input}, {}, spare);
  return autograd::record(
      {.name = "relu", .inputs = {std::move(input)}, .saved = {output}}, output,
      [](const BackwardContext& context) -> Gradients {
        return {detail::piecewise_gradient(context, Formula::relu_gradient, context.saved(0))};
      });
}

Tensor leaky_relu(Tensor input, double negative_slope) {
  detail::check_floating("leaky_relu", "input", input);
  const bool keeps_sign = negative_slope >= 0;  // then the output tells which side each element was on
  const kernels::Constants slope = {.p = negative_slope};
  const Tensor spare = keeps_sign ? detail::reusable_operand(input) : Tensor();
  const Tensor output = detail::timed_evaluate("leaky_relu", Formula::leaky_relu, {input}, slope, spare);
  const Tensor reference = keeps_sign ? output : input;
  return autograd::record(
      {.name = "leaky_relu",
       .inputs = {std::move(input)},
       .saved = {reference},
       .attributes = {{"negative_slope", negative_slope}}},
      output, [slope](const BackwardContext& context) -> Gradients {
        return {detail::piecewise_gradient(context, Formula::leaky_relu_gradient, context.saved(0), slope)};
      });
}

Tensor gelu(const Tensor& input, const GELUOptions& options) {
  constexpr auto reads = SmoothFunction::Reads::input;
  constexpr SmoothFunction exact = {"gelu", Formula::gelu, reads, gelu_slope, Formula::gelu_gradient};
  constexpr SmoothFunction approximate = {"gelu_tanh", Formula::gelu_tanh, reads, gelu_tanh_slope,
                                          Formula::gelu_tanh_gradient};
  return options.approximate == GELUApproximation::tanh ? approximate(input) : exact(input);
}

Tensor silu(const Tensor& input) {
  return SmoothFunction{"silu", Formula::silu, SmoothFunction::Reads::input, silu_slope,
                        Formula::silu_gradient}(input);
}

Tensor sigmoid(const Tensor& input) {
  const auto slope = [](const Tensor& y) { return y * (1 - y); };
  return SmoothFunction{"sigmoid", Formula::sigmoid, SmoothFunction::Reads::output, slope,
                        Formula::sigmoid_gradient}(input);
}

Tensor tanh(const Tensor& input) {
  const auto slope = [](const Tensor& y) { return 1 - y * y; };
  return SmoothFunction{"tanh", Formula::tanh, SmoothFunction::Reads::output, slope,
                        Formula::tanh_gradient}(input);
}

namespace no_adl {

Tensor hardtanh(Tensor input, double min_val, double max_val) {
  detail::check(min_val <= max_val, "hardtanh: min_val {} is above max_val {}", min_val, max_val);
  if (input.defined() && !is_floating_point(input.dtype()))
    return clamp(input, std::trunc(min_val), std::trunc(max_val));
  const kernels::Constants bounds = {min_val, max_val, 1};
  const Tensor spare = detail::reusable_operand(input);
  const Tensor output = detail::timed_evaluate("hardtanh", Formula::clamp, {input}, bounds, spare);
  return autograd::record(
      {.name = "hardtanh",
       .inputs = {std::move(input)},
       .saved = {output},
       .attributes = {{"min", min_val}, {"max", max_val}}},
      output, [bounds](const BackwardContext& context) -> Gradients {
        return {detail::piecewise_gradient(context, Formula::hardtanh_gradient, context.saved(0), bounds)};
      });
}

Tensor relu6(Tensor input) { return hardtanh(std::move(input), 0, 6); }

Tensor hardswish(const Tensor& input) {
  return SmoothFunction{"hardswish", Formula::hardswish, SmoothFunction::Reads::input, hardswish_slope,
                        Formula::hardswish_gradient}(input);
}

}  // namespace no_adl
}  // namespace reelgrad

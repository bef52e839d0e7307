#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/math.h>

#include <cmath>

#include "ops/src/fusion/lane_ops.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using detail::SmoothFunction;
using kernels::Formula;

namespace {

using Kind = kernels::Activation::Kind;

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

/// An activation that the kernels of its neighbours can apply for it. `slope` is for the second derivatives
/// of one that is not linear between kinks.
Tensor activate(std::string_view name, Tensor input, kernels::Activation activation,
                Tensor (*slope)(const Tensor&) = nullptr, std::vector<autograd::Attribute> attributes = {}) {
  const kernels::Constants constants = {.activation = activation};
  const bool saves_output = detail::ActivationRule::reads_output(activation);
  const auto axis = input.defined() ? detail::axis_in_lanes(input) : std::nullopt;
  const Tensor spare = saves_output ? detail::reusable_operand(input) : Tensor();
  const Tensor output = axis ? detail::activate_in_lanes(input, activation, *axis)
                             : detail::timed_evaluate(name, Formula::activation, {input}, constants, spare);
  const autograd::Op op = {
      std::string(name), {input}, {saves_output ? output : input}, std::move(attributes)};
  if (!autograd::is_recorded(input)) return autograd::record(op, output, nullptr);
  autograd::GradientRule rule = [=](const BackwardContext& context) -> Gradients {
    return {detail::piecewise_gradient(context, Formula::activation_gradient, context.saved(0), constants)};
  };
  if (slope != nullptr) rule = detail::slope_rule(slope, Formula::activation_gradient, constants);
  if (!axis) return autograd::record(op, output, std::move(rule));
  return detail::record_typed(op, output,
                              std::make_shared<detail::ActivationRule>(activation, *axis, std::move(rule)));
}

}  // namespace

Tensor relu(Tensor input) {
  if (input.defined() && !is_floating_point(input.dtype())) {
    const Tensor zero = zeros({}, {.dtype = input.dtype()});
    return autograd::record({.name = "relu", .inputs = {input}},
                            detail::timed_evaluate("relu", Formula::maximum, {input, zero}), nullptr);
  }
  return activate("relu", std::move(input), kernels::Activation::relu());
}

Tensor leaky_relu(Tensor input, double negative_slope) {
  detail::check_floating("leaky_relu", "input", input);
  return activate("leaky_relu", std::move(input), {Kind::leaky_relu, negative_slope}, nullptr,
                  {{"negative_slope", negative_slope}});
}

Tensor gelu(const Tensor& input, const GELUOptions& options) {
  if (options.approximate != GELUApproximation::tanh)
    return activate("gelu", detail::as_floating("gelu", input), {Kind::gelu}, gelu_slope);
  return SmoothFunction{"gelu_tanh", Formula::gelu_tanh, SmoothFunction::Reads::input, gelu_tanh_slope,
                        Formula::gelu_tanh_gradient}(input);
}

Tensor silu(const Tensor& input) {
  return activate("silu", detail::as_floating("silu", input), {Kind::silu}, silu_slope);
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

Tensor hardtanh(Tensor input, double min_val, double max_val) {
  detail::check(min_val <= max_val, "hardtanh: min_val {} is above max_val {}", min_val, max_val);
  if (input.defined() && !is_floating_point(input.dtype()))
    return clamp(input, std::trunc(min_val), std::trunc(max_val));
  return activate("hardtanh", std::move(input), {Kind::clamp, min_val, max_val}, nullptr,
                  {{"min", min_val}, {"max", max_val}});
}

Tensor relu6(Tensor input) { return hardtanh(std::move(input), 0, 6); }

Tensor hardswish(const Tensor& input) {
  return activate("hardswish", detail::as_floating("hardswish", input), {Kind::hardswish}, hardswish_slope);
}

}  // namespace reelgrad

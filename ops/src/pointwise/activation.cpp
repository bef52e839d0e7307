#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/math.h>

#include <cmath>

#include "ops/src/pending/shortcut.h"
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

/// An activation that its neighbours can apply for it.
struct Fusable {
  std::string_view name;
  kernels::Activation activation;
  Formula formula;
  kernels::Constants constants;
  autograd::GradientRule rule;  // of what `ActivationRule::reads_output` says is saved
  std::vector<autograd::Attribute> attributes = {};
};

Tensor activate(Tensor input, Fusable function) {
  const bool saves_output = detail::ActivationRule::reads_output(function.activation);
  Tensor output = detail::deferred_activation(input, function.activation);
  if (!output.defined()) {
    const Tensor spare = saves_output ? detail::reusable_operand(input) : Tensor();
    output = detail::timed_evaluate(function.name, function.formula, {input}, function.constants, spare);
  }
  const Tensor saved = saves_output ? output : input;
  return detail::record_typed(
      {.name = std::string(function.name),
       .inputs = {std::move(input)},
       .saved = {saved},
       .attributes = std::move(function.attributes)},
      output, std::make_shared<detail::ActivationRule>(function.activation, std::move(function.rule)));
}

autograd::GradientRule piecewise_rule(Formula gradient, kernels::Constants constants = {}) {
  return [=](const BackwardContext& context) -> Gradients {
    return {detail::piecewise_gradient(context, gradient, context.saved(0), constants)};
  };
}

Tensor activate_smoothly(std::string_view name, const Tensor& input, Kind kind, Formula formula,
                         Tensor (*slope)(const Tensor&), Formula gradient) {
  return activate(detail::as_floating(name, input),
                  {name, {kind}, formula, {}, detail::slope_rule(slope, gradient)});
}

}  // namespace

Tensor relu(Tensor input) {
  return activate(
      std::move(input),
      {"relu", kernels::Activation::relu(), Formula::relu, {}, piecewise_rule(Formula::relu_gradient)});
}

Tensor leaky_relu(Tensor input, double negative_slope) {
  detail::check_floating("leaky_relu", "input", input);
  const kernels::Constants slope = {.p = negative_slope};
  return activate(std::move(input), {"leaky_relu",
                                     {Kind::leaky_relu, static_cast<float>(negative_slope)},
                                     Formula::leaky_relu,
                                     slope,
                                     piecewise_rule(Formula::leaky_relu_gradient, slope),
                                     {{"negative_slope", negative_slope}}});
}

Tensor gelu(const Tensor& input, const GELUOptions& options) {
  if (options.approximate != GELUApproximation::tanh)
    return activate_smoothly("gelu", input, Kind::gelu, Formula::gelu, gelu_slope, Formula::gelu_gradient);
  return SmoothFunction{"gelu_tanh", Formula::gelu_tanh, SmoothFunction::Reads::input, gelu_tanh_slope,
                        Formula::gelu_tanh_gradient}(input);
}

Tensor silu(const Tensor& input) {
  return activate_smoothly("silu", input, Kind::silu, Formula::silu, silu_slope, Formula::silu_gradient);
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
  const kernels::Constants bounds = {min_val, max_val, 1};
  const kernels::Activation activation = {Kind::clamp, static_cast<float>(min_val),
                                          static_cast<float>(max_val)};
  return activate(std::move(input), {"hardtanh",
                                     activation,
                                     Formula::clamp,
                                     bounds,
                                     piecewise_rule(Formula::hardtanh_gradient, bounds),
                                     {{"min", min_val}, {"max", max_val}}});
}

Tensor relu6(Tensor input) { return hardtanh(std::move(input), 0, 6); }

Tensor hardswish(const Tensor& input) {
  return activate_smoothly("hardswish", input, Kind::hardswish, Formula::hardswish, hardswish_slope,
                           Formula::hardswish_gradient);
}

}  // namespace reelgrad

#include <reelgrad/ops/math.h>

#include <cmath>

#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using detail::gradient_of;
using detail::SmoothFunction;
using kernels::Formula;

namespace {

/// The common exponents have vector forms. The others go to the C library, which is accurate for all.
Tensor raise_to(const Tensor& base, const Tensor& exponent) {
  if (exponent.dim() == 0) {
    const double value = exponent.item();
    if (!is_floating_point(base.dtype())) {
      detail::check(value >= 0, "pow: base {} is {}, which cannot take the negative exponent {}",
                    base.shape(), base.dtype(), value);
    } else if (std::abs(value) == 0.5) {
      return detail::timed_evaluate("pow", value > 0 ? Formula::sqrt : Formula::inverse_sqrt, {base});
    } else if (std::abs(value) <= 4 && value == std::trunc(value)) {
      return detail::timed_evaluate("pow", Formula::whole_power, {base}, {.p = value});
    }
  }
  return detail::timed_evaluate("pow", Formula::power, {base, exponent});
}

Gradients pow_rule(const BackwardContext& context) {
  const Tensor &g = context.grad(), base = context.saved(0), exponent = context.saved(1);
  const auto for_base = [&] {
    Tensor gradient = g * (exponent * pow(base, exponent - 1));
    return exponent.dim() == 0 && exponent.item() != 0 ? gradient : where(exponent == 0, 0, gradient);
  };
  const auto for_exponent = [&] {
    return g * where((base == 0) * (exponent >= 0), 0, pow(base, exponent) * log(base));
  };
  return {gradient_of(context, 0, for_base), gradient_of(context, 1, for_exponent)};
}

Tensor clamp_integers(const Tensor& input, double low, double high) {
  const auto bound = [](double value) { return full({}, value, {.dtype = int64}); };
  return minimum(maximum(input.to(int64), bound(low)), bound(high))
      .to(input.dtype() == bool_ ? int64 : input.dtype());
}

}  // namespace

Tensor exp(const Tensor& input) {
  return SmoothFunction{"exp", Formula::exp, SmoothFunction::Reads::output, [](const Tensor& y) { return y; },
                        Formula::multiply}(input);
}

Tensor log(const Tensor& input) {
  return SmoothFunction{"log", Formula::log, SmoothFunction::Reads::input,
                        [](const Tensor& x) { return 1 / x; }, Formula::divide}(input);
}

Tensor sqrt(const Tensor& input) {
  return SmoothFunction{"sqrt", Formula::sqrt, SmoothFunction::Reads::output,
                        [](const Tensor& y) { return 0.5 / y; }}(input);
}

Tensor pow(Operand base, Operand exponent) {
  const auto x = detail::promote("pow", std::move(base), std::move(exponent));
  return autograd::record({.name = "pow", .inputs = {x.a, x.b}, .saved = {x.a, x.b}}, raise_to(x.a, x.b),
                          pow_rule);
}

Tensor abs(const Tensor& input) {
  return autograd::record(
      {.name = "abs", .inputs = {input}, .saved = {input}},
      detail::timed_evaluate("abs", Formula::abs, {input}), [](const BackwardContext& context) -> Gradients {
        return {detail::piecewise_gradient(context, Formula::abs_gradient, context.saved(0))};
      });
}

Tensor clamp(const Tensor& input, std::optional<double> min, std::optional<double> max) {
  detail::check(min || max, "clamp: at least one of min and max must be given");
  const kernels::Constants bounds = {min.value_or(-INFINITY), max.value_or(INFINITY)};
  if (input.defined() && !is_floating_point(input.dtype()) && bounds.p == std::trunc(bounds.p) &&
      bounds.q == std::trunc(bounds.q)) {
    return clamp_integers(input, bounds.p, bounds.q);
  }
  const Tensor x = detail::as_floating("clamp", input);
  return autograd::record(
      {.name = "clamp", .inputs = {x}, .saved = {x}, .attributes = {{"min", bounds.p}, {"max", bounds.q}}},
      detail::timed_evaluate("clamp", Formula::clamp, {x}, bounds),
      [bounds](const BackwardContext& context) -> Gradients {
        return {detail::piecewise_gradient(context, Formula::clamp_gradient, context.saved(0), bounds)};
      });
}

}  // namespace reelgrad

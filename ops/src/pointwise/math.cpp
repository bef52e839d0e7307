#include <reelgrad/ops/math.h>

#include <cmath>

#include "autograd/src/trace.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using detail::gradient_of;
using detail::SmoothFunction;
using kernels::Formula;

namespace {

bool is_small_whole(double exponent) { return std::abs(exponent) <= 4 && exponent == std::trunc(exponent); }

/// The common exponents have forms of their own.
Tensor raise_to(const Tensor& base, const Tensor& exponent) {
  if (exponent.dim() == 0) {
    const double value = exponent.item();
    if (!is_floating_point(base.dtype())) {
      detail::check(value >= 0, "pow: base {} is {}, which cannot take the negative exponent {}",
                    base.shape(), base.dtype(), value);
    } else if (std::abs(value) == 0.5) {
      return detail::timed_evaluate("pow", value > 0 ? Formula::sqrt : Formula::inverse_sqrt, {base});
    } else if (is_small_whole(value)) {
      return detail::timed_evaluate("pow", Formula::whole_power, {base}, {.p = value});
    }
  }
  return detail::timed_evaluate("pow", Formula::power, {base, exponent});
}

Gradients pow_rule(const BackwardContext& context) {
  const Tensor &g = context.grad(), base = context.saved(0), exponent = context.saved(1);
  const auto for_base = [&] {
    if (exponent.dim() == 0 && !is_grad_enabled() && exponent.item() != 0 &&
        is_small_whole(exponent.item())) {
      const Tensor spare = context.needs_grad(1) ? Tensor() : detail::reusable_gradient(context);
      return detail::evaluate("backward", Formula::whole_power_gradient, {g, base}, {.p = exponent.item()},
                              spare);
    }
    Tensor gradient = g * (exponent * pow(base, exponent - 1));
    return exponent.dim() == 0 && exponent.item() != 0 ? gradient : where(exponent == 0, 0, gradient);
  };
  const auto for_exponent = [&] {
    return g * where((base == 0) * (exponent >= 0), 0, context.saved(2) * log(base));
  };
  return {gradient_of(context, 0, for_base), gradient_of(context, 1, for_exponent)};
}

Tensor clamp_integers(const Tensor& input, double low, double high) {
  const auto bound = [](double value) { return full({}, value, {.dtype = int64}); };
  const DType dtype = input.dtype() == bool_ ? int64 : input.dtype();
  // Export needs ops that it can write, with bounds that are integers.
  if (detail::Trace::current() != nullptr)
    return minimum(maximum(input.to(int64), bound(low)), bound(high)).to(dtype);
  return detail::timed_evaluate("clamp", Formula::hold_between, {bound(low), bound(high), input}, {},
                                empty(input.shape(), {.dtype = dtype}));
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
                        [](const Tensor& y) { return 0.5 / y; }, Formula::sqrt_gradient}(input);
}

Tensor pow(Operand base, Operand exponent) {
  const auto x = detail::promote("pow", std::move(base), std::move(exponent));
  const Tensor y = raise_to(x.a, x.b);
  return autograd::record(
      {.name = "pow", .inputs = {x.a, x.b}, .saved = {x.a, x.b, autograd::is_recorded(x.b) ? y : Tensor()}},
      y, pow_rule);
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

Tensor erf(const Tensor& input) {
  const auto slope = [](const Tensor& x) { return exp(-square(x)) * (2 * std::numbers::inv_sqrtpi); };
  return SmoothFunction{"erf", Formula::erf, SmoothFunction::Reads::input, slope,
                        Formula::erf_gradient}(input);
}

Tensor sin(const Tensor& input) {
  return SmoothFunction{"sin", Formula::sin, SmoothFunction::Reads::input, cos}(input);
}

Tensor cos(const Tensor& input) {
  return SmoothFunction{"cos", Formula::cos, SmoothFunction::Reads::input,
                        [](const Tensor& x) { return sin(x) * -1; }}(input);
}

Tensor log1p(const Tensor& input) {
  return SmoothFunction{"log1p", Formula::log1p, SmoothFunction::Reads::input,
                        [](const Tensor& x) { return 1 / (x + 1); }}(input);
}

Tensor expm1(const Tensor& input) {
  return SmoothFunction{"expm1", Formula::expm1, SmoothFunction::Reads::output,
                        [](const Tensor& y) { return y + 1; }}(input);
}

Tensor rsqrt(const Tensor& input) {
  return SmoothFunction{"rsqrt", Formula::inverse_sqrt, SmoothFunction::Reads::output,
                        [](const Tensor& y) { return pow(y, 3) * -0.5; },
                        Formula::inverse_sqrt_gradient}(input);
}

Tensor reciprocal(const Tensor& input) {
  return SmoothFunction{"reciprocal",
                        Formula::whole_power,
                        SmoothFunction::Reads::output,
                        [](const Tensor& y) { return -square(y); },
                        Formula::reciprocal_gradient,
                        {.p = -1}}(input);
}

Tensor square(const Tensor& input) { return pow(input, 2); }

}  // namespace reelgrad

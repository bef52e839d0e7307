// Losses that hold each element of the input against the same element of the target.

#include <reelgrad/ops/activation.h>
#include <reelgrad/ops/math.h>

#include <cmath>

#include "ops/src/loss/reduction.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using detail::reduce_losses;
using kernels::Formula;

namespace {

void check_paired(const char* op, const Tensor& input, const Tensor& target,
                  std::initializer_list<Tensor> weights = {}) {
  detail::check_floating(op, "input", input);
  detail::check_floating(op, "target", target);
  detail::check(input.shape() == target.shape(), "{}: input is {}, but target is {}", op, input.shape(),
                target.shape());
  for (const Tensor& weight : weights) {
    if (weight.defined()) detail::broadcast_strides(op, weight, input.shape());
  }
}

Tensor scaled_huber(const Tensor& input, const Tensor& target, double delta, double scale) {
  const auto rule = [=](const BackwardContext& context) -> Gradients {
    const Tensor &g = context.grad(), a = context.saved(0), b = context.saved(1);
    const Tensor gradient =
        is_grad_enabled() ? g * clamp(a - b, -delta, delta) * scale
                          : detail::evaluate("backward", Formula::huber_gradient, {g, a, b}, {delta, scale});
    return {gradient, detail::gradient_of(context, 1, [&] { return -gradient; })};
  };
  const auto x = detail::promote("huber", input, target);
  return autograd::record({.name = "huber",
                           .inputs = {x.a, x.b},
                           .saved = {x.a, x.b},
                           .attributes = {{"delta", delta}, {"scale", scale}}},
                          detail::timed_evaluate("huber", Formula::huber, {x.a, x.b}, {delta, scale}), rule);
}

Gradients binary_cross_entropy_rule(const BackwardContext& context) {
  const Tensor &g = context.grad(), x = context.saved(0), target = context.saved(1);
  const auto for_input = [&] {
    return is_grad_enabled()
               ? g * (x - target) / clamp((1 - x) * x, kernels::least_bernoulli_variance)
               : detail::evaluate("backward", Formula::binary_cross_entropy_gradient, {g, x, target});
  };
  return {detail::gradient_of(context, 0, for_input),
          detail::gradient_of(context, 1, [&] { return g * (log1p(-x) - log(x)); })};
}

void check_probabilities(const char* name, const Tensor& values) {
  const auto guard = no_grad();
  const double least = min(values).item(), most = max(values).item();
  detail::check(least >= 0 && most <= 1,
                "binary_cross_entropy: {} {} runs from {} to {}, but must be from 0 to 1", name,
                values.shape(), least, most);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const MSELossOptions& options) {
  check_paired("mse_loss", input, target);
  return reduce_losses(square(input - target), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options) {
  check_paired("binary_cross_entropy_with_logits", input, target, {options.weight, options.pos_weight});
  Tensor losses = softplus(-input, {.threshold = INFINITY});  // -log(sigmoid(input))
  if (options.pos_weight.defined()) losses = losses * ((options.pos_weight - 1) * target + 1);
  losses = losses + (1 - target) * input;
  return reduce_losses(options.weight.defined() ? losses * options.weight : losses, options.reduction);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BCELossOptions& options) {
  constexpr const char* op = "binary_cross_entropy";
  check_paired(op, input, target, {options.weight});
  const auto x = detail::promote(op, input, target);
  const Tensor values = detail::timed_evaluate(op, Formula::binary_cross_entropy, {x.a, x.b});
  if (detail::has_nan_or_infinity(values)) {
    check_probabilities("input", input);
    check_probabilities("target", target);
  }
  const Tensor losses = autograd::record({.name = op, .inputs = {x.a, x.b}, .saved = {x.a, x.b}}, values,
                                         binary_cross_entropy_rule);
  return reduce_losses(options.weight.defined() ? losses * options.weight : losses, options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const L1LossOptions& options) {
  check_paired("l1_loss", input, target);
  return reduce_losses(abs(input - target), options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  check_paired("huber_loss", input, target);
  detail::check(options.delta > 0, "huber_loss: delta {} must be positive", options.delta);
  return reduce_losses(scaled_huber(input, target, options.delta, 1), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  check_paired("smooth_l1_loss", input, target);
  detail::check(options.beta >= 0, "smooth_l1_loss: beta {} must not be negative", options.beta);
  if (options.beta == 0) return l1_loss(input, target, {options.reduction});
  return reduce_losses(scaled_huber(input, target, options.beta, 1 / options.beta), options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivLossOptions& options) {
  check_paired("kl_div", input, target);
  // A probability of 0 adds nothing, though its logarithm is infinite.
  return reduce_losses(options.log_target ? exp(target) * (target - input)
                                          : (log(where(target == 0, 1, target)) - input) * target,
                       options.reduction);
}

}  // namespace reelgrad

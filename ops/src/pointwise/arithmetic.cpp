#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/in_place.h>

#include <cmath>

#include "autograd/src/trace.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {
namespace detail {
namespace {

/// The formula of both operands, written over one of them if nothing else can see it.
Tensor combine_reusing(std::string_view op, Formula formula, const OperandPair& x) {
  Tensor spare = x.a.numel() >= x.b.numel() ? reusable_operand(x.a) : Tensor();
  if (!spare.defined()) spare = reusable_operand(x.b);
  return timed_evaluate(op, formula, {x.a, x.b}, {}, spare);
}

Tensor pick_extreme(const char* op, Formula formula, Tensor (*loses)(Operand, Operand), Operand a,
                    Operand b) {
  const OperandPair x = promote(op, std::move(a), std::move(b));
  return autograd::record(
      {.name = op, .inputs = {x.a, x.b}, .saved = {x.a, x.b}}, timed_evaluate(op, formula, {x.a, x.b}),
      [loses](const BackwardContext& context) -> Gradients {
        const Tensor first = context.saved(0), second = context.saved(1);
        const Tensor share = where(first == second, context.grad() / 2, context.grad());
        return {gradient_of(context, 0, [&] { return where(loses(first, second), 0, share); }),
                gradient_of(context, 1, [&] { return where(loses(second, first), 0, share); })};
      });
}

/// One of the four operations, as an update of a tensor.
struct Update {
  const char* name;
  Formula formula;
  Tensor (*out_of_place)(Operand, Operand);

  /// What the op gives for `target` and `other`, in the dtype and shape of `target`.
  Tensor result(const Tensor& target, Operand other) const {
    if (const auto* tensor = std::get_if<Tensor>(&other.value()); tensor != nullptr && tensor->defined())
      broadcast_strides(name, *tensor, target.shape());
    const Tensor values = out_of_place(target, std::move(other));
    check(can_hold(target.dtype(), values.dtype()), "{}: the result is {}, which tensor {} of {} cannot hold",
          name, values.dtype(), target.shape(), target.dtype());
    return values.to(target.dtype());
  }

  Tensor in_place(const Tensor& target, Operand other, double alpha = 1) const {
    const OperandPair x =
        promote(name, target, std::move(other), formula == Formula::divide ? float32 : bool_);
    const bool floating = is_floating_point(target.dtype());
    check(floating || (alpha == std::trunc(alpha) && std::abs(alpha) < 0x1p63),
          "{}: alpha is {}, but tensor {} holds {}", name, alpha, target.shape(), target.dtype());
    if (!floating || !can_overwrite(target, x)) {
      const Tensor term = alpha == 1 ? x.b : floating ? x.b * alpha : x.b * static_cast<int64_t>(alpha);
      return autograd::apply_in_place(target, [&](const Tensor& old) { return result(old, term); });
    }
    broadcast_strides(name, x.b, target.shape());
    timed_evaluate(name, alpha == 1 ? formula : Formula::add_scaled, {target, x.b},
                   {.p = formula == Formula::subtract ? -alpha : alpha}, target);
    return target;
  }

  /// Whether one pass over `target` can read both operands and write the result.
  static bool can_overwrite(const Tensor& target, const OperandPair& x) {
    if (autograd::is_recorded(x.a) || autograd::is_recorded(x.b) || Trace::current() != nullptr) return false;
    if (!x.a.is_same(target) || !target.is_contiguous() || !x.b.is_contiguous() || pending_value_of(target))
      return false;
    const auto distance =
        reinterpret_cast<std::intptr_t>(x.b.data_ptr()) - reinterpret_cast<std::intptr_t>(target.data_ptr());
    return distance >= size_in_bytes(target) || -distance >= size_in_bytes(x.b);
  }
};

constexpr Update addition = {"add_", Formula::add, add};
constexpr Update subtraction = {"sub_", Formula::subtract, sub};
constexpr Update multiplication = {"mul_", Formula::multiply, mul};
constexpr Update division = {"div_", Formula::divide, div};

}  // namespace
}  // namespace detail

using autograd::BackwardContext;
using autograd::Gradients;
using detail::gradient_of;
using kernels::Formula;

Tensor add(Operand a, Operand b) {
  const auto x = detail::promote("add", std::move(a), std::move(b));
  Tensor output = detail::add_in_lanes(x.a, x.b);
  if (!output.defined()) output = detail::combine_reusing("add", Formula::add, x);
  return detail::record_typed({.name = "add", .inputs = {x.a, x.b}}, output,
                              std::make_shared<detail::SumRule>());
}

Tensor sub(Operand a, Operand b) {
  const auto x = detail::promote("sub", std::move(a), std::move(b));
  detail::check(x.a.dtype() != bool_, "sub: both operands are bool; use logical_xor or logical_not");
  const Tensor output = detail::combine_reusing("sub", Formula::subtract, x);
  return autograd::record({.name = "sub", .inputs = {x.a, x.b}}, output,
                          [](const BackwardContext& context) -> Gradients {
                            const auto incoming = [&] { return context.grad(); };
                            return {gradient_of(context, 0, incoming),
                                    context.needs_grad(1) ? -gradient_of(context, 1, incoming) : Tensor()};
                          });
}

Tensor mul(Operand a, Operand b) {
  const auto x = detail::promote("mul", std::move(a), std::move(b));
  if (Tensor scaled = detail::scale_in_lanes(x.a, x.b); scaled.defined()) return scaled;
  // A handle that is kept for saving also keeps its tensor from being overwritten.
  std::vector<Tensor> saved = {detail::saved_for(x.b, x.a), detail::saved_for(x.a, x.b)};
  const Tensor output = detail::combine_reusing("mul", Formula::multiply, x);
  return autograd::record({.name = "mul", .inputs = {x.a, x.b}, .saved = std::move(saved)}, output,
                          [](const BackwardContext& context) -> Gradients {
                            return {
                                gradient_of(context, 0, [&] { return context.grad() * context.saved(1); }),
                                gradient_of(context, 1, [&] { return context.grad() * context.saved(0); })};
                          });
}

Tensor div(Operand a, Operand b) {
  const auto x = detail::promote("div", std::move(a), std::move(b), float32);
  std::vector<Tensor> saved = {detail::saved_for(x.b, x.a), x.b};
  const Tensor output = detail::combine_reusing("div", Formula::divide, x);
  return autograd::record(
      {.name = "div", .inputs = {x.a, x.b}, .saved = std::move(saved)}, output,
      [](const BackwardContext& context) -> Gradients {
        const Tensor &g = context.grad(), divisor = context.saved(1);
        return {gradient_of(context, 0, [&] { return g / divisor; }),
                gradient_of(context, 1, [&] { return -g * (context.saved(0) / divisor / divisor); })};
      });
}

Tensor neg(const Tensor& input) {
  detail::check(!input.defined() || input.dtype() != bool_, "neg: the input is bool; use logical_not");
  return autograd::record({.name = "neg", .inputs = {input}},
                          detail::timed_evaluate("neg", Formula::negate, {input}),
                          [](const BackwardContext& context) -> Gradients { return {-context.grad()}; });
}

Tensor maximum(Operand a, Operand b) {
  return detail::pick_extreme("maximum", Formula::maximum, lt, std::move(a), std::move(b));
}
Tensor minimum(Operand a, Operand b) {
  return detail::pick_extreme("minimum", Formula::minimum, gt, std::move(a), std::move(b));
}

Tensor add_(const Tensor& target, Operand other, double alpha) {
  return detail::addition.in_place(target, std::move(other), alpha);
}
Tensor sub_(const Tensor& target, Operand other, double alpha) {
  return detail::subtraction.in_place(target, std::move(other), alpha);
}
Tensor mul_(const Tensor& target, Operand other) {
  return detail::multiplication.in_place(target, std::move(other));
}
Tensor div_(const Tensor& target, Operand other) {
  return detail::division.in_place(target, std::move(other));
}

}  // namespace reelgrad

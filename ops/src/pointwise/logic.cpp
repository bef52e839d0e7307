// Ops that make, combine and apply masks.

#include <reelgrad/ops/logic.h>
#include <reelgrad/ops/math.h>

#include <cmath>

#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using detail::gradient_of;
using kernels::Formula;

namespace {

/// Whether promotion could wrap the operand, as it would 256 or -1 beside a tensor of bytes.
bool may_wrap(const Operand& operand) {
  if (const auto* tensor = std::get_if<Tensor>(&operand.value()))
    return tensor->defined() && tensor->dim() == 0;
  const auto* whole = std::get_if<int64_t>(&operand.value());
  return whole != nullptr && (*whole < 0 || *whole > UINT8_MAX);
}

void check_has_bits(const char* op, const Tensor& operand) {
  detail::check(!is_floating_point(operand.dtype()), "{}: the operands are {}, but must be integers or bool",
                op, operand.dtype());
}

Tensor combine_bits(const char* op, Formula formula, Operand a, Operand b) {
  const auto x = detail::promote(op, std::move(a), std::move(b));
  check_has_bits(op, x.a);
  return autograd::record({.name = op, .inputs = {x.a, x.b}}, detail::timed_evaluate(op, formula, {x.a, x.b}),
                          nullptr);
}

}  // namespace

Tensor compare(Comparison comparison, Operand a, Operand b) {
  struct Form {
    const char* name;
    Formula formula;
    bool swapped = false;
  };
  constexpr Form forms[] = {{"eq", Formula::equal},      {"ne", Formula::not_equal},
                            {"lt", Formula::less},       {"le", Formula::less_or_equal},
                            {"gt", Formula::less, true}, {"ge", Formula::less_or_equal, true}};
  const auto [op, formula, swapped] = forms[static_cast<int>(comparison)];
  const DType least = may_wrap(a) || may_wrap(b) ? int64 : bool_;
  const auto x = detail::promote(op, std::move(a), std::move(b), least);
  const Tensor truth = empty(detail::broadcast_shapes(op, x.a.shape(), x.b.shape()), {.dtype = bool_});
  detail::timed_evaluate(op, formula, {swapped ? x.b : x.a, swapped ? x.a : x.b}, {}, truth);
  return autograd::record({.name = op, .inputs = {x.a, x.b}}, truth, nullptr);
}

Tensor eq(Operand a, Operand b) { return compare(Comparison::eq, std::move(a), std::move(b)); }
Tensor ne(Operand a, Operand b) { return compare(Comparison::ne, std::move(a), std::move(b)); }
Tensor lt(Operand a, Operand b) { return compare(Comparison::lt, std::move(a), std::move(b)); }
Tensor le(Operand a, Operand b) { return compare(Comparison::le, std::move(a), std::move(b)); }
Tensor gt(Operand a, Operand b) { return compare(Comparison::gt, std::move(a), std::move(b)); }
Tensor ge(Operand a, Operand b) { return compare(Comparison::ge, std::move(a), std::move(b)); }

Tensor where(const Tensor& condition, Operand a, Operand b) {
  detail::check_mask("where", "condition", condition);
  const auto x = detail::promote("where", std::move(a), std::move(b));
  return autograd::record({.name = "where", .inputs = {condition, x.a, x.b}, .saved = {condition}},
                          detail::timed_evaluate("where", Formula::choose, {x.a, x.b, condition}),
                          [](const BackwardContext& context) -> Gradients {
                            const Tensor mask = context.saved(0);
                            return {Tensor(),
                                    gradient_of(context, 1, [&] { return where(mask, context.grad(), 0); }),
                                    gradient_of(context, 2, [&] { return where(mask, 0, context.grad()); })};
                          });
}

Tensor logical_and(const Tensor& a, const Tensor& b) { return a.to(bool_) & b.to(bool_); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return a.to(bool_) | b.to(bool_); }
Tensor logical_xor(const Tensor& a, const Tensor& b) { return a.to(bool_) ^ b.to(bool_); }
Tensor logical_not(const Tensor& input) { return bitwise_not(input.to(bool_)); }

Tensor isnan(const Tensor& input) { return ne(input, input); }
Tensor isinf(const Tensor& input) { return abs(input.detach()) == INFINITY; }
Tensor isfinite(const Tensor& input) { return abs(input.detach()) < INFINITY; }

Tensor isclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  detail::check(rtol >= 0 && atol >= 0, "isclose: rtol {} and atol {} must not be negative", rtol, atol);
  const Tensor x = detail::as_floating("isclose", a).detach(), y = detail::as_floating("isclose", b).detach();
  const Tensor distance = abs(x - y);
  const Tensor close = (a == b) | (isfinite(distance) & (distance <= atol + rtol * abs(y)));
  return equal_nan ? close | (isnan(x) & isnan(y)) : close;
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
  return isclose(a, b, rtol, atol, equal_nan).all().item<bool>();
}
bool equal(const Tensor& a, const Tensor& b) { return a.shape() == b.shape() && (a == b).all().item<bool>(); }

Tensor bitwise_and(Operand a, Operand b) {
  return combine_bits("bitwise_and", Formula::bitwise_and, std::move(a), std::move(b));
}
Tensor bitwise_or(Operand a, Operand b) {
  return combine_bits("bitwise_or", Formula::bitwise_or, std::move(a), std::move(b));
}
Tensor bitwise_xor(Operand a, Operand b) {
  return combine_bits("bitwise_xor", Formula::bitwise_xor, std::move(a), std::move(b));
}

Tensor bitwise_not(const Tensor& input) {
  check_has_bits("bitwise_not", input);
  const Tensor all_bits = full({}, -1, {.dtype = input.dtype()});
  return autograd::record({.name = "bitwise_not", .inputs = {input}},
                          detail::timed_evaluate("bitwise_not", Formula::bitwise_xor, {input, all_bits}),
                          nullptr);
}

Tensor masked_fill(const Tensor& input, const Tensor& mask, Operand value) {
  detail::check_mask("masked_fill", "mask", mask);
  detail::broadcast_strides("masked_fill", mask, input.shape());
  Tensor filler = detail::operand_as(std::move(value), input.dtype());
  detail::check(filler.dim() == 0, "masked_fill: value {} must have no dimensions", filler.shape());
  return where(mask, std::move(filler), input);
}

}  // namespace reelgrad

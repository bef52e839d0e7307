// Ops whose result moves in steps, and what they leave over.

#include <reelgrad/ops/math.h>

#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using kernels::Formula;

namespace {

Tensor record_steps(const char* op, const std::vector<Tensor>& inputs, const Tensor& output) {
  return autograd::record(
      {.name = op, .inputs = inputs}, output, [count = inputs.size()](const BackwardContext& context) {
        Gradients gradients(count);
        for (std::size_t i = 0; i < count; ++i) {
          if (context.needs_grad(i))
            gradients[i] = zeros(detail::input_shape(context, i), {.dtype = context.grad().dtype()});
        }
        return gradients;
      });
}

Tensor to_whole(const char* op, Formula formula, const Tensor& input) {
  if (input.defined() && !is_floating_point(input.dtype())) return input.clone();
  return record_steps(op, {input}, detail::timed_evaluate(op, formula, {input}));
}

detail::OperandPair division_operands(const char* op, Operand a, Operand b) {
  detail::OperandPair x = detail::promote(op, std::move(a), std::move(b));
  detail::check(x.a.dtype() != bool_, "{}: both operands are bool", op);
  return x;
}

Tensor whole_quotient(const char* op, Formula formula, Operand a, Operand b) {
  const auto x = division_operands(op, std::move(a), std::move(b));
  return record_steps(op, {x.a, x.b}, detail::timed_evaluate(op, formula, {x.a, x.b}));
}

/// a - b * quotient(a, b).
Tensor division_rest(const char* op, Formula formula, Formula quotient, Operand a, Operand b) {
  const auto x = division_operands(op, std::move(a), std::move(b));
  return autograd::record(
      {.name = op, .inputs = {x.a, x.b}, .saved = {detail::saved_for(x.b, x.a), detail::saved_for(x.b, x.b)}},
      detail::timed_evaluate(op, formula, {x.a, x.b}),
      [quotient](const BackwardContext& context) -> Gradients {
        const auto for_divisor = [&] {
          return -context.grad() *
                 detail::evaluate("backward", quotient, {context.saved(0), context.saved(1)});
        };
        return {detail::gradient_of(context, 0, [&] { return context.grad(); }),
                detail::gradient_of(context, 1, for_divisor)};
      });
}

}  // namespace

Tensor round(const Tensor& input) { return to_whole("round", Formula::round, input); }
Tensor floor(const Tensor& input) { return to_whole("floor", Formula::floor, input); }
Tensor ceil(const Tensor& input) { return to_whole("ceil", Formula::ceil, input); }
Tensor trunc(const Tensor& input) { return to_whole("trunc", Formula::trunc, input); }
Tensor sign(const Tensor& input) {
  return record_steps("sign", {input}, detail::timed_evaluate("sign", Formula::sign, {input}));
}

Tensor floor_divide(Operand a, Operand b) {
  return whole_quotient("floor_divide", Formula::floor_divide, std::move(a), std::move(b));
}
Tensor trunc_divide(Operand a, Operand b) {
  return whole_quotient("trunc_divide", Formula::trunc_divide, std::move(a), std::move(b));
}
Tensor remainder(Operand a, Operand b) {
  return division_rest("remainder", Formula::remainder, Formula::floor_divide, std::move(a), std::move(b));
}
Tensor fmod(Operand a, Operand b) {
  return division_rest("fmod", Formula::fmod, Formula::trunc_divide, std::move(a), std::move(b));
}

}  // namespace reelgrad

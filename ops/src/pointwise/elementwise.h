#pragma once

// What the elementwise ops share: promotion, the call of their kernel, and the reuse of memory.

#include <initializer_list>

#include "ops/src/pointwise/kernels/elementwise.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {

using kernels::Constants;
using kernels::Formula;

/// bool comes before integers, integers before floats, and narrow types before wide ones.
DType wider(DType a, DType b);
/// Whether a `result` may be written in place to a `target`: no float to an integer, and no number to a bool.
bool can_hold(DType target, DType result);

/// The argument called `name` is defined, and bool or uint8.
void check_mask(std::string_view op, std::string_view name, const Tensor& mask);

/// A tensor converted, or a number as a tensor with no dimensions.
Tensor operand_as(Operand operand, DType dtype);

/// `input`, as float32 if it holds integers.
Tensor as_floating(std::string_view op, const Tensor& input);

struct OperandPair {
  Tensor a;
  Tensor b;
};

/// Both as tensors of the result's dtype, which is at least `least`.
OperandPair promote(std::string_view op, Operand a, Operand b, DType least = bool_);

/// The formula of one to three tensors, broadcast together and in the dtype of the first, unseen by the tape.
/// It is converted into `spare` if that is defined and has the result's shape; `spare` is contiguous, and may
/// be an input.
Tensor evaluate(std::string_view op, Formula formula, std::initializer_list<Tensor> inputs,
                Constants constants = {}, const Tensor& spare = {});

/// `evaluate` as a row of the profile.
Tensor timed_evaluate(std::string_view op, Formula formula, std::initializer_list<Tensor> inputs,
                      Constants constants = {}, const Tensor& spare = {});

/// `operand` if nothing but this handle can see its values, so that an op may overwrite them. Else undefined.
Tensor reusable_operand(const Tensor& operand);

/// The gradient of an op that is linear between kinks: `formula` of the incoming gradient and `reference`,
/// the op's input or output. It can be differentiated again.
Tensor piecewise_gradient(const BackwardContext& context, Formula formula, const Tensor& reference,
                          Constants constants = {});

/// The rule of a function of one tensor that has saved its input or output. A first-order pass takes the
/// `fused` formula of the incoming gradient and the saved tensor; otherwise the gradient is scaled by
/// `slope(saved)`.
autograd::GradientRule slope_rule(std::function<Tensor(const Tensor& saved)> slope,
                                  std::optional<Formula> fused, Constants constants = {});

/// Records a function of one tensor with no options, which saves `reads` for `slope_rule`.
struct SmoothFunction {
  enum class Reads : std::uint8_t { input, output };

  std::string_view name;
  Formula formula;
  Reads reads;
  Tensor (*slope)(const Tensor& saved);
  std::optional<Formula> fused = {};
  Constants constants = {};

  Tensor operator()(const Tensor& input) const;
};

}  // namespace reelgrad::detail

#include <reelgrad/core/factory.h>
#include <reelgrad/ops.h>

#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {
namespace {

constexpr Operator pointwise(std::string_view type, Tensor (*run)(Call&)) {
  return {type, run, SizeBound::broadcast, Reordered::all};
}

Tensor fold_inputs(Call& c, Tensor (*combine)(Operand, Operand)) {
  Tensor result = c.take();
  for (std::size_t i = 1; i < c.inputs.size(); ++i) result = combine(std::move(result), c.take(i));
  return result;
}

Tensor run_div(Call& c) {
  if (!is_floating_point(c.input().dtype())) return trunc_divide(c.input(), c.input(1));
  return c.take() / c.take(1);
}

Tensor run_clip(Call& c) {
  const auto bound = [&](std::size_t i, std::string_view attribute) -> std::optional<double> {
    if (c.has(i)) return c.input(i).item();
    const auto* value = c.node.find<double>(attribute);
    return value != nullptr ? std::optional(*value) : std::nullopt;
  };
  const std::optional<double> low = bound(1, "min"), high = bound(2, "max");
  if (low && high && *low < *high && is_floating_point(c.input().dtype()))
    return hardtanh(c.take(), *low, *high);
  return low || high ? clamp(c.take(), low, high) : c.take();
}

Tensor run_hard_sigmoid(Call& c) {
  const double alpha = c.node.number("alpha", 0.2), beta = c.node.number("beta", 0.5);
  if (static_cast<float>(alpha) == 1.0F / 6 && beta == 0.5) return hardsigmoid(c.take());
  return clamp(c.take() * alpha + beta, 0, 1);
}

Tensor run_gelu(Call& c) {
  const bool by_tanh = c.node.text("approximate", "none") == "tanh";
  return gelu(c.take(), {by_tanh ? GELUApproximation::tanh : GELUApproximation::none});
}

Tensor run_swish(Call& c) {
  const double alpha = c.node.number("alpha", 1);
  return alpha == 1 ? silu(c.take()) : c.input() * sigmoid(c.input() * alpha);
}

Tensor run_prelu(Call& c) {
  const Tensor &x = c.input(), &slope = c.input(1);
  const int64_t channel_dim = slope.dim() - x.dim() + 1;
  const bool per_channel =
      x.dim() >= 2 && channel_dim >= 0 && channel_dim <= 1 && slope.size(channel_dim) == slope.numel();
  if (is_floating_point(x.dtype()) && (per_channel || slope.numel() == 1))
    return prelu(x, slope.reshape({-1}));
  return where(x > 0, x, x * slope);
}

/// Follows the module's mode, as the mode that a file was exported in says nothing of its later use.
Tensor run_dropout(Call& c) {
  const double ratio = c.has(1) ? c.input(1).item() : c.node.number("ratio", 0.5);
  if (!c.wants(1)) return c.training ? dropout(c.input(), ratio) : c.take();
  const Tensor factors = dropout(ones_like(c.input()), ratio, c.training);
  c.further = {factors.to(bool_)};
  return c.input() * factors;
}

}  // namespace

std::span<const Operator> pointwise_operators() {
  static constexpr Operator table[] = {
      // clang-format off
      pointwise("Abs", [](Call& c) { return abs(c.input()); }),
      pointwise("Add", [](Call& c) { return c.take() + c.take(1); }),
      pointwise("And", [](Call& c) { return logical_and(c.input(), c.input(1)); }),
      pointwise("Cast", [](Call& c) { return c.take().to(dtype_of_code(c.node.integer("to", 0))); }),
      {"CastLike", [](Call& c) { return c.take().to(c.input(1).dtype()); }, SizeBound::sum_of_inputs},
      pointwise("Ceil", [](Call& c) { return ceil(c.input()); }),
      pointwise("Celu", [](Call& c) { return celu(c.take(), c.node.number("alpha", 1)); }),
      pointwise("Clip", run_clip),
      pointwise("Cos", [](Call& c) { return cos(c.input()); }),
      pointwise("Div", run_div),
      {"Dropout", run_dropout, SizeBound::unknown, Reordered::first},
      pointwise("Elu", [](Call& c) { return elu(c.take(), c.node.number("alpha", 1)); }),
      pointwise("Equal", [](Call& c) { return c.input() == c.input(1); }),
      pointwise("Erf", [](Call& c) { return erf(c.input()); }),
      pointwise("Exp", [](Call& c) { return exp(c.input()); }),
      pointwise("Floor", [](Call& c) { return floor(c.input()); }),
      pointwise("Gelu", run_gelu),
      pointwise("Greater", [](Call& c) { return c.input() > c.input(1); }),
      pointwise("GreaterOrEqual", [](Call& c) { return c.input() >= c.input(1); }),
      pointwise("HardSigmoid", run_hard_sigmoid),
      pointwise("HardSwish", [](Call& c) { return hardswish(c.take()); }),
      {"Identity", [](Call& c) { return c.take(); }, SizeBound::view, Reordered::first},
      pointwise("IsNaN", [](Call& c) { return reelgrad::isnan(c.input()); }),
      pointwise("LeakyRelu", [](Call& c) { return leaky_relu(c.take(), c.node.number("alpha", 0.01)); }),
      pointwise("Less", [](Call& c) { return c.input() < c.input(1); }),
      pointwise("LessOrEqual", [](Call& c) { return c.input() <= c.input(1); }),
      pointwise("Log", [](Call& c) { return log(c.input()); }),
      pointwise("Max", [](Call& c) { return fold_inputs(c, maximum); }),
      pointwise("Mean", [](Call& c) { return fold_inputs(c, add) / c.inputs.size(); }),
      pointwise("Min", [](Call& c) { return fold_inputs(c, minimum); }),
      pointwise("Mish", [](Call& c) { return mish(c.take()); }),
      pointwise("Mod", [](Call& c) { return c.node.integer("fmod", 0) != 0 ? fmod(c.input(), c.input(1)) : remainder(c.input(), c.input(1)); }),
      pointwise("Mul", [](Call& c) { return c.take() * c.take(1); }),
      pointwise("Neg", [](Call& c) { return neg(c.input()); }),
      pointwise("Not", [](Call& c) { return logical_not(c.input()); }),
      pointwise("Or", [](Call& c) { return logical_or(c.input(), c.input(1)); }),
      pointwise("PRelu", run_prelu),
      pointwise("Pow", [](Call& c) { return pow(c.input(), c.input(1)).to(c.input().dtype()); }),
      pointwise("Reciprocal", [](Call& c) { return 1 / c.take(); }),
      pointwise("Relu", [](Call& c) { return relu(c.take()); }),
      pointwise("Round", [](Call& c) { return round(c.input()); }),
      pointwise("Selu", [](Call& c) { return elu(c.take(), c.node.number("alpha", 1.6732632423543772)) * c.node.number("gamma", 1.0507009873554805); }),
      pointwise("Sigmoid", [](Call& c) { return sigmoid(c.take()); }),
      pointwise("Sign", [](Call& c) { return sign(c.input()); }),
      pointwise("Sin", [](Call& c) { return sin(c.input()); }),
      pointwise("Softplus", [](Call& c) { return softplus(c.take()); }),
      pointwise("Sqrt", [](Call& c) { return sqrt(c.input()); }),
      pointwise("Sub", [](Call& c) { return c.take() - c.take(1); }),
      pointwise("Sum", [](Call& c) { return fold_inputs(c, add); }),
      pointwise("Swish", run_swish),
      pointwise("Tanh", [](Call& c) { return tanh(c.take()); }),
      pointwise("Where", [](Call& c) { return where(c.input(), c.input(1), c.input(2)); }),
      pointwise("Xor", [](Call& c) { return logical_xor(c.input(), c.input(1)); }),
      // clang-format on
  };
  return table;
}

}  // namespace reelgrad::detail::onnx

// What the ops on single elements become in ONNX.

#include <reelgrad/core/factory.h>

#include <numbers>

#include "onnx/src/export/step.h"

namespace reelgrad::detail::onnx {
namespace {

/// x * (1 + `odd`) / 2.
Name gelu_from(const Step& s, const Name& odd) {
  return s.node("Mul", {s.node("Mul", {s.input(), s.node("Add", {odd, s.scalar(1)})}), s.scalar(0.5)});
}

Name gelu_tanh_node(const Step& s) {
  const Name cubic = s.node("Mul", {s.node("Pow", {s.input(), s.scalar(3)}), s.scalar(0.044715)});
  return gelu_from(s, s.node("Tanh", {s.node("Mul", {s.node("Add", {s.input(), cubic}),
                                                     s.scalar(std::sqrt(2 / std::numbers::pi))})}));
}

bool is_whole(const Step& s) { return !is_floating_point(s.dtype()); }

/// For an op that leaves integers as they are.
Name rounding_node(const Step& s, const char* type) {
  return is_whole(s) ? s.input() : s.node(type, {s.input()});
}

Name truncated(const Step& s, const Name& value) {
  return is_whole(s) ? value
                     : s.node("Mul", {s.node("Sign", {value}), s.node("Floor", {s.node("Abs", {value})})});
}

Name fmod_node(const Step& s) {
  if (!is_whole(s)) return s.node("Mod", {s.input(0), s.input(1)}, {{"fmod", int64_t{1}}});
  return s.node("Sub", {s.input(0), s.node("Mul", {s.node("Div", s.inputs), s.input(1)})});
}

Name remainder_node(const Step& s) {
  if (is_whole(s)) return s.node("Mod", s.inputs);
  const Name rest = fmod_node(s), signs = s.node("Mul", {s.node("Sign", {rest}), s.input(1)});
  return s.node("Where", {s.node("Less", {signs, s.scalar(0)}), s.node("Add", {rest, s.input(1)}), rest});
}

Name floor_divide_node(const Step& s) {
  const Name quotient = s.node("Div", {s.node("Sub", {s.input(0), remainder_node(s)}), s.input(1)});
  return is_whole(s) ? quotient : s.node("Round", {quotient});
}

Name clip_node(const Step& s) {
  return s.node("Clip", {s.input(), s.scalar(s.number("min")), s.scalar(s.number("max"))});
}

Name times(const Step& s, const Name& value, double factor) {
  return factor == 1 ? value : s.node("Mul", {value, s.scalar(factor)});
}

Name elu_node(const Step& s) {
  const double input_scale = s.number("input_scale");
  if (input_scale == 1)
    return times(s, s.node("Elu", {s.input()}, {{"alpha", s.number("alpha")}}), s.number("scale"));
  const Name below = s.node("Sub", {s.node("Exp", {times(s, s.input(), input_scale)}), s.scalar(1)});
  const Name is_above = s.node("Greater", {s.input(), s.scalar(0)});
  return times(s, s.node("Where", {is_above, s.input(), times(s, below, s.number("alpha"))}),
               s.number("scale"));
}

Name softplus_node(const Step& s) {
  constexpr double negligible_from = 20;  // above it, float32 cannot tell softplus from the identity
  const Name scaled = times(s, s.input(), s.number("beta"));
  Name smooth = times(s, s.node("Softplus", {scaled}), 1 / s.number("beta"));
  if (s.number("threshold") >= negligible_from) return smooth;
  return s.node("Where", {s.node("Greater", {scaled, s.scalar(s.number("threshold"))}), s.input(), smooth});
}

Name huber_node(const Step& s) {
  const Name distance = s.node("Abs", {s.node("Sub", s.inputs)}),
             near = s.node("Min", {distance, s.scalar(s.number("delta"))});
  return times(s, s.node("Mul", {near, s.node("Sub", {distance, times(s, near, 0.5)})}), s.number("scale"));
}

Name binary_cross_entropy_node(const Step& s) {
  const auto term = [&](const Name& probability, const Name& weight) {
    return s.node("Mul", {weight, s.node("Max", {s.node("Log", {probability}), s.scalar(-100)})});
  };
  const auto rest = [&](std::size_t i) { return s.node("Sub", {s.scalar(1), s.input(i)}); };
  return s.node("Neg", {s.node("Add", {term(s.input(0), s.input(1)), term(rest(0), rest(1))})});
}

/// The operator set has logic for bool only, so bytes are taken apart into their bits.
Name bitwise_node(const Step& s, const char* type) {
  const auto as_bool = [&](const Name& value) { return s.node("Cast", {value}, {{"to", type_code(bool_)}}); };
  if (s.result().dtype() == bool_)
    return s.cast_to_result(s.node(type, {as_bool(s.input(0)), as_bool(s.input(1))}));
  if (s.result().dtype() != uint8) s.refuse("ONNX has it only for bool and uint8");
  const Name powers = s.graph.integers({1, 2, 4, 8, 16, 32, 64, 128}), last = s.graph.integers({-1});
  const auto bits = [&](std::size_t i) {
    return as_bool(
        s.node("Mod", {s.node("Div", {s.node("Unsqueeze", {s.input(i), last}), powers}), s.scalar(2)}));
  };
  const Name weighted = s.node("Mul", {s.cast_to_result(s.node(type, {bits(0), bits(1)})), powers});
  return s.node("ReduceSum", {weighted, last}, {{"keepdims", int64_t{0}}});
}

Name comparison_node(const Step& s, const char* type) { return s.cast_to_result(s.node(type, s.inputs)); }

}  // namespace

Name rectified(const Step& s, const Name& value, double negative_slope) {
  if (negative_slope != 0) return s.node("LeakyRelu", {value}, {{"alpha", negative_slope}});
  return is_whole(s) ? s.node("Max", {value, s.scalar(0)}) : s.node("Relu", {value});
}

const Translations& pointwise_translations() {
  static const Translations table = {
      // clang-format off
      {"binary_cross_entropy", binary_cross_entropy_node},
      {"bitwise_and", [](const Step& s) { return bitwise_node(s, "And"); }},
      {"bitwise_not", [](const Step& s) { return s.node("Sub", {s.scalar(s.result().dtype() == bool_ ? 1 : -1), s.input()}); }},
      {"bitwise_or", [](const Step& s) { return bitwise_node(s, "Or"); }},
      {"bitwise_xor", [](const Step& s) { return bitwise_node(s, "Xor"); }},
      {"ceil", [](const Step& s) { return rounding_node(s, "Ceil"); }},
      {"clamp", clip_node},
      {"elu", elu_node},
      {"eq", [](const Step& s) { return comparison_node(s, "Equal"); }},
      {"expm1", [](const Step& s) { return s.node("Sub", {s.node("Exp", {s.input()}), s.scalar(1)}); }},
      {"floor", [](const Step& s) { return rounding_node(s, "Floor"); }},
      {"floor_divide", floor_divide_node},
      {"fmod", fmod_node},
      {"ge", [](const Step& s) { return comparison_node(s, "GreaterOrEqual"); }},
      {"gelu", [](const Step& s) { return gelu_from(s, s.node("Erf", {s.node("Div", {s.input(), s.scalar(std::numbers::sqrt2)})})); }},
      {"gelu_tanh", gelu_tanh_node},
      {"gt", [](const Step& s) { return comparison_node(s, "Greater"); }},
      {"hardsigmoid", [](const Step& s) { return s.node("HardSigmoid", {s.input()}, {{"alpha", 1.0 / 6}}); }},
      {"hardtanh", clip_node},
      {"huber", huber_node},
      {"le", [](const Step& s) { return comparison_node(s, "LessOrEqual"); }},
      {"leaky_relu", [](const Step& s) { return rectified(s, s.input(), s.number("negative_slope")); }},
      {"log1p", [](const Step& s) { return s.node("Log", {s.node("Add", {s.input(), s.scalar(1)})}); }},
      {"lt", [](const Step& s) { return comparison_node(s, "Less"); }},
      {"mish", [](const Step& s) { return s.node("Mul", {s.input(), s.node("Tanh", {s.node("Softplus", {s.input()})})}); }},
      {"ne", [](const Step& s) { return s.cast_to_result(s.node("Not", {s.node("Equal", s.inputs)})); }},
      {"relu", [](const Step& s) { return rectified(s, s.input(), 0); }},
      {"remainder", remainder_node},
      {"round", [](const Step& s) { return rounding_node(s, "Round"); }},
      {"rsqrt", [](const Step& s) { return s.node("Reciprocal", {s.node("Sqrt", {s.input()})}); }},
      {"silu", [](const Step& s) { return s.node("Mul", {s.input(), s.node("Sigmoid", {s.input()})}); }},
      {"softplus", [](const Step& s) { return s.has("beta") ? softplus_node(s) : s.node("Softplus", s.inputs); }},
      {"trunc", [](const Step& s) { return truncated(s, s.input()); }},
      {"trunc_divide", [](const Step& s) { return truncated(s, s.node("Div", s.inputs)); }},
      {"where", [](const Step& s) { return s.node("Where", {s.node("Cast", {s.input(0)}, {{"to", type_code(bool_)}}), s.input(1), s.input(2)}); }},
      // clang-format on
  };
  return table;
}

}  // namespace reelgrad::detail::onnx

#include "onnx/src/import/patterns.h"

#include <reelgrad/ops.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

namespace reelgrad::detail::onnx {
namespace {

Tensor run_row_norm(Call& c) {
  const Shape row = {c.input().size(-1)};
  const double eps = c.input(3).item();
  if (!c.has(1) || (c.input(1).shape() == row && c.input(2).shape() == row))
    return layer_norm(c.input(), row, c.optional(1), c.optional(2), eps);
  return layer_norm(c.input(), row, {}, {}, eps) * c.input(1) + c.input(2);
}

Tensor run_dense(Call& c) {
  const Tensor &weight = c.input(1), &bias = c.input(2);
  if (weight.dim() != 2 || bias.shape() != Shape{weight.size(1)}) return matmul(c.input(), weight) + bias;
  return linear(c.input(), weight.transpose(0, 1), bias);
}

constexpr Operator activation(std::string_view type, Tensor (*run)(Call&)) {
  return {type, run, SizeBound::unknown, Reordered::first};
}

constexpr Operator silu_shortcut = activation("SiLU", [](Call& c) { return silu(c.take()); });
constexpr Operator relu6_shortcut = activation("ReLU6", [](Call& c) { return relu6(c.take()); });
constexpr Operator hardswish_shortcut = activation("Hardswish", [](Call& c) { return hardswish(c.take()); });
constexpr Operator hardsigmoid_shortcut =
    activation("Hardsigmoid", [](Call& c) { return hardsigmoid(c.take()); });
constexpr Operator mish_shortcut = activation("Mish", [](Call& c) { return mish(c.take()); });
constexpr Operator gelu_shortcut = activation("GELU", [](Call& c) { return gelu(c.take()); });
constexpr Operator row_norm_shortcut = {"LayerNorm", run_row_norm};
constexpr Operator dense_shortcut = {"Linear", run_dense};

/// `x`, `w` and `b` stand for any value, and `e` for a constant number. They are the shortcut's inputs, in
/// that order. The operands of Add, Mul, Min and Max may be either way round. The first form that fits is
/// taken.
std::vector<std::pair<const Operator*, std::string>> pattern_forms() {
  std::vector<std::pair<const Operator*, std::string>> forms = {
      {&silu_shortcut, "Mul(x,Sigmoid(x))"},   {&mish_shortcut, "Mul(x,Tanh(Softplus(x)))"},
      {&relu6_shortcut, "Min(Relu(x),6)"},     {&relu6_shortcut, "Min(Max(x,0),6)"},
      {&relu6_shortcut, "Max(Min(x,6),0)"},    {&hardswish_shortcut, "Mul(x,Hardsigmoid(x))"},
      {&dense_shortcut, "Add(MatMul(x,w),b)"},
  };
  for (const char* sixth : {"Div({},6)", "Mul({},0.16666667)"}) {
    const auto sixth_of = [&](const char* term) { return fmt::format(fmt::runtime(sixth), term); };
    forms.emplace_back(&hardswish_shortcut, sixth_of("Mul(x,Relu6(Add(x,3)))"));
    forms.emplace_back(&hardswish_shortcut, fmt::format("Mul(x,{})", sixth_of("Relu6(Add(x,3))")));
    forms.emplace_back(&hardsigmoid_shortcut, sixth_of("Relu6(Add(x,3))"));
  }
  for (const char* step : {"Add(Erf(Div(x,1.4142135)),1)", "Add(Erf(Mul(x,0.70710678)),1)"}) {
    for (const char* product : {"Mul(Mul(x,{}),0.5)", "Mul(Mul(x,0.5),{})", "Mul(x,Mul({},0.5))"})
      forms.emplace_back(&gelu_shortcut, fmt::format(fmt::runtime(product), step));
  }
  for (const char* square : {"Pow({0},2)", "Mul({0},{0})"}) {
    const char* centred = "Sub(x,RowMean(x))";
    const std::string norm =
        fmt::format("Div({},Sqrt(Add(RowMean({}),e)))", centred, fmt::format(fmt::runtime(square), centred));
    forms.emplace_back(&row_norm_shortcut, fmt::format("Add(Mul({},w),b)", norm));
    forms.emplace_back(&row_norm_shortcut, norm);
  }
  return forms;
}

bool is_about(double value, double wanted) { return std::abs(value - wanted) <= 1e-6 * std::abs(wanted); }

}  // namespace

/// An operator with its operands, a letter or a number.
struct PatternFinder::Term {
  std::string head;
  std::vector<Term> operands = {};
};

PatternFinder::PatternFinder(const Graph& graph, const StateDict& constants) : constants_(constants) {
  for (const Node& node : graph.nodes) producers_[node.outputs[0]] = &node;
}

PatternFinder::Term PatternFinder::parse(std::string_view& text) {
  Term term = {std::string(text.substr(0, text.find_first_of("(,)")))};
  text.remove_prefix(term.head.size());
  if (!text.starts_with('(')) return term;
  while (!text.starts_with(')')) {
    text.remove_prefix(1);
    term.operands.push_back(parse(text));
  }
  text.remove_prefix(1);
  return term;
}

std::optional<double> PatternFinder::number(const Name& value) const {
  const auto found = constants_.find(value);
  if (found == constants_.end() || found->second.numel() != 1 || found->second.dim() > 1) return {};
  return found->second.item();
}

/// What the patterns call a node with certain options, which then counts as having one operand.
std::string_view PatternFinder::special_type(const Node& node) const {
  const auto option = [&](std::size_t input, std::string_view attribute) {
    return input < node.inputs.size() ? number(node.inputs[input]).value_or(NAN)
                                      : node.number(attribute, NAN);
  };
  if (node.type == "Clip" && option(1, "min") == 0 && option(2, "max") == 6) return "Relu6";
  if (node.type == "HardSigmoid" && is_about(node.number("alpha", 0), 1.0 / 6) &&
      node.number("beta", 0.5) == 0.5)
    return "Hardsigmoid";
  if (node.type == "ReduceMean" && node.integer("keepdims", 1) != 0 &&
      (node.inputs.size() > 1 ? number(node.inputs[1]) == -1.0 : node.integers("axes") == Integers{-1}))
    return "RowMean";
  return {};
}

bool PatternFinder::matches(const Term& term, const Name& value, Bindings& bindings) const {
  if (term.operands.empty()) {
    double wanted = 0;
    if (std::from_chars(term.head.data(), term.head.data() + term.head.size(), wanted).ec == std::errc()) {
      const std::optional<double> found = number(value);
      return found && is_about(*found, wanted) && is_floating_point(constants_.at(value).dtype());
    }
    return (term.head != "e" || number(value)) && bindings.emplace(term.head, value).first->second == value;
  }
  const auto producer = producers_.find(value);
  if (producer == producers_.end()) return false;
  const Node& node = *producer->second;
  if (node.inputs.empty()) return false;
  if (node.type != term.head)
    return special_type(node) == term.head && matches(term.operands[0], node.inputs[0], bindings);
  const std::size_t count = term.operands.size();
  if (node.inputs.size() != count) return false;
  for (std::size_t turn = 0; turn < (node.is_one_of({"Add", "Mul", "Min", "Max"}) ? 2U : 1U); ++turn) {
    Bindings tried = bindings;
    bool fits = true;
    for (std::size_t i = 0; i < count && fits; ++i)
      fits = matches(term.operands[i], node.inputs[(i + turn) % count], tried);
    if (!fits) continue;
    bindings = std::move(tried);
    return true;
  }
  return false;
}

std::optional<Shortcut> PatternFinder::find(const Node& last) const {
  static const auto patterns = [] {
    std::vector<std::pair<const Operator*, Term>> parsed;
    for (const auto& [op, form] : pattern_forms()) {
      std::string_view text = form;
      parsed.emplace_back(op, parse(text));
    }
    return parsed;
  }();
  for (const auto& [op, term] : patterns) {
    Bindings bindings;
    if (term.head != last.type || !matches(term, last.outputs[0], bindings)) continue;
    return Shortcut{op,
                    {std::string(op->type),
                     {bindings["x"], bindings["w"], bindings["b"], bindings["e"]},
                     {last.outputs[0]}}};
  }
  return {};
}

}  // namespace reelgrad::detail::onnx

#include "onnx/src/export/step.h"

#include <algorithm>
#include <set>

namespace reelgrad::detail::onnx {
namespace {

using AttributeValue = decltype(autograd::Attribute::value);

const AttributeValue* find_attribute(const TracedOp& traced, std::string_view name) {
  for (const autograd::Attribute& attribute : traced.op.attributes) {
    if (attribute.name == name) return &attribute.value;
  }
  return nullptr;
}

[[noreturn]] void refuse_varying(const Step& step, std::string_view attribute) {
  step.refuse(fmt::format(
      "its {} depends on the batch in a way that the file cannot follow; try dynamic_batch = false",
      attribute));
}

/// The op is a custom function that borrows the name of one of the library's.
[[noreturn]] void refuse_namesake(const Step& step) {
  step.refuse("it is not the library's op of that name");
}

template <class T>
T fixed_attribute(const Step& step, std::string_view name) {
  const T* first = std::get_if<T>(find_attribute(*step.traced[0], name));
  if (first == nullptr) refuse_namesake(step);
  for (std::size_t i = 1; i < step.traced.size(); ++i) {
    const T* other = std::get_if<T>(find_attribute(*step.traced[i], name));
    if (other == nullptr || *other != *first) refuse_varying(step, name);
  }
  return *first;
}

}  // namespace

std::optional<Name> BatchSizes::follow(const std::vector<Shape>& values) {
  const Shape& first = values[0];
  std::vector<int64_t> slopes(first.size()), offsets(first.begin(), first.end());
  if (std::count(values.begin(), values.end(), first) == std::ssize(values)) return graph_.integers(offsets);
  for (const Shape& value : values) {
    if (value.size() != first.size()) return {};
  }
  for (int64_t d = 0; d < first.size(); ++d) {
    const double slope = static_cast<double>(values[1][d]) - static_cast<double>(first[d]);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (static_cast<double>(values[i][d]) != first[d] + slope * (sizes_[i] - sizes_[0])) return {};
    }
    slopes[d] = static_cast<int64_t>(slope);
    offsets[d] -= slopes[d] * sizes_[0];
  }
  if (batch_.empty()) batch_ = graph_.node("Shape", {input_}, {{"end", int64_t{1}}});
  return graph_.node("Add",
                     {graph_.node("Mul", {batch_, graph_.integers(slopes)}), graph_.integers(offsets)});
}

const Name& Step::input(std::size_t i) const {
  if (i >= inputs.size()) refuse_namesake(*this);
  return inputs[i];
}

const Tensor& Step::operand(std::size_t i) const {
  if (i >= inputs.size()) refuse_namesake(*this);
  return op().inputs[i];
}

bool Step::has(std::string_view attribute) const { return find_attribute(*traced[0], attribute) != nullptr; }
int64_t Step::integer(std::string_view attribute) const { return fixed_attribute<int64_t>(*this, attribute); }
double Step::number(std::string_view attribute) const { return fixed_attribute<double>(*this, attribute); }
Shape Step::list(std::string_view attribute) const { return fixed_attribute<Shape>(*this, attribute); }

Name Step::sizes(std::string_view attribute) const {
  std::vector<Shape> values;
  for (const TracedOp* each : traced) {
    const AttributeValue* value = find_attribute(*each, attribute);
    if (value == nullptr || std::holds_alternative<double>(*value)) refuse_namesake(*this);
    values.push_back(std::holds_alternative<Shape>(*value) ? std::get<Shape>(*value)
                                                           : Shape{std::get<int64_t>(*value)});
  }
  const std::optional<Name> name = batch.follow(values);
  if (!name) refuse_varying(*this, attribute);
  return *name;
}

Name Step::node(const std::string& type, const Names& operands,
                const std::vector<Attribute>& attributes) const {
  static const std::set<std::string_view> float32_only = {
      "AveragePool", "Conv",      "ConvTranspose",         "Elu",   "Erf",    "GlobalAveragePool",
      "HardSigmoid", "HardSwish", "InstanceNormalization", "PRelu", "Resize", "Softplus"};
  if (result().dtype() == float64 && float32_only.contains(type))
    refuse(fmt::format("runtimes have no {} for float64; convert the model to float32", type));
  return graph.node(type, operands, attributes);
}

void Step::refuse(std::string_view reason) const {
  fail("export_onnx: {} cannot be exported: {}", describe_op(op().name, op().attributes), reason);
}

}  // namespace reelgrad::detail::onnx

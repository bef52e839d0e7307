#include "onnx/src/import/constants.h"

#include <algorithm>

#include "core/src/tensor_impl.h"
#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {
namespace {

/// Of the values that a file makes import compute or copy, beyond those that it holds.
constexpr double most_derived_values = 1 << 28;

double size_bound(SizeBound bound, const std::vector<Tensor>& inputs) {
  double sum = 0, product = 1;
  Shape sizes;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    sum += static_cast<double>(input.numel());
    product *= static_cast<double>(input.numel());
    if (bound == SizeBound::broadcast) sizes = broadcast_shapes("a constant", sizes, input.shape());
    if (bound == SizeBound::listed_shape) sizes = input.to_vector<int64_t>();
  }
  if (bound == SizeBound::view) return 0;
  if (bound == SizeBound::sum_of_inputs) return sum;
  if (bound == SizeBound::product_of_inputs) return product;
  double count = static_cast<double>(std::max<std::size_t>(inputs.size(), 2) - 1);
  for (const int64_t size : sizes) count *= std::max(static_cast<double>(size), 1.0);
  return count;
}

}  // namespace

Constants::Constants(Graph& graph, NameSource& names)
    : graph_(graph), names_(names), values_(graph.initializers) {
  for (Node& node : graph.nodes) {
    for (const Name& input : node.inputs) readers_[input] += node.type != "Identity";  // which makes a copy
    for (const Name& output : node.outputs) makers_[output] = &node;
    fold(node);
  }
  makers_.erase("");
}

void Constants::spend(double values) {
  derived_values_ += values;
  check(derived_values_ <= most_derived_values,
        "its constants would grow to {:.0f} values, and the limit is {:.0f}", derived_values_,
        most_derived_values);
}

Tensor Constants::copy_of(const Tensor& values) {
  spend(static_cast<double>(values.numel()));
  return raw_copy(values);
}

/// Computes the node if it reads only constants.
void Constants::fold(const Node& node) {
  const Operator& op = operator_for(node.type);
  if (op.bound == SizeBound::unknown) return;
  std::vector<Tensor> inputs;
  for (const Name& input : node.inputs) {
    if (!input.empty() && !values_.contains(input)) return;
    inputs.push_back(input.empty() ? Tensor() : values_.at(input));
  }
  spend(size_bound(op.bound, inputs));
  Call call = {node, graph_.opset, inputs};
  const Name& output = node.outputs[0];
  const Tensor& values = values_[output] = run_operator(op, call);
  if (node.type == "Identity" && graph_.initializers.contains(node.inputs[0]) &&
      is_floating_point(values.dtype())) {
    // An exporter stores equal weights once, and gives the others their names in this way.
    graph_.initializers[output] = values_[output] = copy_of(values);
  } else if (node.is_one_of({"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose",
                             "Unsqueeze"})) {
    const Name& origin = origin_of(node.inputs[0]);
    if (is_floating_point(values_.at(origin).dtype())) origins_[output] = origin;
  }
}

const Name& Constants::origin_of(const Name& name) const {
  const auto found = origins_.find(name);
  return found != origins_.end() ? found->second : name;
}

Node* Constants::maker(const Name& value) const {
  const auto found = makers_.find(value);
  return found != makers_.end() && !graph_.initializers.contains(value) ? found->second : nullptr;
}

bool Constants::comes_from(const Name& value, std::initializer_list<std::string_view> types) const {
  return maker(value) != nullptr && maker(value)->is_one_of(types);
}

void Constants::give_role(const Name& name, Role role) {
  if (!graph_.initializers.contains(name)) graph_.initializers[name] = copy_of(at(name));
  graph_.roles.emplace(name, role);
}

Name Constants::duplicate(const Name& name) {
  const Name copy = names_.reserve(name);
  graph_.initializers[copy] = values_[copy] = copy_of(at(name));
  return copy;
}

void Constants::make_statistic(Name& input) {
  if (origin_of(input) != input || readers_[input] > 1) input = duplicate(input);
  give_role(input, Role::buffer);
}

StateDict Constants::without_state() && {
  StateDict kept;
  for (const auto& [name, values] : graph_.initializers) {
    if (!graph_.roles.contains(name)) kept[name] = values;
  }
  for (const Node& node : graph_.nodes) {
    const auto is_kept = [&](const Name& input) { return input.empty() || kept.contains(input); };
    if (std::ranges::all_of(node.inputs, is_kept)) kept.insert(values_.extract(node.outputs[0]));
  }
  return kept;
}

}  // namespace reelgrad::detail::onnx

#include "onnx/src/graph.h"

#include <algorithm>

#include "onnx/src/proto.h"

namespace reelgrad::detail::onnx {

int64_t Node::integer(std::string_view name, int64_t otherwise) const {
  const auto* value = find<int64_t>(name);
  return value != nullptr ? *value : otherwise;
}

double Node::number(std::string_view name, double otherwise) const {
  const auto* value = find<double>(name);
  return value != nullptr ? *value : otherwise;
}

std::string_view Node::text(std::string_view name, std::string_view otherwise) const {
  const auto* value = find<std::string>(name);
  return value != nullptr ? *value : otherwise;
}

const Integers& Node::integers(std::string_view name) const {
  static const Integers none;
  const auto* value = find<Integers>(name);
  return value != nullptr ? *value : none;
}

bool Node::is_one_of(std::initializer_list<std::string_view> types) const {
  return std::find(types.begin(), types.end(), type) != types.end();
}

int64_t ValueInfo::size(std::size_t dim) const {
  const int64_t* fixed = shape && dim < shape->size() ? std::get_if<int64_t>(&(*shape)[dim]) : nullptr;
  return fixed != nullptr ? *fixed : -1;
}

NameSource::NameSource(const Graph& graph) {
  for (const ValueInfo& input : graph.inputs) taken_.insert(input.name);
  for (const auto& entry : graph.initializers) taken_.insert(entry.first);
  for (const Node& node : graph.nodes) taken_.insert(node.outputs.begin(), node.outputs.end());
}

Name NameSource::reserve(const std::string& wanted) {
  Name name = wanted;
  for (std::size_t number = taken_.size(); name.empty() || !taken_.insert(name).second; ++number)
    name = fmt::format("{}_{}", wanted, number);
  return name;
}

const ElementType& element_type(int64_t code) {
  const auto found = std::find_if(element_types.begin(), element_types.end(),
                                  [&](const ElementType& type) { return type.code == code; });
  check(found != element_types.end(),
        "it has values of ONNX's element type {}, but reelgrad reads only floats of 16 to 64 bits, integers "
        "of 8 "
        "to 64 bits and bool",
        code);
  return *found;
}

int64_t type_code(DType dtype) {
  return std::find_if(element_types.begin(), element_types.end(),
                      [&](const ElementType& type) { return type.dtype == dtype; })
      ->code;
}

DType dtype_of_code(int64_t code) { return element_type(code).dtype; }

}  // namespace reelgrad::detail::onnx

#include "onnx/src/export/graph_builder.h"

#include <reelgrad/core/factory.h>

namespace reelgrad::detail::onnx {

Name GraphBuilder::constant(const Tensor& values, const std::string& wanted_name) {
  return unread_.emplace(reserve_name(wanted_name), values).first->first;
}

Name GraphBuilder::scalar(double value, DType dtype) { return constant(full({}, value, {.dtype = dtype})); }

Name GraphBuilder::integers(const Integers& values) { return constant(tensor(values)); }

Name GraphBuilder::node(const std::string& type, const Names& inputs,
                        const std::vector<Attribute>& attributes) {
  Name output = reserve_name(type);
  node_with_outputs(type, inputs, {output}, attributes);
  return output;
}

void GraphBuilder::node_with_outputs(const std::string& type, const Names& inputs, const Names& outputs,
                                     const std::vector<Attribute>& attributes) {
  for (const Name& input : inputs) graph_.initializers.insert(unread_.extract(input));
  graph_.nodes.push_back({type, inputs, outputs, attributes});
}

void GraphBuilder::declare_input(const Name& name, DType dtype, const std::vector<Dimension>& shape) {
  graph_.inputs.push_back({name, dtype, shape});
}

void GraphBuilder::declare_output(const Name& name, DType dtype, const std::vector<Dimension>& shape) {
  graph_.outputs.push_back({name, dtype, shape});
}

Graph GraphBuilder::finish(const std::map<std::string, std::string>& metadata) && {
  graph_.metadata = metadata;
  return std::move(graph_);
}

}  // namespace reelgrad::detail::onnx

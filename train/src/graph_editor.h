#pragma once

#include <reelgrad/core/factory.h>
#include <reelgrad/onnx/import.h>

#include "onnx/src/graph.h"

namespace reelgrad::detail {

/// Adds nodes and initializers to a graph, in any order, and names their values.
class GraphEditor {
 public:
  explicit GraphEditor(onnx::Graph& graph) : graph_(graph), names_(graph) {}

  onnx::Name reserve(const onnx::Name& wanted) { return names_.reserve(wanted); }
  onnx::Name node(const std::string& type, const onnx::Names& inputs,
                  const std::vector<onnx::Attribute>& attributes = {}) {
    return graph_.nodes.emplace_back(onnx::Node{type, inputs, {reserve(type)}, attributes}).outputs[0];
  }
  /// Gives the last node's result that name, which nothing makes yet.
  void name_last(const onnx::Name& name) { graph_.nodes.back().outputs[0] = name; }

  onnx::Name constant(const Tensor& values, const onnx::Name& wanted = "constant") {
    return graph_.initializers.emplace(reserve(wanted), values).first->first;
  }
  onnx::Name integers(const onnx::Integers& values) { return constant(tensor(values)); }
  onnx::Name parameter(const Tensor& values, const onnx::Name& wanted) {
    return graph_.roles.insert_or_assign(constant(values.detach(), wanted), onnx::Role::parameter)
        .first->first;
  }

 private:
  onnx::Graph& graph_;
  onnx::NameSource names_;
};

/// With handles of its own to the same memory, so that a model made of it is frozen by itself.
inline onnx::Graph graph_copy(const OnnxModel& model) {
  onnx::Graph graph = model.graph();
  for (auto& entry : graph.initializers) entry.second = entry.second.detach();
  return graph;
}

/// A graph that takes any batch is run as one for single images, which then cannot change each other's
/// results.
inline void keep_images_apart(onnx::Graph& graph) {
  auto& shape = graph.inputs[0].shape;
  if (shape && graph.inputs[0].size(0) <= 0) shape->at(0) = std::int64_t{1};
}

}  // namespace reelgrad::detail

#include "train/src/graph_head.h"

#include <reelgrad/core/factory.h>
#include <reelgrad/nn/linear.h>
#include <reelgrad/ops/pool.h>
#include <reelgrad/ops/reduce.h>

#include <unordered_map>

#include "onnx/src/import/preparation.h"

namespace reelgrad::detail {
namespace {

using onnx::Graph;
using onnx::Name;
using onnx::Node;

/// Follows values back to what made them.
class Ancestry {
 public:
  explicit Ancestry(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      if (!node.inputs.empty()) makers_[node.outputs[0]] = &node;
    }
  }

  const Node* maker(const Name& value) const {
    const auto found = makers_.find(value);
    return found != makers_.end() ? found->second : nullptr;
  }

  static bool only_moves_values(const Node& node) {
    return node.is_one_of(
        {"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
  }

  /// The initializer that the node's input shows, or an empty name.
  Name initializer(const Node& node, std::size_t input) const {
    if (input >= node.inputs.size()) return {};
    Name value = node.inputs[input];
    while (maker(value) != nullptr && only_moves_values(*maker(value))) value = maker(value)->inputs[0];
    return graph_.initializers.contains(value) ? value : Name();
  }

 private:
  const Graph& graph_;
  std::unordered_map<Name, const Node*> makers_;
};

/// Backbones end in a 1x1 convolution and a ReLU too, but theirs widens, and not to ImageNet's classes.
bool is_rectified_head(const Tensor& weight) {
  return weight.size(0) < weight.size(1) || weight.size(0) == 1000 || weight.size(0) == 1001;
}

Name add_node(Graph& graph, const char* type, const onnx::Names& inputs, const char* name,
              const std::vector<onnx::Attribute>& attributes = {}) {
  graph.nodes.push_back({type, inputs, {onnx::NameSource(graph).reserve(name)}, attributes});
  return graph.nodes.back().outputs[0];
}

Name add_initializer(Graph& graph, const Tensor& values, const Name& name) {
  return graph.initializers.emplace(onnx::NameSource(graph).reserve(name), values).first->first;
}

Name add_reshape(Graph& graph, const Name& value, const onnx::Integers& shape) {
  return add_node(graph, "Reshape", {value, add_initializer(graph, tensor(shape), "shape")}, "rows");
}

void set_rows_output(Graph& graph, const Name& value, int64_t width) {
  graph.outputs = {{value, float32, {{(*graph.inputs[0].shape)[0], width}}}};
  onnx::sort_and_prune(graph);
}

}  // namespace

Tensor GraphFeatures::pooled(const Tensor& values) const {
  if (values.dim() <= 2) return values.dim() == 2 ? values : values.reshape({1, -1});
  if (channels_last) return mean(values.flatten(1, -2), 1);
  return values.dim() == 4 ? global_avg_pool2d(values).flatten(1) : mean(values.flatten(2), 2);
}

void GraphFeatures::end_graph(Graph& graph, const Tensor& example) const {
  const int64_t width = pooled(example).size(1);
  Name result = value;
  if (example.dim() > 2) {
    if (channels_last)
      result = add_node(graph, "Transpose", {add_reshape(graph, result, {0, -1, width})}, "maps",
                        {{"perm", Shape{0, 2, 1}}});
    result = add_node(graph, "GlobalAveragePool", {result}, "pooled");
  }
  end_with_rows(graph, result, example.dim(), width);
}

std::optional<GraphHead> find_head(const Graph& graph, const Name& output, bool is_certain) {
  const Ancestry ancestry(graph);
  Name logits = output, bias;
  std::string closing;
  bool is_pooled = false, is_rectified = false;
  const Node* node = ancestry.maker(output);
  while (node != nullptr && !node->is_one_of({"Conv", "Gemm", "MatMul"})) {
    std::size_t next = 0;
    if (node->is_one_of({"Softmax", "LogSoftmax", "Sigmoid", "ArgMax"}) && !is_pooled && !is_rectified &&
        bias.empty()) {
      logits = node->inputs[0];
      closing = node->type;
    } else if (node->is_one_of({"GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMean"})) {
      is_pooled = true;
    } else if (node->type == "Relu" && !is_rectified) {
      is_rectified = true;
    } else if (node->type == "Add" && node->inputs.size() == 2 && bias.empty()) {
      next = ancestry.initializer(*node, 0).empty() ? 0 : 1;
      bias = ancestry.initializer(*node, 1 - next);
      if (bias.empty()) return {};
    } else if (!Ancestry::only_moves_values(*node)) {
      return {};
    }
    node = ancestry.maker(node->inputs[next]);
  }
  const Name weight = node != nullptr ? ancestry.initializer(*node, 1) : Name();
  if (weight.empty()) return {};
  const Tensor& values = graph.initializers.at(weight);
  const bool is_conv = node->type == "Conv";
  if (is_conv &&
      (values.dim() != 4 || values.size(2) * values.size(3) != 1 || node->integer("group", 1) != 1))
    return {};
  if (is_rectified && !is_certain && closing.empty() && !(is_conv && is_rectified_head(values))) return {};
  return GraphHead{{node->inputs[0], !is_conv},
                   node->type,
                   node->outputs[0],
                   weight,
                   bias.empty() ? ancestry.initializer(*node, 2) : bias,
                   logits,
                   closing};
}

std::string closing_operator(const Graph& graph) {
  const Ancestry ancestry(graph);
  const Node* node = ancestry.maker(graph.outputs[0].name);
  while (node != nullptr && Ancestry::only_moves_values(*node)) node = ancestry.maker(node->inputs[0]);
  return node != nullptr && node->is_one_of({"Softmax", "LogSoftmax", "TopK"}) ? node->type : "";
}

GraphFeatures output_features(const Graph& graph) {
  const Ancestry ancestry(graph);
  const Name& output = graph.outputs[0].name;
  for (const Node* node = ancestry.maker(output); node != nullptr && node->type != "Conv";
       node = ancestry.maker(node->inputs[0])) {
    if (node->type == "Transpose" && !node->integers("perm").empty())
      return {output, node->integers("perm").back() == 1};
    if (node->is_one_of({"MatMul", "LayerNormalization"})) return {output, true};
  }
  return {output, false};
}

void end_with_rows(Graph& graph, const Name& value, int64_t rank, int64_t width) {
  set_rows_output(graph, rank == 2 ? value : add_reshape(graph, value, {-1, width}), width);
}

void append_head(Graph& graph, int64_t classes, const Name& weight, const Name& bias) {
  const std::vector<Tensor> fresh = nn::Linear(graph.outputs[0].size(1), classes).parameters();
  const onnx::Names inputs = {graph.outputs[0].name, add_initializer(graph, fresh[0], weight),
                              add_initializer(graph, fresh[1], bias)};
  set_rows_output(graph, add_node(graph, "Gemm", inputs, "logits", {{"transB", int64_t{1}}}), classes);
}

Graph graph_copy(const OnnxModel& model) {
  Graph graph = model.graph();
  for (auto& entry : graph.initializers) entry.second = entry.second.detach();
  return graph;
}

}  // namespace reelgrad::detail

#include "train/src/graph_head.h"

#include <reelgrad/core/factory.h>
#include <reelgrad/nn/conv.h>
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
    return node.is_one_of({"Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose",
                           "Unsqueeze", onnx::squeeze_if_operator});
  }

  static bool is_closing(const Node& node) {
    return node.is_one_of({"Softmax", "LogSoftmax", "Sigmoid", "ArgMax"});
  }

  /// For a node that combines one value with a constant or with nothing: which input that value is.
  std::optional<std::size_t> sole_operand(const Node& node) const {
    if (node.is_one_of({"Abs", "Clip", "Exp", "HardSigmoid", "Log", "Softplus", "Tanh"})) return 0;
    if (!node.is_one_of({"Add", "Sub", "Mul", "Div"}) || node.inputs.size() != 2) return {};
    for (const std::size_t i : {0, 1}) {
      if (maker(node.inputs[1 - i]) == nullptr || !initializer(node, 1 - i).empty()) return i;
    }
    return {};
  }

  /// The softmax whose single probabilities the value is a function of, or else the value's own maker.
  const Node* last_step(const Name& value) const {
    for (const Node* node = maker(value); node != nullptr;) {
      if (node->is_one_of({"Softmax", "LogSoftmax"})) return node;
      const std::optional<std::size_t> next = only_moves_values(*node) ? 0 : sole_operand(*node);
      node = next ? maker(node->inputs[*next]) : nullptr;
    }
    return maker(value);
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

Name add_reshape(GraphEditor& editor, const Name& value, const onnx::Integers& shape) {
  return editor.node("Reshape", {value, editor.integers(shape)});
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
    GraphEditor editor(graph);
    if (channels_last)
      result =
          editor.node("Transpose", {add_reshape(editor, result, {0, -1, width})}, {{"perm", Shape{0, 2, 1}}});
    result = editor.node("GlobalAveragePool", {result});
  }
  end_with_rows(graph, result, example.dim(), width);
}

std::optional<GraphHead> find_head(const Graph& graph, const Name& output, bool is_certain) {
  const Ancestry ancestry(graph);
  Name logits = output, bias;
  std::string closing;
  bool is_pooled = false, is_rectified = false;
  const Node* node = ancestry.last_step(output);
  while (node != nullptr && !node->is_one_of({"Conv", "Gemm", "MatMul"})) {
    std::size_t next = 0;
    const bool may_close = !is_pooled && !is_rectified && bias.empty();
    const std::optional<std::size_t> operand = is_certain ? ancestry.sole_operand(*node) : std::nullopt;
    if (operand) {
      next = *operand;
      bias = node->type == "Add" ? ancestry.initializer(*node, 1 - next) : Name();
    } else if (Ancestry::is_closing(*node) && (may_close || is_certain)) {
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

std::optional<PixelHead> find_pixel_head(const Graph& graph, const Name& output) {
  const Ancestry ancestry(graph);
  PixelHead head = {{}, 0, {output}};
  for (const Node* node = ancestry.maker(output); node != nullptr;
       node = ancestry.maker(head.logits.back())) {
    if (node->is_one_of({"Conv", "ConvTranspose"})) {
      const Name weight = ancestry.initializer(*node, 1);
      if (weight != node->inputs.at(1) || graph.initializers.at(weight).dim() != 4 ||
          node->integer("group", 1) != 1)
        return {};
      head.layer = *node, head.channels = graph.initializers.at(weight).size(node->type == "Conv" ? 0 : 1);
      return head;
    }
    std::optional<std::size_t> next =
        node->is_one_of({"Add", "Mul"}) ? ancestry.sole_operand(*node) : std::nullopt;
    if (Ancestry::is_closing(*node)) head.closing = node->type, head.logits.clear(), next = 0;
    if (Ancestry::only_moves_values(*node) ||
        node->is_one_of({"Resize", "Upsample", onnx::resize_like_operator}))
      next = 0;
    if (!next) break;
    head.logits.push_back(node->inputs[*next]);
  }
  return {};
}

bool is_list_of_findings(const Graph& graph, const Name& value) {
  const Ancestry ancestry(graph);
  const Node* node = ancestry.maker(value);
  while (node != nullptr && (Ancestry::only_moves_values(*node) || node->is_one_of({"Sigmoid", "Slice"})))
    node = ancestry.maker(node->inputs[0]);
  return node != nullptr && node->is_one_of({"Concat", "Gather", "GatherElements", "TopK"});
}

std::string closing_operator(const Graph& graph) {
  const Ancestry ancestry(graph);
  const Node* node = ancestry.last_step(graph.outputs[0].name);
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
  GraphEditor editor(graph);
  set_rows_output(graph, rank == 2 ? value : add_reshape(editor, value, {-1, width}), width);
}

void append_head(Graph& graph, int64_t classes, const Name& weight, const Name& bias) {
  const std::vector<Tensor> fresh = nn::Linear(graph.outputs[0].size(1), classes).parameters();
  GraphEditor editor(graph);
  const onnx::Names inputs = {graph.outputs[0].name, editor.parameter(fresh[0], weight),
                              editor.parameter(fresh[1], bias)};
  set_rows_output(graph, editor.node("Gemm", inputs, {{"transB", int64_t{1}}}), classes);
}

void end_with_maps(Graph& graph, const Name& value) {
  graph.outputs = {{GraphEditor(graph).node(onnx::resize_like_operator, {value, graph.inputs[0].name})}};
  onnx::sort_and_prune(graph);
}

void replace_pixel_head(Graph& graph, PixelHead head, int64_t classes) {
  onnx::Names& inputs = head.layer.inputs;
  const Shape old = graph.initializers.at(inputs[1]).shape();
  const bool is_transposed = head.layer.type == "ConvTranspose";
  const nn::Conv2d fresh(old[is_transposed ? 0 : 1], classes, {old[2], old[3]});
  graph.outputs = {{inputs[0]}};
  onnx::sort_and_prune(graph);
  GraphEditor editor(graph);
  inputs = {
      inputs[0],
      editor.parameter(is_transposed ? fresh.weight().transpose(0, 1).contiguous() : fresh.weight(),
                       inputs[1]),
      editor.parameter(fresh.bias(), inputs.size() > 2 && !inputs[2].empty() ? inputs[2] : "head.bias")};
  end_with_maps(graph, editor.node(head.layer.type, inputs, head.layer.attributes));
}

}  // namespace reelgrad::detail

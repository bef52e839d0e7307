#include "onnx/src/import/lowering.h"

#include <reelgrad/core/factory.h>

#include <algorithm>
#include <unordered_map>

namespace reelgrad::detail::onnx {
namespace {

class Lowerer {
 public:
  explicit Lowerer(Graph& graph) : graph_(graph), names_(graph) {}

  void run() {
    const std::vector<bool> needed = needed_nodes(graph_);
    std::vector<Node> old = std::exchange(graph_.nodes, {});
    for (const Node& node : old) {
      if (node.type == "SplitToSequence" && !node.outputs.empty()) splits_[node.outputs[0]] = node;
    }
    for (std::size_t i = 0; i < old.size(); ++i) {
      Node& node = old[i];
      if (node.type == "SplitToSequence") continue;
      if (const auto* scales = node.type == "Upsample" ? node.find<std::vector<double>>("scales") : nullptr)
        node.inputs.push_back(constant(*scales));
      if (!needed[i] || !is_lowered(node.type)) {
        graph_.nodes.push_back(std::move(node));
        continue;
      }
      check(!node.inputs.empty(), "it is damaged: a node {} has no input", node.type);
      spell_out(node);
      graph_.nodes.back().outputs = node.outputs;
    }
  }

 private:
  Name add(const std::string& type, const Names& inputs, const std::vector<Attribute>& attributes = {}) {
    return graph_.nodes.emplace_back(Node{type, inputs, {names_.reserve(type)}, attributes}).outputs[0];
  }

  Name constant(const std::vector<double>& values, const Shape& shape = {-1}) {
    const Name name = names_.reserve("constant");
    graph_.initializers[name] = tensor(values, {.dtype = float32}).reshape(shape);
    graph_.roles[name] = Role::constant;
    return name;
  }

  void spell_out(const Node& node) {
    const Names& in = node.inputs;
    const auto* listed =
        node.find<std::vector<double>>(node.type == "ImageScaler" ? "bias" : "activation_params");
    const std::vector<double> numbers = listed != nullptr ? *listed : std::vector<double>();
    if (node.type == "SequenceAt") {
      const auto split = splits_.find(in[0]);
      check(split != splits_.end() && !split->second.inputs.empty(),
            "it has sequences that no split has made");
      const Names& source = split->second.inputs;
      add(split_at_operator, {source[0], source.size() > 1 ? source[1] : "", in.back()},
          split->second.attributes);
    } else if (node.type == "ImageScaler") {
      const Name scaled = add("Mul", {in[0], constant({node.number("scale", 1)}, {})});
      if (!numbers.empty()) add("Add", {scaled, constant(numbers, {-1, 1, 1})});
    } else if (node.type == "com.microsoft.FusedConv") {
      const Name product =
          add("Conv", {in.begin(), in.begin() + std::min<int64_t>(std::ssize(in), 3)}, node.attributes);
      add_activation(node, in.size() > 3 && !in[3].empty() ? add("Add", {product, in[3]}) : product, numbers);
    } else if (node.type == "com.microsoft.FusedGemm") {
      std::vector<double> options;
      for (const char* name : {"activation_alpha", "activation_beta"}) {
        if (const auto* value = node.find<double>(name)) options.push_back(*value);
      }
      add_activation(node, add("Gemm", in, node.attributes), options);
    } else if (node.type == "com.microsoft.QuickGelu") {
      add("Swish", in, {{"alpha", node.number("alpha", 1.702)}});
    } else {
      add("Gelu", {node.type == "com.microsoft.BiasGelu" ? add("Add", in) : in[0]});
    }
  }

  void add_activation(const Node& fused, const Name& input, const std::vector<double>& options) {
    Node step = {std::string(fused.text("activation", "Identity")), {}, {}};
    check(step.is_one_of(
              {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "Elu", "Softplus"}),
          "its {} has the activation {:.40}, which is not supported", fused.type, step.type);
    for (std::size_t i = 0; i < std::min<std::size_t>(options.size(), 2); ++i)
      step.attributes.emplace_back(
          step.type == "Clip" ? (i == 0 ? "min" : "max") : (i == 0 ? "alpha" : "beta"), options[i]);
    add(step.type, {input}, step.attributes);
  }

  Graph& graph_;
  NameSource names_;
  std::unordered_map<Name, Node> splits_;
};

/// Follows values back through nodes of expected types.
class Makers {
 public:
  explicit Makers(const Graph& graph) {
    for (const Node& node : graph.nodes) nodes_[node.outputs[0]] = &node;
  }

  /// The first input of the node that makes `value`, or an empty name if that is of another type.
  Name input_of(std::string_view type, const Name& value) const {
    const auto found = nodes_.find(value);
    const bool fits = found != nodes_.end() && found->second->type == type && !found->second->inputs.empty();
    return fits ? found->second->inputs[0] : Name();
  }

 private:
  std::unordered_map<Name, const Node*> nodes_;
};

}  // namespace

std::vector<bool> needed_nodes(const Graph& graph) {
  std::unordered_multimap<std::string_view, std::size_t> makers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const Name& output : graph.nodes[i].outputs) {
      if (!output.empty()) makers.emplace(output, i);
    }
  }
  std::vector<bool> needed(graph.nodes.size());
  std::vector<std::string_view> wanted;
  wanted.reserve(graph.outputs.size());
  for (const ValueInfo& output : graph.outputs) wanted.emplace_back(output.name);
  while (!wanted.empty()) {
    const auto [first, last] = makers.equal_range(wanted.back());
    wanted.pop_back();
    for (auto maker = first; maker != last; ++maker) {
      const Names& inputs = graph.nodes[maker->second].inputs;
      if (!needed[maker->second]) wanted.insert(wanted.end(), inputs.begin(), inputs.end());
      needed[maker->second] = true;
    }
    makers.erase(first, last);
  }
  return needed;
}

void lower_squeezing_if(Node& node, const std::vector<Node>& then_branch,
                        const std::vector<Node>& else_branch) {
  if (node.inputs.size() != 1 || then_branch.empty() || then_branch.size() > 2 || else_branch.size() != 1)
    return;
  const Node &first = then_branch[0], &squeeze = then_branch.back(), &same = else_branch[0];
  if (squeeze.type != "Squeeze" || same.type != "Identity" || squeeze.inputs.empty() ||
      same.inputs != Names{squeeze.inputs[0]})
    return;
  const bool has_constant = first.type == "Constant" && first.outputs == Names{squeeze.inputs.back()};
  const Tensor* listed = has_constant ? first.find<Tensor>("value") : nullptr;
  const Integers axes = listed != nullptr ? listed->to_vector<int64_t>() : squeeze.integers("axes");
  if (axes.empty()) return;
  node = {squeeze_if_operator,
          {squeeze.inputs[0], node.inputs[0]},
          node.outputs,
          {{"axes", Attribute::Value(axes)}}};
}

bool is_lowered(std::string_view type) {
  constexpr std::string_view types[] = {"ImageScaler",
                                        "SequenceAt",
                                        "SplitToSequence",
                                        "com.microsoft.FusedConv",
                                        "com.microsoft.FusedGemm",
                                        "com.microsoft.Gelu",
                                        "com.microsoft.BiasGelu",
                                        "com.microsoft.QuickGelu"};
  return std::ranges::count(types, type) > 0;
}

void lower_operators(Graph& graph) { Lowerer(graph).run(); }

void restore_biases(Graph& graph) {
  for (Node& node : graph.nodes) {
    const bool has_rows = node.type == "Conv" || (node.type == "Gemm" && node.integer("transB", 0) != 0);
    if (!has_rows || node.inputs.size() != 2 || !node.inputs[1].ends_with("weight")) continue;
    const Name bias = node.inputs[1].substr(0, node.inputs[1].rfind("weight")) + "bias";
    const auto weight = graph.initializers.find(node.inputs[1]);
    if (weight == graph.initializers.end() || weight->second.dim() < 2 || !graph.roles.contains(bias))
      continue;
    const Tensor none = zeros({weight->second.size(0)}, {.dtype = weight->second.dtype()});
    if (graph.initializers.emplace(bias, none).second) node.inputs.push_back(bias);
  }
}

void lower_batch_statistics(Graph& graph) {
  const Makers makers(graph);
  std::unordered_set<Name> read;
  for (const Node& node : graph.nodes) read.insert(node.inputs.begin(), node.inputs.end());
  for (const ValueInfo& output : graph.outputs) read.insert(output.name);
  for (Node& node : graph.nodes) {
    if (node.type != "BatchNormalization" || node.inputs.size() != 5 ||
        std::any_of(node.outputs.begin() + 1, node.outputs.end(),
                    [&](const Name& name) { return read.contains(name); }))
      continue;
    const Name averaged = makers.input_of("ReduceMean", node.inputs[3]);
    const Name centred =
        makers.input_of("Sub", makers.input_of("Mul", makers.input_of("ReduceMean", node.inputs[4])));
    // In training mode they only start the running statistics, and may come from a copy of the input.
    const bool takes_its_own = node.outputs.size() > 1 || node.integer("training_mode", 0) != 0;
    if (averaged.empty() || averaged != centred || (averaged != node.inputs[0] && !takes_its_own)) continue;
    node.inputs.resize(3);
    node.outputs.resize(1);
  }
}

}  // namespace reelgrad::detail::onnx

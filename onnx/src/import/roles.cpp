#include "onnx/src/import/roles.h"

#include <reelgrad/ops.h>

#include <algorithm>

namespace reelgrad::detail::onnx {
namespace {

bool has_part(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

/// Whether an exporter of PyTorch's, or ours, chose the name, and so no module holds the tensor.
bool is_made_up_name(std::string_view name) {
  return name.find_first_of(":/") != name.npos || name.find_first_not_of("0123456789") == name.npos ||
         name.starts_with("val_") || name.starts_with("constant") || name.starts_with("_v_");
}

class RoleFinder {
 public:
  RoleFinder(Graph& graph, Constants& constants)
      : graph_(graph),
        constants_(constants),
        stated_(std::exchange(graph.roles, {})),
        from_inputs_(values_from_inputs(graph)),
        has_weights_(has_float_initializers(graph)),
        is_ours_(graph.producer.starts_with("reelgrad")),
        names_show_modules_(graph.producer.starts_with("pytorch") ||
                            (is_ours_ && std::ranges::any_of(graph.initializers, [](const auto& entry) {
                               return !is_made_up_name(entry.first);
                             }))) {}

  void run() {
    for (Node& node : graph_.nodes) {
      if (!from_inputs_.contains(node.outputs[0])) continue;
      const auto is_learned = [&](const Name& input) { return learned_.contains(input); };
      const bool follows_parameter = std::ranges::any_of(
          node.inputs, [&](const Name& input) { return from_inputs_.contains(input) && is_learned(input); });
      for (std::size_t i = 0; i < value_inputs(node); ++i) {
        if (node.inputs[i].empty() || from_inputs_.contains(node.inputs[i])) continue;
        // What scales or shifts the images themselves is their normalisation.
        const bool trains =
            is_weight_input(node, i) || (follows_parameter && node.is_one_of({"Add", "Mul", "Concat"}));
        follow({node, i, trains});
      }
      if (std::ranges::any_of(node.inputs, is_learned))
        learned_.insert(node.outputs.begin(), node.outputs.end());
    }
  }

 private:
  /// An input of a layer that does not come from the graph's inputs.
  struct Use {
    Node& layer;
    std::size_t input;
    bool trains;
  };

  void follow(const Use& use) {
    copies_.clear();
    bool learns = false;
    std::vector<std::pair<Node*, std::size_t>> waiting = {{&use.layer, use.input}};
    while (!waiting.empty()) {
      const auto [reader, input] = waiting.back();
      waiting.pop_back();
      Name& value = reader->inputs[input];
      Node* const maker = constants_.maker(value);
      if (constants_.contains(value) && reader->type == "BatchNormalization" && input >= 3) {
        constants_.make_statistic(value);
      } else if (constants_.contains(value) && (maker == nullptr || value_inputs(*maker) == 0)) {
        if (is_floating_point(constants_.at(value).dtype())) assign(value, role_of(value, use));
      } else if (maker != nullptr && followed_.insert(maker).second) {
        for (std::size_t i = value_inputs(*maker); i-- > 0;) waiting.emplace_back(maker, i);
      }
      learns = learns || learned_.contains(value);
    }
    if (learns) learned_.insert(use.layer.inputs[use.input]);
  }

  Role role_of(const Name& leaf, const Use& use) const {
    const Node& layer = use.layer;
    if (is_made_up_for_instance_norm(layer, leaf, constants_)) return Role::constant;
    if (const auto stated = stated_.find(leaf); stated != stated_.end()) return stated->second;
    const bool is_stored = graph_.initializers.contains(leaf), has_several = constants_.at(leaf).numel() > 1;
    const bool is_direct = constants_.origin_of(layer.inputs[use.input]) == leaf;
    // Some exporters write all weights as nodes. PyTorch's do so only for what is no parameter.
    const bool may_train = is_stored
                               ? !(is_ours_ && names_show_modules_ && is_made_up_name(leaf))
                               : !graph_.producer.starts_with("pytorch") &&
                                     (!has_weights_ || layer.is_one_of({"Conv", "ConvTranspose", "Gemm"}));
    const bool is_weight =
        has_several || (names_show_modules_ && is_stored && !is_made_up_name(leaf)) ||
        (is_direct && (is_weight_input(layer, use.input) || is_added_bias(layer, use.input, constants_)));
    const bool is_statistic = has_part(leaf, "running_mean") || has_part(leaf, "running_var");
    if (use.trains && may_train && is_weight && !is_statistic) return Role::parameter;
    return is_stored && has_several && is_direct && layer.is_one_of({"Add", "Sub", "Mul", "Div"})
               ? Role::buffer
               : Role::constant;
  }

  /// Exporters store equal tensors once. Those of different layers are equal only while they are as they were
  /// first filled, with one number.
  bool may_be_merged(const Name& leaf) const {
    const Tensor& values = constants_.at(leaf);
    return !is_ours_ && values.numel() > 0 && amin(values).item() == amax(values).item();
  }

  void assign(Name& leaf, Role role) {
    if (const auto known = copies_.find(leaf); known != copies_.end()) {
      leaf = known->second;
      return;
    }
    const auto [first, is_new] = first_roles_.emplace(leaf, role);
    const bool must_part =
        !is_new && (role == Role::parameter || first->second == Role::parameter) && may_be_merged(leaf);
    Name& own = copies_[leaf];
    leaf = own = must_part ? constants_.duplicate(leaf) : leaf;
    if (role != Role::constant) constants_.give_role(leaf, role);
    if (role == Role::parameter) learned_.insert(leaf);
  }

  Graph& graph_;
  Constants& constants_;
  const std::map<Name, Role> stated_;
  const std::unordered_set<Name> from_inputs_;
  const bool has_weights_, is_ours_, names_show_modules_;

  std::unordered_set<Name> learned_;  // values that a parameter has gone into
  std::unordered_set<const Node*> followed_;
  std::unordered_map<Name, Role> first_roles_;
  std::unordered_map<Name, Name> copies_;  // what the present use reads for each initializer
};

}  // namespace

void find_roles(Graph& graph, Constants& constants) { RoleFinder(graph, constants).run(); }

std::size_t value_inputs(const Node& node) {
  if (node.is_one_of({"Shape", "Size", "ConstantOfShape"})) return 0;
  const bool has_options =
      node.type.starts_with("Reduce") || node.is_one_of({"CastLike", "Dropout", "Expand", "Pad", "Reshape",
                                                         "Resize", "Upsample", resize_like_operator});
  return has_options ? std::min<std::size_t>(node.inputs.size(), 1) : node.inputs.size();
}

std::unordered_set<Name> values_from_inputs(const Graph& graph) {
  std::unordered_set<Name> values;
  for (const ValueInfo& input : graph.inputs) values.insert(input.name);
  for (const Node& node : graph.nodes) {
    const auto is_one = [&](const Name& input) { return !input.empty() && values.contains(input); };
    if (std::ranges::any_of(std::span(node.inputs).first(value_inputs(node)), is_one))
      values.insert(node.outputs.begin(), node.outputs.end());
  }
  values.erase("");
  return values;
}

bool has_float_initializers(const Graph& graph) {
  return std::ranges::any_of(graph.initializers,
                             [](const auto& entry) { return is_floating_point(entry.second.dtype()); });
}

bool is_weight_input(const Node& node, std::size_t input) {
  if (node.is_one_of({"Gemm", "MatMul"})) return true;
  if (node.type == "Gather") return input == 0;
  return (input == 1 || input == 2) &&
         node.is_one_of({"BatchNormalization", "Conv", "ConvTranspose", "GroupNormalization",
                         "InstanceNormalization", "LayerNormalization", "PRelu"});
}

bool is_added_bias(const Node& node, std::size_t input, const Constants& constants) {
  return node.type == "Add" && node.inputs.size() == 2 &&
         constants.at(constants.origin_of(node.inputs[input])).dim() > 0 &&
         constants.comes_from(node.inputs[1 - input], {"Conv", "ConvTranspose", "Gemm", "MatMul"});
}

bool is_made_up_for_instance_norm(const Node& node, const Name& constant, const Constants& constants) {
  return node.type == "InstanceNormalization" &&
         (constant.starts_with("val_") || constants.comes_from(node.inputs[0], {"Reshape"}));
}

}  // namespace reelgrad::detail::onnx

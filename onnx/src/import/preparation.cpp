// A file does not say which of its tensors were trained, so that is told from how its nodes use them.

#include "onnx/src/import/preparation.h"

#include <reelgrad/autograd/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "core/src/tensor_impl.h"
#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {
namespace {

/// Of the values that a file makes import compute or copy, beyond those that it holds.
constexpr double most_derived_values = 1 << 28;
constexpr std::size_t most_state_tensors = 20'000;
constexpr int64_t most_dots_in_name = 32;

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

bool is_weighted_layer(const Node& node) {
  return node.is_one_of({"Conv", "ConvTranspose", "Gemm", "MatMul"});
}

class Preparer {
 public:
  explicit Preparer(Graph graph) : graph_(std::move(graph)), names_(graph_) {}

  PreparedGraph result() && {
    sort_and_prune(graph_);
    const auto is_float = [](const auto& entry) { return is_floating_point(entry.second.dtype()); };
    has_float_initializers_ = std::any_of(graph_.initializers.begin(), graph_.initializers.end(), is_float);
    constants_ = graph_.initializers;
    for (const Node& node : graph_.nodes) {
      for (const Name& input : node.inputs) readers_[input] += node.type != "Identity";  // which makes a copy
    }
    for (Node& node : graph_.nodes) {
      producers_[node.outputs[0]] = &node;
      if (!fold(node)) find_state(node);
    }
    check(state_.size() <= most_state_tensors, "it has {} weights, and the limit is {}", state_.size(),
          most_state_tensors);
    std::erase_if(graph_.nodes,
                  [&](const Node& node) { return graph_.initializers.contains(node.outputs[0]); });
    sort_and_prune(graph_);
    drop_pruned_state();
    forget_what_follows_state();
    make_names_fit_modules();
    return {std::move(graph_), std::move(state_), std::move(layers_), std::move(constants_)};
  }

 private:
  void spend(double values) {
    derived_values_ += values;
    check(derived_values_ <= most_derived_values,
          "its constants would grow to {:.0f} values, and the limit is {:.0f}", derived_values_,
          most_derived_values);
  }

  Tensor copy_of(const Tensor& values) {
    spend(static_cast<double>(values.numel()));
    return raw_copy(values);
  }

  /// Computes the node if it reads only constants.
  bool fold(const Node& node) {
    const Operator& op = operator_for(node.type);
    if (op.bound == SizeBound::unknown) return false;
    std::vector<Tensor> inputs;
    for (const Name& input : node.inputs) {
      if (!input.empty() && !constants_.contains(input)) return false;
      inputs.push_back(input.empty() ? Tensor() : constants_.at(input));
    }
    spend(size_bound(op.bound, inputs));
    Call call = {node, graph_.opset, inputs};
    const Name& output = node.outputs[0];
    const Tensor& values = constants_[output] = run_operator(op, call);
    if (node.type == "Identity" && graph_.initializers.contains(node.inputs[0]) &&
        is_floating_point(values.dtype())) {
      // An exporter stores equal weights once, and gives the others their names in this way.
      graph_.initializers[output] = constants_[output] = copy_of(values);
    } else if (node.is_one_of({"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose",
                               "Unsqueeze"})) {
      const Name& origin = origin_of(node.inputs[0]);
      if (is_floating_point(constants_.at(origin).dtype())) origins_[output] = origin;
    }
    return true;
  }

  /// The constant that this one only shows in another shape or dtype.
  const Name& origin_of(const Name& name) const {
    const auto found = origins_.find(name);
    return found != origins_.end() ? found->second : name;
  }

  bool comes_from(const Name& value, bool (*test)(const Node&)) const {
    const auto found = producers_.find(value);
    return found != producers_.end() && test(*found->second);
  }

  static bool is_weight_input(const Node& node, std::size_t i) {
    if (node.is_one_of({"Gemm", "MatMul"})) return true;
    if (node.type == "Gather") return i == 0;
    return (i == 1 || i == 2) &&
           node.is_one_of({"BatchNormalization", "Conv", "ConvTranspose", "GroupNormalization",
                           "InstanceNormalization", "LayerNormalization", "PRelu"});
  }

  bool is_parameter(const Node& node, std::size_t i, const Name& origin, bool follows_parameter) const {
    // Some exporters write all weights as nodes, and some weights are computed from others.
    if (!graph_.initializers.contains(origin) && has_float_initializers_ &&
        !node.is_one_of({"Conv", "ConvTranspose", "Gemm"}))
      return false;
    // Group norm is written as an instance norm, with ones and zeros, between two reshapes. PyTorch makes up
    // the same, under names of its own, for an instance norm that has no weights.
    if (node.type == "InstanceNormalization" &&
        (origin.starts_with("val_") ||
         comes_from(node.inputs[0], [](const Node& n) { return n.type == "Reshape"; })))
      return false;
    if (is_weight_input(node, i)) return true;
    // What scales or shifts the images themselves is their normalisation.
    if (!node.is_one_of({"Add", "Mul", "Concat"}) || !follows_parameter) return false;
    const Tensor& values = constants_.at(origin);
    return values.numel() > 1 ||
           (node.type == "Add" && values.dim() > 0 && i < 2 && node.inputs.size() == 2 &&
            comes_from(node.inputs[1 - i], is_weighted_layer));
  }

  /// Returns whether it is new.
  bool add_state(const Name& name, bool is_parameter) {
    if (!in_state_.insert(name).second) return false;
    if (!graph_.initializers.contains(name)) graph_.initializers[name] = copy_of(constants_.at(name));
    state_.push_back({name, is_parameter});
    return true;
  }

  /// A batch norm writes to its running statistics, so it must not share them with anything.
  void add_statistic(Name& name) {
    if (origin_of(name) != name || readers_[name] > 1) {
      const Tensor values = copy_of(constants_.at(name));
      name = names_.reserve(name);
      graph_.initializers[name] = values;
    }
    add_state(name, false);
  }

  void find_state(Node& node) {
    const bool follows_parameter = std::any_of(node.inputs.begin(), node.inputs.end(),
                                               [&](const Name& input) { return learned_.contains(input); });
    Names layer;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!constants_.contains(node.inputs[i])) continue;
      const Name origin = origin_of(node.inputs[i]);
      const Tensor& values = constants_.at(origin);
      if (!is_floating_point(values.dtype())) continue;
      if (node.type == "BatchNormalization" && i >= 3) {
        add_statistic(node.inputs[i]);
      } else if (is_parameter(node, i, origin, follows_parameter)) {
        if (add_state(origin, true)) layer.push_back(origin);
      } else if (node.is_one_of({"Add", "Sub", "Mul", "Div"}) && values.numel() > 1 &&
                 graph_.initializers.contains(origin)) {
        add_state(origin, false);
      }
    }
    if (follows_parameter || !layer.empty()) learned_.insert(node.outputs.begin(), node.outputs.end());
    if (node.is_one_of({"Reshape", "Transpose"}) && node.inputs[0] == last_layer_output_)
      last_layer_output_ = node.outputs[0];
    if (layer.empty()) return;
    const bool is_bias =
        node.type == "Add" && std::count(node.inputs.begin(), node.inputs.end(), last_layer_output_) > 0;
    if (!is_bias || layers_.empty()) layers_.emplace_back();
    layers_.back().insert(layers_.back().end(), layer.begin(), layer.end());
    last_layer_output_ = node.outputs[0];
  }

  /// A tensor may have been read only by nodes whose result has become a parameter itself.
  void drop_pruned_state() {
    const auto is_gone = [&](const Name& name) { return !graph_.initializers.contains(name); };
    std::erase_if(state_, [&](const StateEntry& entry) { return is_gone(entry.name); });
    for (Names& layer : layers_) std::erase_if(layer, is_gone);
    std::erase_if(layers_, [](const Names& layer) { return layer.empty(); });
  }

  /// Leaves the constants that a run reads, and that no parameter or buffer has gone into.
  void forget_what_follows_state() {
    StateDict kept;
    for (const auto& [name, values] : graph_.initializers) {
      if (!in_state_.contains(name)) kept[name] = values;
    }
    for (const Node& node : graph_.nodes) {
      const auto is_kept = [&](const Name& input) { return input.empty() || kept.contains(input); };
      if (std::all_of(node.inputs.begin(), node.inputs.end(), is_kept))
        kept.insert(constants_.extract(node.outputs[0]));
    }
    constants_ = std::move(kept);
  }

  /// Whether each dot can separate a module from a part of it.
  bool fits_modules(const Name& name) const {
    if (std::count(name.begin(), name.end(), '.') > most_dots_in_name || name.ends_with('.')) return false;
    for (std::size_t dot = name.find('.'); dot != Name::npos; dot = name.find('.', dot + 1)) {
      if (dot == 0 || name[dot - 1] == '.' || in_state_.contains(name.substr(0, dot))) return false;
    }
    return true;
  }

  void make_names_fit_modules() {
    std::unordered_map<Name, Name> renamed;
    for (const StateEntry& entry : state_) {
      if (entry.name.find('.') != Name::npos) names_.reserve(entry.name.substr(0, entry.name.find('.')));
    }
    for (const StateEntry& entry : state_) {
      if (fits_modules(entry.name)) continue;
      Name flat = entry.name;
      std::replace(flat.begin(), flat.end(), '.', '_');
      auto initializer = graph_.initializers.extract(entry.name);
      initializer.key() = renamed[entry.name] = names_.reserve(flat);
      graph_.initializers.insert(std::move(initializer));
    }
    const auto rename = [&](Name& name) {
      if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
    };
    for (StateEntry& entry : state_) rename(entry.name);
    for (ValueInfo& output : graph_.outputs) rename(output.name);
    for (Names& layer : layers_) std::for_each(layer.begin(), layer.end(), rename);
    for (Node& node : graph_.nodes) std::for_each(node.inputs.begin(), node.inputs.end(), rename);
  }

  Graph graph_;
  NameSource names_;
  StateDict constants_;
  std::vector<StateEntry> state_;
  std::vector<Names> layers_;

  std::unordered_map<Name, const Node*> producers_;
  std::unordered_map<Name, Name> origins_;
  std::unordered_map<Name, int64_t> readers_;
  std::unordered_set<Name> in_state_;
  std::unordered_set<Name> learned_;  // values that a parameter has gone into
  Name last_layer_output_;
  bool has_float_initializers_ = false;
  double derived_values_ = 0;
};

}  // namespace

PreparedGraph prepare(Graph graph) {
  const auto guard = no_grad();
  return Preparer(std::move(graph)).result();
}

}  // namespace reelgrad::detail::onnx

#include "onnx/src/import/preparation.h"

#include <reelgrad/autograd/grad_mode.h>

#include <algorithm>

#include "onnx/src/import/lowering.h"
#include "onnx/src/import/roles.h"

namespace reelgrad::detail::onnx {
namespace {

constexpr std::size_t most_state_tensors = 20'000;
constexpr int64_t most_dots_in_name = 32;

/// Finds the parameters and buffers that go into values, each only the first time.
class StateSearch {
 public:
  /// It looks behind the nodes whose first result passes `is_open`.
  StateSearch(const Graph& graph, const std::function<bool(const Name&)>& is_open) : graph_(graph) {
    for (const Node& node : graph.nodes) {
      if (is_open(node.outputs[0])) makers_[node.outputs[0]] = &node;
    }
  }

  Names new_state_in(const Node& node) {
    Names found, waiting;
    const auto add_inputs = [&](const Node& of) {
      waiting.insert(waiting.end(), of.inputs.rend() - static_cast<int64_t>(value_inputs(of)),
                     of.inputs.rend());
    };
    for (add_inputs(node); !waiting.empty();) {
      const Name value = std::move(waiting.back());
      waiting.pop_back();
      if (!seen_.insert(value).second) continue;
      if (graph_.roles.contains(value)) found.push_back(value);
      if (const auto maker = makers_.find(value); maker != makers_.end()) add_inputs(*maker->second);
    }
    return found;
  }

 private:
  const Graph& graph_;
  std::unordered_map<Name, const Node*> makers_;
  std::unordered_set<Name> seen_;
};

std::vector<StateEntry> state_in_order(const Graph& graph, const Constants& constants) {
  StateSearch search(graph, [&](const Name& value) { return constants.contains(value); });
  std::vector<StateEntry> state;
  for (const Node& node : graph.nodes) {
    if (constants.contains(node.outputs[0])) continue;
    for (const Name& name : search.new_state_in(node))
      state.push_back({name, graph.roles.at(name) == Role::parameter});
  }
  return state;
}

std::vector<Names> layers_in_order(const Graph& graph) {
  const std::unordered_set<Name> from_inputs = values_from_inputs(graph);
  StateSearch search(graph, [&](const Name& value) { return !from_inputs.contains(value); });
  std::vector<Names> layers;
  Name last_output;
  for (const Node& node : graph.nodes) {
    if (!from_inputs.contains(node.outputs[0])) continue;
    if (node.is_one_of({"Reshape", "Transpose"}) && node.inputs[0] == last_output)
      last_output = node.outputs[0];
    Names layer = search.new_state_in(node);
    std::erase_if(layer, [&](const Name& name) { return graph.roles.at(name) != Role::parameter; });
    if (layer.empty()) continue;
    const bool is_bias = node.type == "Add" && std::ranges::count(node.inputs, last_output) > 0;
    if (!is_bias || layers.empty()) layers.emplace_back();
    layers.back().insert(layers.back().end(), layer.begin(), layer.end());
    last_output = node.outputs[0];
  }
  return layers;
}

/// Whether each dot can separate a module from a part of it.
bool fits_modules(const Name& name, const Graph& graph) {
  if (std::count(name.begin(), name.end(), '.') > most_dots_in_name || name.ends_with('.')) return false;
  for (std::size_t dot = name.find('.'); dot != Name::npos; dot = name.find('.', dot + 1)) {
    if (dot == 0 || name[dot - 1] == '.' || graph.roles.contains(name.substr(0, dot))) return false;
  }
  return true;
}

void make_names_fit_modules(Graph& graph, std::vector<StateEntry>& state, NameSource& names) {
  std::unordered_map<Name, Name> renamed;
  for (const StateEntry& entry : state) {
    if (entry.name.find('.') != Name::npos) names.reserve(entry.name.substr(0, entry.name.find('.')));
  }
  for (const StateEntry& entry : state) {
    if (fits_modules(entry.name, graph)) continue;
    Name flat = entry.name;
    std::replace(flat.begin(), flat.end(), '.', '_');
    auto initializer = graph.initializers.extract(entry.name);
    initializer.key() = renamed[entry.name] = names.reserve(flat);
    graph.initializers.insert(std::move(initializer));
  }
  const auto rename = [&](Name& name) {
    if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
  };
  graph.roles.clear();
  for (StateEntry& entry : state) {
    rename(entry.name);
    graph.roles[entry.name] = entry.is_parameter ? Role::parameter : Role::buffer;
  }
  for (ValueInfo& output : graph.outputs) rename(output.name);
  for (Node& node : graph.nodes) std::ranges::for_each(node.inputs, rename);
}

}  // namespace

PreparedGraph prepare(Graph graph) {
  const auto guard = no_grad();
  NameSource names(graph);
  sort_and_prune(graph);
  if (graph.role_source == RoleSource::use) {
    restore_biases(graph);
    lower_batch_statistics(graph);
    sort_and_prune(graph);
  }
  Constants constants(graph, names);
  if (graph.role_source == RoleSource::use) find_roles(graph, constants);
  if (graph.role_source == RoleSource::version_0_2) find_roles_as_version_0_2(graph, constants);
  graph.role_source = RoleSource::list;

  std::erase_if(graph.nodes, [&](const Node& node) { return graph.initializers.contains(node.outputs[0]); });
  sort_and_prune(graph);
  std::erase_if(graph.roles, [&](const auto& entry) { return !graph.initializers.contains(entry.first); });
  std::vector<StateEntry> state = state_in_order(graph, constants);
  check(state.size() <= most_state_tensors, "it has {} weights, and the limit is {}", state.size(),
        most_state_tensors);
  make_names_fit_modules(graph, state, names);
  StateDict fixed = std::move(constants).without_state();
  std::vector<Names> layers = layers_in_order(graph);
  return {std::move(graph), std::move(state), std::move(layers), std::move(fixed)};
}

}  // namespace reelgrad::detail::onnx

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "onnx/src/import/preparation.h"

namespace reelgrad::detail::onnx {
namespace {

constexpr std::size_t no_node = SIZE_MAX;

/// The node that makes each value.
std::unordered_map<Name, std::size_t> find_makers(const Graph& graph) {
  std::unordered_map<Name, std::size_t> makers = {{"", no_node}};
  const auto define = [&](const Name& name, std::size_t node) {
    check(makers.emplace(name, node).second,
          "it is damaged: the value \"{:.200}\" is defined twice, or has no name", name);
  };
  for (const ValueInfo& input : graph.inputs) define(input.name, no_node);
  for (const auto& entry : graph.initializers) define(entry.first, no_node);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Names& outputs = graph.nodes[i].outputs;
    check(!outputs.empty() && !outputs[0].empty(), "it is damaged: a node {} has no output",
          graph.nodes[i].type);
    for (const Name& output : outputs) {
      if (!output.empty()) define(output, i);
    }
  }
  return makers;
}

/// As near to the file's order as can be.
std::vector<std::size_t> running_order(const Graph& graph) {
  const auto makers = find_makers(graph);
  check(!graph.outputs.empty(), "it has no outputs");
  for (const ValueInfo& output : graph.outputs) {
    check(!output.name.empty() && makers.contains(output.name),
          "it is damaged: nothing makes its output \"{:.200}\"", output.name);
  }
  std::vector<std::size_t> awaited(graph.nodes.size()), order;
  std::vector<std::vector<std::size_t>> readers(graph.nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const Name& input : graph.nodes[i].inputs) {
      const auto maker = makers.find(input);
      check(maker != makers.end(), "it is damaged: a node {} reads \"{:.200}\", which nothing makes",
            graph.nodes[i].type, input);
      if (maker->second == no_node) continue;
      readers[maker->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.push(i);
  }
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t reader : readers[order.back()]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (std::size_t i = 0; i < awaited.size(); ++i) {
    check(awaited[i] == 0, "its nodes form a cycle, so \"{:.200}\" can never be computed",
          graph.nodes[i].outputs[0]);
  }
  return order;
}

}  // namespace

void sort_and_prune(Graph& graph) {
  const std::vector<std::size_t> order = running_order(graph);
  std::unordered_set<Name> needed;
  for (const ValueInfo& output : graph.outputs) needed.insert(output.name);
  std::vector<Node> kept;
  for (auto i = order.rbegin(); i != order.rend(); ++i) {
    Node& node = graph.nodes[*i];
    const auto is_needed = [&](const Name& output) { return !output.empty() && needed.contains(output); };
    if (std::none_of(node.outputs.begin(), node.outputs.end(), is_needed)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    kept.push_back(std::move(node));
  }
  std::reverse(kept.begin(), kept.end());
  graph.nodes = std::move(kept);
  std::erase_if(graph.initializers, [&](const auto& entry) { return !needed.contains(entry.first); });
}

}  // namespace reelgrad::detail::onnx

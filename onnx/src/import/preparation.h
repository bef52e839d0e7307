#pragma once

// From the graph that a file holds to one that can be run and trained.

#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// An initializer that training changes.
struct StateEntry {
  Name name;
  bool is_parameter;
};

struct PreparedGraph {
  /// Sorted, with nothing that no output needs, and with a list of roles. Preparing it again changes nothing.
  Graph graph;
  /// In the order of first use. The names can be those of a module's parameters and buffers.
  std::vector<StateEntry> state;
  /// The parameters of each layer.
  std::vector<Names> layers;
  /// The values that are the same on every run.
  StateDict constants;
};

/// Puts each node after those that it reads, and drops the nodes and initializers that no output needs.
/// Throws for a cycle, and for a value that is made twice or never.
void sort_and_prune(Graph& graph);

PreparedGraph prepare(Graph graph);

}  // namespace reelgrad::detail::onnx

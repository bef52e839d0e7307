#pragma once

// Nodes that import rewrites as others.

#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// Marks the nodes that lead to an output.
std::vector<bool> needed_nodes(const Graph& graph);

/// Rewrites the `If` that squeezes a dimension whose size is not known ahead. Any other stays.
void lower_squeezing_if(Node& node, const std::vector<Node>& then_branch,
                        const std::vector<Node>& else_branch);

/// Whether `lower_operators` rewrites it.
bool is_lowered(std::string_view type);
/// Spells out ONNX Runtime's fused operators, the pieces of a split, and those that operator sets 7 and 8
/// wrote in another way.
void lower_operators(Graph& graph);

/// PyTorch's default exporter lists a bias that is still zero, but leaves it out.
void restore_biases(Graph& graph);

/// Leaves a batch norm that is given the statistics of its own input with only its first three inputs.
void lower_batch_statistics(Graph& graph);

}  // namespace reelgrad::detail::onnx

#pragma once

// Most files do not say which of their tensors were trained, so that is told from how their nodes use them.

#include <span>

#include "onnx/src/import/constants.h"

namespace reelgrad::detail::onnx {

// Each leaves the parameters and the buffers in `graph.roles`, and nothing else.

/// Follows each layer's weights back to the initializers.
void find_roles(Graph& graph, Constants& constants);
/// For the models and runs that version 0.2 stored, whose state and optimiser fit no other choice.
void find_roles_as_version_0_2(Graph& graph, Constants& constants);

/// How many of the node's first inputs give values to its result, rather than sizes, types or options.
std::size_t value_inputs(const Node& node);
/// Those that change with what the graph is given, not only with its size.
std::unordered_set<Name> values_from_inputs(const Graph& graph);

bool has_float_initializers(const Graph& graph);
bool is_weight_input(const Node& node, std::size_t input);
/// Whether the constant is what an `Add` gives to the result of a convolution or a product.
bool is_added_bias(const Node& node, std::size_t input, const Constants& constants);
/// Group norm is written as an instance norm, with ones and zeros, between two reshapes. PyTorch makes up the
/// same, under names of its own, for an instance norm that has no weights.
bool is_made_up_for_instance_norm(const Node& node, const Name& constant, const Constants& constants);

}  // namespace reelgrad::detail::onnx

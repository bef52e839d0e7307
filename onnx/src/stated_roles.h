#pragma once

#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// Fills in the roles that a file states: all in a graph that reelgrad stored, and most in one from PyTorch's
/// default exporter. `body` is the bytes of the graph, which has its initializers and metadata.
void read_stated_roles(std::string_view body, Graph& graph);

}  // namespace reelgrad::detail::onnx

#pragma once

#include <map>
#include <string>
#include <vector>

#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// Adds nodes and constants to a graph, and names their values.
class GraphBuilder {
 public:
  /// `wanted`, with a number after it if it is taken.
  Name reserve_name(const std::string& wanted) { return names_.reserve(wanted); }

  Name constant(const Tensor& values, const std::string& wanted_name = "constant");
  Name scalar(double value, DType dtype);
  /// A one-dimensional int64 constant.
  Name integers(const Integers& values);

  /// An empty name among the inputs leaves an optional one out.
  Name node(const std::string& type, const Names& inputs, const std::vector<Attribute>& attributes = {});
  void node_with_outputs(const std::string& type, const Names& inputs, const Names& outputs,
                         const std::vector<Attribute>& attributes = {});

  void declare_input(const Name& name, DType dtype, const std::vector<Dimension>& shape);
  void declare_output(const Name& name, DType dtype, const std::vector<Dimension>& shape);

  Graph finish(const std::map<std::string, std::string>& metadata) &&;

 private:
  Graph graph_;
  StateDict unread_;  // constants, which join the graph once a node reads them
  NameSource names_;
};

}  // namespace reelgrad::detail::onnx

#pragma once

#include "autograd/src/tape.h"
#include "autograd/src/trace.h"
#include "core/src/check.h"
#include "onnx/src/export/graph_builder.h"

namespace reelgrad::detail::onnx {

/// A model is traced at several batch sizes. A number that differs between the traces must be a linear
/// function of the batch size, and the file then computes it.
class BatchSizes {
 public:
  BatchSizes(GraphBuilder& graph, Name input, std::vector<int64_t> sizes)
      : graph_(graph), input_(std::move(input)), sizes_(std::move(sizes)) {}

  /// An int64 list that has `values[i]` in trace i, or nothing if they do not follow the batch size.
  std::optional<Name> follow(const std::vector<Shape>& values);

 private:
  GraphBuilder& graph_;
  Name input_;
  std::vector<int64_t> sizes_;  // the first two are neighbours
  Name batch_;                  // made on first use
};

/// One op of the model, as each trace saw it.
struct Step {
  GraphBuilder& graph;
  BatchSizes& batch;
  std::vector<const TracedOp*> traced;
  Names inputs;  // empty names for undefined ones
  /// Runtimes lack most kernels for the narrow integers and bool, so those operands come as int64.
  bool is_widened = false;

  const autograd::Op& op() const { return traced[0]->op; }
  const Name& input(std::size_t i = 0) const;
  const Tensor& operand(std::size_t i = 0) const;
  const Tensor& result() const { return traced[0]->outputs[0]; }

  bool has(std::string_view attribute) const;
  // Attributes that must be the same at any batch size.
  int64_t integer(std::string_view attribute) const;
  double number(std::string_view attribute) const;
  Shape list(std::string_view attribute) const;
  /// An attribute, as an int64 list in the graph, that may follow the batch size.
  Name sizes(std::string_view attribute) const;

  /// Refuses float64 where runtimes have no kernel for it.
  Name node(const std::string& type, const Names& operands,
            const std::vector<Attribute>& attributes = {}) const;
  /// The dtype that the nodes give the result in.
  DType dtype() const {
    return is_widened && !is_floating_point(result().dtype()) ? int64 : result().dtype();
  }
  Name scalar(double value) const { return graph.scalar(value, dtype()); }
  Name cast_to_result(const Name& value) const { return node("Cast", {value}, {{"to", type_code(dtype())}}); }
  /// Values that belong to the op, as a node, which import does not take for weights.
  Name fixed(const Tensor& values) const { return node("Constant", {}, {{"value", values}}); }

  [[noreturn]] void refuse(std::string_view reason) const;
};

/// By the name of the op, for those with one output.
using Translations = std::map<std::string_view, Name (*)(const Step&)>;
const Translations& pointwise_translations();
const Translations& layer_translations();
Names max_pool_nodes(const Step& s);
/// ReLU or leaky ReLU.
Name rectified(const Step& s, const Name& value, double negative_slope);
/// The inputs after the first list the source of each position along the last dimensions.
Name gather_nodes(const Step& s);

/// Adds the nodes of the step, and returns the names of its outputs.
Names translate(const Step& step);

}  // namespace reelgrad::detail::onnx

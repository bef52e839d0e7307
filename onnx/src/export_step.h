#pragma once

#include "autograd/src/tape.h"
#include "autograd/src/trace.h"
#include "core/src/check.h"
#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// A model is traced at several batch sizes. A number that differs between the traces must be a linear
/// function of the batch size, and the file then computes it.
class BatchSizes {
 public:
  BatchSizes(Graph& graph, Name input, std::vector<int64_t> sizes)
      : graph_(graph), input_(std::move(input)), sizes_(std::move(sizes)) {}

  /// An int64 list that has `values[i]` in trace i, or nothing if they do not follow the batch size.
  std::optional<Name> follow(const std::vector<Shape>& values);

 private:
  Graph& graph_;
  Name input_;
  std::vector<int64_t> sizes_;  // the first two are neighbours
  Name batch_;                  // made on first use
};

/// One op of the model, as each trace saw it.
struct Step {
  Graph& graph;
  BatchSizes& batch;
  std::vector<const TracedOp*> traced;
  Names inputs;  // empty names for undefined ones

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

  Name node(const std::string& type, const Names& operands,
            const std::vector<Attribute>& attributes = {}) const {
    return graph.node(type, operands, attributes);
  }
  /// With the dtype of the result.
  Name scalar(double value) const { return graph.scalar(value, result().dtype()); }

  [[noreturn]] void refuse(std::string_view reason) const;
};

/// Adds the nodes of the step, and returns the names of its outputs.
Names translate(const Step& step);

}  // namespace reelgrad::detail::onnx

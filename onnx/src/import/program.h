#pragma once

#include <reelgrad/onnx/import.h>

#include "onnx/src/import/operators.h"
#include "onnx/src/import/preparation.h"

namespace reelgrad::detail::onnx {

/// The steps that compute some values of a graph. Names are resolved to places beforehand, and each value is
/// dropped at its last use.
class Program {
 public:
  Program(const PreparedGraph& prepared, const Names& wanted);

  std::vector<Tensor> run(const OnnxState& state, const std::vector<Tensor>& inputs,
                          BatchChange batch = {}) const;
  /// Whether a batch norm would take the statistics of the batch.
  bool uses_batch_statistics(const OnnxState& state) const;

 private:
  /// A transposition is only noted, so that the next one can undo it.
  struct Value {
    Tensor tensor;
    Dims order = {};

    Tensor permuted() &&;
  };

  struct Source {
    std::size_t place;
    bool is_last_use = false;
  };

  struct Step {
    const Operator* op;
    Node node;  // with empty names for the outputs that nothing reads
    std::vector<Source> sources = {};
    std::vector<std::size_t> targets = {};
    bool is_transposition = false;
    bool has_fixed_sizes_for_batch = false;
    bool owns_statistics = false;
  };

  void choose_steps(const PreparedGraph& prepared, const Names& wanted);
  void assign_places(const PreparedGraph& prepared, const Names& wanted);
  void mark_last_uses();
  bool is_training(const Step& step, const OnnxState& state) const;
  static Value read(std::vector<Value>& values, const Source& source);
  static Dims shared_order(const Step& step, const std::vector<Value>& values);

  int64_t opset_;
  std::vector<Step> steps_;
  // Place 0 is for what is left out. Then come the state, the inputs, and the rest.
  std::vector<Value> initial_values_;
  std::vector<std::size_t> results_;
};

}  // namespace reelgrad::detail::onnx

#pragma once

#include <reelgrad/onnx/import.h>

#include "onnx/src/import/batching.h"
#include "onnx/src/import/preparation.h"

namespace reelgrad::detail::onnx {

/// The steps that compute some values of a graph. Names are resolved to places beforehand, and each value is
/// dropped at its last use.
class Program {
 public:
  Program(const PreparedGraph& prepared, const Names& wanted);

  struct Results {
    std::vector<Tensor> values;
    /// Whether a node ran once for each part of the batch.
    bool needed_parts = false;
  };
  Results run(const OnnxState& state, std::vector<Value> inputs, BatchChange batch) const;

 private:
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
    bool owns_statistics = false;
  };

  void choose_steps(const PreparedGraph& prepared, const Names& wanted);
  void assign_places(const PreparedGraph& prepared, const Names& wanted);
  void mark_last_uses();
  bool is_training(const Step& step, const OnnxState& state) const;
  static Dims shared_order(const Step& step, const std::vector<Value>& operands);
  /// Both turn `operands` into the step's results.
  void run_whole(const Step& step, bool training, int64_t axis, std::vector<Value>& operands) const;
  void run_in_parts(const Step& step, bool training, BatchChange batch, std::vector<Value>& operands) const;

  int64_t opset_;
  bool takes_float32_;
  std::vector<Step> steps_;
  // Place 0 is for what is left out. Then come the state, the inputs, and the rest.
  std::vector<Value> initial_values_;
  std::vector<std::size_t> results_;
};

}  // namespace reelgrad::detail::onnx

#pragma once

#include <reelgrad/onnx/export.h>

#include <functional>
#include <vector>

#include "autograd/src/trace.h"
#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// One call of the model under a trace.
struct Run {
  int64_t batch;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<TracedOp> ops;
};

/// The calls of a model, which all ran the same ops.
struct Runs {
  std::vector<Run> all;
  Names input_names;
  Names output_names;
  /// One whose first size is the batch's.
  std::size_t batched_input = 0;

  template <class Read>
  auto collect(const Read& read) const {
    std::vector<std::invoke_result_t<Read, const Run&>> results;
    results.reserve(all.size());
    for (const Run& run : all) results.push_back(read(run));
    return results;
  }
};

Graph graph_of_runs(const Runs& runs, const OnnxOptions& options);
/// What `export_onnx` would write.
Graph graph_of_model(const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                     const OnnxOptions& options);

}  // namespace reelgrad::detail::onnx

#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "onnx/src/import/program.h"

namespace reelgrad::detail::onnx {

/// A prepared graph, which runs on batches of any size. Threads may share it.
class Network {
 public:
  explicit Network(Graph graph) : prepared_(prepare(std::move(graph))) {}

  const PreparedGraph& prepared() const { return prepared_; }
  /// The graph's outputs if `wanted` is empty.
  Program::Results run(const OnnxState& state, const std::vector<Tensor>& inputs, const Names& wanted) const;

 private:
  std::shared_ptr<const Program> program_for(const Names& wanted) const;
  void check_inputs(const std::vector<Tensor>& inputs) const;

  PreparedGraph prepared_;
  mutable std::mutex mutex_;
  mutable std::map<Names, std::shared_ptr<const Program>> programs_;
};

}  // namespace reelgrad::detail::onnx

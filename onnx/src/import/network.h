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
  std::vector<Tensor> run(const OnnxState& state, const std::vector<Tensor>& inputs,
                          const Names& wanted) const;

 private:
  struct Plan {
    Program program;
    /// Once it has been tried: why the program cannot run on a batch of another size, or empty if it can.
    std::optional<std::string> batch_obstacle = {};
  };

  std::shared_ptr<Plan> plan_for(const Names& wanted) const;
  void check_inputs(const std::vector<Tensor>& inputs) const;

  PreparedGraph prepared_;
  mutable std::mutex mutex_;
  mutable std::map<Names, std::shared_ptr<Plan>> plans_;
};

}  // namespace reelgrad::detail::onnx

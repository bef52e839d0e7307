#pragma once

#include <reelgrad/core/tensor.h>

#include <vector>

namespace reelgrad::autograd {

struct GradOptions {
  /// Weights for the elements of each output. They may be left out for outputs with one element.
  std::vector<Tensor> grad_outputs = {};
  /// Keep what the tape saved, so that another backward pass can follow.
  bool retain_graph = false;
  /// Record the backward pass itself, so that the results can be differentiated. Implies `retain_graph`.
  bool create_graph = false;
  /// Give an undefined gradient, rather than an error, for an input that the outputs do not depend on.
  bool allow_unused = false;
};

/// The gradient of the sum of `outputs` for each of `inputs`. No `grad()` of any tensor changes.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

}  // namespace reelgrad::autograd

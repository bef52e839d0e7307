#pragma once

#include <reelgrad/nn/batch_norm.h>

namespace reelgrad::detail {

/// One use of a batch-norm layer: what its mode and options ask of the op. A fusion may add to that.
class BatchNormCall {
 public:
  /// Checks the shape of the input.
  BatchNormCall(const nn::BatchNorm& layer, const Shape& input_shape);

  /// Runs the op, and then counts the batch.
  Tensor run(const Tensor& input) const;
  /// For a fusion that runs an op of its own, once that has succeeded.
  void count_batch() const;

  BatchNormOptions options;
  Tensor running_mean, running_var;

 private:
  const nn::BatchNorm* layer_;
  bool updates_statistics_;
};

}  // namespace reelgrad::detail

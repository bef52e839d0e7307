#pragma once

#include <reelgrad/core/tensor.h>

#include <functional>
#include <span>

namespace reelgrad {

struct BatchNormOptions {
  /// Normalise with the batch's statistics, and update the running ones.
  bool training = false;
  /// running = (1 - momentum) * running + momentum * batch. MXNet's and ONNX's momentum is 1 minus this.
  double momentum = 0.1;
  double eps = 1e-5;
  /// The running variance takes the batch's as it is, without the factor n / (n - 1).
  bool biased_running_var = false;
  /// Normalise with the running statistics even while training, and leave them as they are.
  bool use_global_stats = false;
  /// Scale by 1 whatever the weight holds, and give the weight no gradient.
  bool fix_gamma = false;
  /// Apply ReLU in the same pass.
  bool relu = false;
  /// For a batch that is spread over processes: replaces each value with its sum over all of them.
  /// It is called in the forward and in the backward pass, in the same order by each process.
  std::function<void(std::span<double> values)> sum_across_processes = {};
};

/// Normalises each channel of input [N, C, ...]. The other tensors are [C], and each may be undefined, though
/// the running statistics come as a pair. Without them, the batch's statistics serve in evaluation too.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, const BatchNormOptions& options = {});

struct BatchNormResult {
  Tensor output;
  Tensor mean;    ///< [C], as used for this batch; has no gradient
  Tensor invstd;  ///< [C], 1 / sqrt(variance + eps); has no gradient
};

BatchNormResult batch_norm_with_stats(const Tensor& input, const Tensor& running_mean,
                                      const Tensor& running_var, const Tensor& weight = {},
                                      const Tensor& bias = {}, const BatchNormOptions& options = {});

}  // namespace reelgrad

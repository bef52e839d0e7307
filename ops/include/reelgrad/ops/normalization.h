#pragma once

#include <reelgrad/core/tensor.h>

// Normalisations that treat each sample by itself. A weight or a bias may be undefined.
namespace reelgrad {

struct InstanceNormOptions {
  /// Normalise with each plane's own statistics, and update the running ones. Otherwise use the running ones.
  bool use_input_stats = true;
  /// running = (1 - momentum) * running + momentum * the mean over the batch of the planes' statistics.
  double momentum = 0.1;
  double eps = 1e-5;
};

struct NormalizeOptions {
  /// The exponent of the norm: above 0, and perhaps infinite.
  double p = 2;
  std::int64_t dim = 1;
  double eps = 1e-12;
};

struct LocalResponseNormOptions {
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
};

/// Gives mean 0 and variance 1 to each of `num_groups` groups of channels in each sample of input [N, C,
/// ...]. The weight and the bias are [C].
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// The same over the last dimensions of `input`, which are `normalized_shape`, as the weight and the bias
/// are.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, double eps = 1e-5);

/// The same for each plane of input [N, C, ...]. The other tensors are [C], and the running statistics come
/// as a pair or not at all.
Tensor instance_norm(const Tensor& input, const Tensor& running_mean = {}, const Tensor& running_var = {},
                     const Tensor& weight = {}, const Tensor& bias = {},
                     const InstanceNormOptions& options = {});

/// input / max(the p-norm of input along `dim`, eps).
Tensor normalize(const Tensor& input, const NormalizeOptions& options = {});

/// input / (k + alpha * the mean square of `size` neighbouring channels)^beta, for input [N, C, ...].
Tensor local_response_norm(const Tensor& input, std::int64_t size,
                           const LocalResponseNormOptions& options = {});

}  // namespace reelgrad

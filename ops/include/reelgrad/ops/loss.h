#pragma once

#include <reelgrad/core/tensor.h>

#include <cstdint>

namespace reelgrad {

/// `batchmean`, which is meant for `kl_div`, divides the sum by the size of the first dimension.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

struct CrossEntropyOptions {
  /// [C], one per class. The mean then divides by the sum of the weights of the labels.
  Tensor weight = {};
  /// A label that adds nothing to the loss and is not counted.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;
};

/// Logits [N, C, ...] with integer labels [N, ...], or [C] with one label. The target may instead be
/// probabilities, with the shape and dtype of the logits.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});

struct NLLLossOptions {
  Tensor weight = {};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
};

/// Like `cross_entropy` with labels, for the output of `log_softmax`.
Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options = {});

struct MSELossOptions {
  Reduction reduction = Reduction::mean;
};

/// The squared difference of two tensors of one shape.
Tensor mse_loss(const Tensor& input, const Tensor& target, const MSELossOptions& options = {});

struct BCEWithLogitsLossOptions {
  /// Scales each element's loss; broadcast to the input.
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
  /// Scales the term of the positive class; broadcast to the input.
  Tensor pos_weight = {};
};

/// Logits against probabilities of the same shape.
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BCEWithLogitsLossOptions& options = {});

struct BCELossOptions {
  /// Scales each element's loss; broadcast to the input.
  Tensor weight = {};
  Reduction reduction = Reduction::mean;
};

struct L1LossOptions {
  Reduction reduction = Reduction::mean;
};

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::mean;
  double beta = 1;
};

struct HuberLossOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;
};

struct KLDivLossOptions {
  /// The divergence itself is `Reduction::batchmean`.
  Reduction reduction = Reduction::mean;
  /// The target holds logarithms, as the input does.
  bool log_target = false;
};

// Each takes two tensors of one shape.

/// Probabilities against probabilities; a value outside [0, 1] is an error. Logarithms stop at -100.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BCELossOptions& options = {});
/// The absolute difference.
Tensor l1_loss(const Tensor& input, const Tensor& target, const L1LossOptions& options = {});
/// Half the squared difference up to `delta`, and a straight line beyond.
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});
/// `huber_loss` with a delta of `beta`, divided by `beta`.
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});
/// target * (log(target) - input), for an input of log-probabilities.
Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivLossOptions& options = {});

}  // namespace reelgrad

#pragma once

#include <reelgrad/core/tensor.h>

#include <cstdint>

namespace reelgrad {

enum class Reduction : std::uint8_t { none, mean, sum };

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

}  // namespace reelgrad

#pragma once

// The backward pass's side of fusion. A rule that writes the gradient of activation(batch_norm(x) + addend)
// can apply the activation's slope, and take the two sums that batch norm needs, while each piece is in
// cache. It may do so only where nobody else adds to the gradients in between, or looks at them.

#include "autograd/src/tape.h"
#include "ops/src/pending/transformed.h"

namespace reelgrad::detail {

/// The rule of an activation that a `Transformed` can hold. Its entry saves one tensor.
struct ActivationRule final : Rule {
  ActivationRule(kernels::Activation function, autograd::GradientRule unfused)
      : activation(function), alone(std::move(unfused)) {}

  /// Whether the output is the tensor saved, or else the input. As in PyTorch only ReLU saves its output, so
  /// `y = relu6(x); y += skip` has a gradient.
  static bool reads_output(kernels::Activation activation);
  autograd::Gradients gradients(const autograd::BackwardContext& context) const override;

  kernels::Activation activation;
  autograd::GradientRule alone;
};

/// The rule of `add`.
struct SumRule final : Rule {
  autograd::Gradients gradients(const autograd::BackwardContext& context) const override;
};

/// What a rule does to the gradient of its first input beyond computing it.
class GradientShortcut {
 public:
  /// For the running rule, whose input is contiguous float32.
  explicit GradientShortcut(const autograd::BackwardContext& context);
  /// For an activation's own rule, which starts at its slope.
  GradientShortcut(const autograd::BackwardContext& context, const ActivationRule& rule);

  /// The operands of `kernels::transform_gradient`. With an undefined source, there is nothing to do.
  const Transformed& slope() const { return slope_; }
  std::vector<kernels::ChannelSums>* sums() { return norm_edge_ != nullptr ? &sums_ : nullptr; }

  /// Sends on the gradient that went through that kernel. Returns what the rule is to return for its input.
  Tensor deliver(Tensor gradient);

 private:
  void pass_activation(const TapeEntry& entry, const ActivationRule& rule);
  void find_batch_norm();
  bool take_sums_for(const Edge& edge);

  const autograd::BackwardContext& context_;
  const Edge* edge_;                 // where the gradient goes
  const Edge* norm_edge_ = nullptr;  // where the sums go
  Transformed slope_;
  std::vector<kernels::ChannelSums> sums_;
};

/// For the rule of a max pooling that chose among the sources of its input: `winning` is the result, and
/// `winners` are its positions. Does the work of the activation and of batch norm's sums on the winners
/// alone, and calls `scatter` if batch norm cannot take over from there. False if it has done nothing.
bool take_shortcut_through_winners(const autograd::BackwardContext& context, const Transformed& winning,
                                   const Tensor& winners,
                                   const std::function<Tensor(const Tensor&)>& scatter);

}  // namespace reelgrad::detail

#pragma once

// The backward pass's side of fusion. The kernel that writes the gradient of a tensor can do the work of the
// rules that follow, while each piece is in cache. One matcher decides how much, from the tape:
//
// 1. It adds what later ops have left for the same gradient.
// 2. It applies the slope of the activation that made the tensor, if nobody else adds to that gradient, hooks
//    it or asks for it. The result then goes straight to the activation's input.
// 3. It takes the sums that the next rule needs, behind at most one add, if no other gradient goes there.
//
// All that it reads comes from the entries' saved tensors as they are now. The sums stay with the blocks that
// they were taken of, so a gradient that anyone changes or replaces arrives without them.

#include "autograd/src/tape.h"
#include "ops/src/fusion/values.h"

namespace reelgrad::detail {

/// How an input of an op lay, and so how its own rule will want the gradient.
struct Placement {
  explicit Placement(const Tensor& input, ChannelAxis channel_axis = ChannelAxis::second)
      : axis(channel_axis), in_lanes(is_in_lanes(input, axis)) {}

  ChannelAxis axis;
  bool in_lanes;
};

/// The rule of an activation that was left pending. Its entry saves one tensor.
struct ActivationRule final : Rule {
  ActivationRule(kernels::Activation function, ChannelAxis channel_axis, autograd::GradientRule unfused)
      : activation(function), axis(channel_axis), alone(std::move(unfused)) {}

  /// Whether the output is the tensor saved, or else the input. As in PyTorch only ReLU saves its output, so
  /// `y = relu6(x); y += skip` has a gradient.
  static bool reads_output(kernels::Activation activation) {
    return activation == kernels::Activation::relu();
  }
  autograd::Gradients gradients(const autograd::BackwardContext& context) const override;

  kernels::Activation activation;
  ChannelAxis axis;
  autograd::GradientRule alone;
};

/// The rule of `add`.
struct SumRule final : Rule {
  autograd::Gradients gradients(const autograd::BackwardContext& context) const override;
};

/// A rule that needs each channel's sum of its incoming gradient.
struct SummingRule : Rule {
  /// They are null unless the kernel that wrote `gradient` took them for this rule, against those values.
  const std::vector<kernels::ChannelSums>* sums_with(const Values& gradient,
                                                     const Values& against = {}) const;

  bool wants_sums = false;
  /// With these, it needs the sums of the products with its first saved tensor, less their centres, too.
  std::shared_ptr<const kernels::ChannelMaps> maps;
};

/// Whether the running rule may use the kernels, which the tape does not see.
inline bool runs_fused() { return !is_grad_enabled() && is_fusing(); }

/// The running rule's incoming gradient, which the pass then no longer holds.
Tensor take_incoming(const autograd::BackwardContext& context);

/// What later ops have left for the gradient of an input that needs one. It may be undefined.
inline const Tensor& gradient_so_far(const autograd::BackwardContext& context, std::size_t input) {
  const BackwardStep& step = BackwardStep::of(context);
  return step.slot_for(step.entry.inputs[input])->sum;
}

/// Where the gradient of one input of the running rule goes, and what happens to it on the way.
class GradientPlan {
 public:
  GradientPlan(const autograd::BackwardContext& context, std::size_t input, Placement placement);
  /// For an activation's own rule, which starts at its slope. It may write over `spare`.
  GradientPlan(const autograd::BackwardContext& context, const ActivationRule& rule,
               std::shared_ptr<Blocks> spare);
  GradientPlan(const GradientPlan&) = delete;
  GradientPlan& operator=(const GradientPlan&) = delete;

  const kernels::Output& output() const { return output_; }
  /// After the kernel. Returns what the rule is to return for its input.
  Tensor deliver();

 private:
  void pass_activation(const TapeEntry& entry, const ActivationRule& rule);
  void find_summing_rule();
  bool take_sums_for(const Edge& edge);
  void finish(const Shape& shape, bool in_lanes, std::shared_ptr<Blocks> spare);

  const autograd::BackwardContext& context_;
  ChannelAxis axis_;
  const Edge *own_edge_, *edge_;  // where the gradient goes
  Values earlier_, slope_, against_;
  std::shared_ptr<const Rule> summing_rule_;
  std::optional<Destination> destination_;
  kernels::Output output_;
};

/// What the running rule is to return for an input whose gradient is a view, such as a slice or a broadcast.
/// A plan writes it if that saves a later rule a pass.
Tensor hand_on(const autograd::BackwardContext& context, std::size_t input, Placement placement,
               const Tensor& gradient);

}  // namespace reelgrad::detail

#pragma once

// The loss functions as modules. Their weights are buffers, so they follow `to` and are saved.

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/loss.h>

namespace reelgrad::nn {

/// What the losses share: two inputs, the second of which is the target.
class LossModule : public Module {
 public:
  Tensor operator()(const Tensor& input, const Tensor& target) const;
  std::vector<Tensor> forward_many(const std::vector<Tensor>& inputs) const final;

 protected:
  /// Under a handle of the module's own, so that `to` leaves the caller's tensor as it is.
  void register_if_given(const char* name, Tensor& buffer);

 private:
  virtual Tensor loss(const Tensor& input, const Tensor& target) const = 0;
};

template <class Options, Tensor (&function)(const Tensor&, const Tensor&, const Options&)>
class LossOf : public LossModule {
 public:
  explicit LossOf(Options options = {}) : options_(std::move(options)) {
    if constexpr (requires { options_.weight; }) register_if_given("weight", options_.weight);
    if constexpr (requires { options_.pos_weight; }) register_if_given("pos_weight", options_.pos_weight);
  }

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const final {
    return function(input, target, options_);
  }

  Options options_;
};

struct CrossEntropyLoss final : LossOf<CrossEntropyOptions, cross_entropy> {
  using LossOf::LossOf;
};

struct NLLLoss final : LossOf<NLLLossOptions, nll_loss> {
  using LossOf::LossOf;
};

struct MSELoss final : LossOf<MSELossOptions, mse_loss> {
  using LossOf::LossOf;
};

struct L1Loss final : LossOf<L1LossOptions, l1_loss> {
  using LossOf::LossOf;
};

struct SmoothL1Loss final : LossOf<SmoothL1LossOptions, smooth_l1_loss> {
  using LossOf::LossOf;
};

struct HuberLoss final : LossOf<HuberLossOptions, huber_loss> {
  using LossOf::LossOf;
};

struct KLDivLoss final : LossOf<KLDivLossOptions, kl_div> {
  using LossOf::LossOf;
};

struct BCELoss final : LossOf<BCELossOptions, binary_cross_entropy> {
  using LossOf::LossOf;
};

struct BCEWithLogitsLoss final : LossOf<BCEWithLogitsLossOptions, binary_cross_entropy_with_logits> {
  using LossOf::LossOf;
};

}  // namespace reelgrad::nn

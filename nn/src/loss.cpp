#include <reelgrad/nn/loss.h>

#include "core/src/check.h"

namespace reelgrad::nn {
namespace {

/// Under a handle of the module's own, so that `to` leaves the caller's tensor as it is.
void register_if_given(Module& module, const char* name, Tensor& buffer) {
  if (buffer.defined())
    buffer = module.register_buffer(name, buffer.requires_grad() ? buffer : buffer.detach());
}

}  // namespace

Tensor LossModule::operator()(const Tensor& input, const Tensor& target) const {
  const std::vector<Tensor> outputs = call_many({input, target});
  if (outputs.size() != 1)
    detail::fail("a hook has left {} outputs of {}, which has one", outputs.size(), name());
  return outputs[0];
}

std::vector<Tensor> LossModule::forward_many(const std::vector<Tensor>& inputs) const {
  if (inputs.size() != 2)
    detail::fail("{} takes an input and a target, but got {} tensors", name(), inputs.size());
  return {loss(inputs[0], inputs[1])};
}

CrossEntropyLoss::CrossEntropyLoss(CrossEntropyOptions options) : options_(std::move(options)) {
  register_if_given(*this, "weight", options_.weight);
}

Tensor CrossEntropyLoss::loss(const Tensor& input, const Tensor& target) const {
  return cross_entropy(input, target, options_);
}

NLLLoss::NLLLoss(NLLLossOptions options) : options_(std::move(options)) {
  register_if_given(*this, "weight", options_.weight);
}

Tensor NLLLoss::loss(const Tensor& input, const Tensor& target) const {
  return nll_loss(input, target, options_);
}

Tensor MSELoss::loss(const Tensor& input, const Tensor& target) const {
  return mse_loss(input, target, options_);
}

Tensor L1Loss::loss(const Tensor& input, const Tensor& target) const {
  return l1_loss(input, target, options_);
}

Tensor SmoothL1Loss::loss(const Tensor& input, const Tensor& target) const {
  return smooth_l1_loss(input, target, options_);
}

Tensor HuberLoss::loss(const Tensor& input, const Tensor& target) const {
  return huber_loss(input, target, options_);
}

Tensor KLDivLoss::loss(const Tensor& input, const Tensor& target) const {
  return kl_div(input, target, options_);
}

BCELoss::BCELoss(BCELossOptions options) : options_(std::move(options)) {
  register_if_given(*this, "weight", options_.weight);
}

Tensor BCELoss::loss(const Tensor& input, const Tensor& target) const {
  return binary_cross_entropy(input, target, options_);
}

BCEWithLogitsLoss::BCEWithLogitsLoss(BCEWithLogitsLossOptions options) : options_(std::move(options)) {
  register_if_given(*this, "weight", options_.weight);
  register_if_given(*this, "pos_weight", options_.pos_weight);
}

Tensor BCEWithLogitsLoss::loss(const Tensor& input, const Tensor& target) const {
  return binary_cross_entropy_with_logits(input, target, options_);
}

}  // namespace reelgrad::nn

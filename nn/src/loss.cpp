#include <reelgrad/nn/loss.h>

namespace reelgrad::nn {
namespace {

/// Under a handle of the module's own, so that `to` leaves the caller's tensor as it is.
void register_if_given(Module& module, const char* name, Tensor& buffer) {
  if (buffer.defined())
    buffer = module.register_buffer(name, buffer.requires_grad() ? buffer : buffer.detach());
}

}  // namespace

CrossEntropyLoss::CrossEntropyLoss(CrossEntropyOptions options) : options_(std::move(options)) {
  register_if_given(*this, "weight", options_.weight);
}

Tensor CrossEntropyLoss::operator()(const Tensor& input, const Tensor& target) const {
  return cross_entropy(input, target, options_);
}

NLLLoss::NLLLoss(NLLLossOptions options) : options_(std::move(options)) {
  register_if_given(*this, "weight", options_.weight);
}

Tensor NLLLoss::operator()(const Tensor& input, const Tensor& target) const {
  return nll_loss(input, target, options_);
}

MSELoss::MSELoss(MSELossOptions options) : options_(options) {}

Tensor MSELoss::operator()(const Tensor& input, const Tensor& target) const {
  return mse_loss(input, target, options_);
}

BCEWithLogitsLoss::BCEWithLogitsLoss(BCEWithLogitsLossOptions options) : options_(std::move(options)) {
  register_if_given(*this, "weight", options_.weight);
  register_if_given(*this, "pos_weight", options_.pos_weight);
}

Tensor BCEWithLogitsLoss::operator()(const Tensor& input, const Tensor& target) const {
  return binary_cross_entropy_with_logits(input, target, options_);
}

}  // namespace reelgrad::nn

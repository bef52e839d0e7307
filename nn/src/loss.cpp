#include <reelgrad/nn/loss.h>

#include "core/src/check.h"

namespace reelgrad::nn {

void LossModule::register_if_given(const char* name, Tensor& buffer) {
  if (buffer.defined()) buffer = register_buffer(name, buffer.requires_grad() ? buffer : buffer.detach());
}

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

}  // namespace reelgrad::nn

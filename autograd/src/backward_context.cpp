#include "autograd/src/tape.h"
#include "core/src/check.h"

namespace reelgrad {
namespace autograd {

const Tensor& BackwardContext::grad(std::size_t output) const {
  const detail::TapeEntry& entry = step_->entry;
  detail::check(output < entry.output_kinds.size(), "{}: the rule asks for the gradient of output {} of {}",
                entry.name, output, entry.output_kinds.size());
  Tensor& gradient = step_->output_gradients[output];
  if (!gradient.defined())
    gradient = zeros(entry.output_kinds[output].shape, {.dtype = entry.output_kinds[output].dtype});
  return gradient;
}

Tensor BackwardContext::saved(std::size_t index) const {
  detail::TapeEntry& entry = step_->entry;
  detail::check(index < entry.saved.size(), "{}: the rule asks for saved tensor {} of {}", entry.name, index,
                entry.saved.size());
  const detail::SavedTensor& saved = entry.saved[index];
  if (!saved.values.defined()) return {};
  detail::check<AutogradError>(
      detail::impl(saved.values).storage->version == saved.version,
      "backward: a tensor {} that {} saved for its gradient has since been changed in place",
      saved.values.shape(), entry.name);
  if (!is_grad_enabled()) return saved.values;
  if (saved.is_own_output)
    return detail::as_output(saved.values, entry.shared_from_this(), saved.edge.output_index);
  if (saved.edge.entry) return detail::as_output(saved.values, saved.edge.entry, saved.edge.output_index);
  auto leaf = saved.edge.leaf.lock();
  return leaf ? detail::TensorAccess::wrap(std::move(leaf)) : saved.values;
}

bool BackwardContext::needs_grad(std::size_t input) const {
  detail::check(input < step_->input_sums.size(), "{}: the rule asks about input {} of {}", step_->entry.name,
                input, step_->input_sums.size());
  return step_->input_sums[input] != nullptr;
}

}  // namespace autograd

Tensor detail::take_gradient_sum(const autograd::BackwardContext& context, std::size_t input) {
  Tensor* sum = BackwardStep::of(context).input_sums[input];
  const bool usable = sum != nullptr && sum->defined() && !is_grad_enabled() && is_disposable(*sum);
  return usable ? std::exchange(*sum, {}) : Tensor();
}

}  // namespace reelgrad

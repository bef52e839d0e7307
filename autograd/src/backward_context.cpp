#include "autograd/src/hooks.h"
#include "core/src/check.h"

namespace reelgrad {
namespace autograd {

const Tensor& BackwardContext::grad(std::size_t output) const {
  const detail::TapeEntry& entry = step_->entry;
  detail::check(output < entry.outputs.size(), "{}: the rule asks for the gradient of output {} of {}",
                entry.name, output, entry.outputs.size());
  Tensor& gradient = step_->output_gradients[output];
  if (!gradient.defined())
    gradient = zeros(entry.outputs[output].kind.shape, {.dtype = entry.outputs[output].kind.dtype});
  return gradient;
}

bool BackwardContext::has_grad(std::size_t output) const {
  return output < step_->entry.outputs.size() && step_->output_gradients[output].defined();
}

Tensor BackwardContext::saved(std::size_t index) const {
  detail::TapeEntry& entry = step_->entry;
  const Tensor& values = entry.saved_values(index);
  if (!values.defined() || !is_grad_enabled()) return values;
  const detail::SavedTensor& saved = entry.saved[index];
  if (saved.is_own_output)
    return detail::as_output(saved.values, entry.shared_from_this(), saved.edge.output_index);
  if (saved.edge.entry) return detail::as_output(saved.values, saved.edge.entry, saved.edge.output_index);
  if (auto leaf = saved.edge.leaf.lock()) return detail::TensorAccess::wrap(std::move(leaf));
  if (!saved.edge.leaf_hooks || saved.edge.leaf_hooks->empty()) return values;
  Tensor stand_in = detail::without_history(values).requires_grad_();
  detail::impl(stand_in).leaf_hooks = saved.edge.leaf_hooks;
  return stand_in;
}

bool BackwardContext::needs_grad(std::size_t input) const {
  const detail::TapeEntry& entry = step_->entry;
  detail::check(input < entry.inputs.size(), "{}: the rule asks about input {} of {}", entry.name, input,
                entry.inputs.size());
  return step_->slot_for(entry.inputs[input]) != nullptr;
}

}  // namespace autograd

namespace detail {

Tensor take_gradient(const autograd::BackwardContext& context, std::size_t input) {
  const BackwardStep& step = BackwardStep::of(context);
  return std::exchange(step.slot_for(step.entry.inputs[input])->sum, {});
}

Tensor take_gradient_sum(const autograd::BackwardContext& context, std::size_t input) {
  const BackwardStep& step = BackwardStep::of(context);
  GradientSlot* slot = step.slot_for(step.entry.inputs[input]);
  const bool usable =
      slot != nullptr && slot->sum.defined() && !is_grad_enabled() && is_disposable(slot->sum);
  return usable ? std::exchange(slot->sum, {}) : Tensor();
}

const TapeEntry* private_producer(const autograd::BackwardContext& context, const Edge& edge) {
  if (!edge.entry || is_grad_enabled() || BackwardStep::of(context).checks_anomalies) return nullptr;
  const GradientSlot* slot = BackwardStep::of(context).slot_for(edge);
  const auto& hooks = edge.entry->outputs[edge.output_index].hooks;
  const bool is_private = slot != nullptr && slot->uses_left == 1 && !slot->sum.defined() && !slot->wanted &&
                          (!hooks || hooks->empty());
  return is_private ? edge.entry.get() : nullptr;
}

void send_gradient(const autograd::BackwardContext& context, const Edge& edge, Tensor gradient) {
  if (GradientSlot* slot = BackwardStep::of(context).slot_for(edge))
    add_gradient(slot->sum, std::move(gradient));
}

}  // namespace detail
}  // namespace reelgrad

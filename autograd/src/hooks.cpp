#include "autograd/src/hooks.h"

#include <reelgrad/autograd/hooks.h>

#include <mutex>
#include <unordered_map>

#include "core/src/check.h"

namespace reelgrad {
namespace detail {
namespace {

void check_has_gradient(std::string_view caller, const Tensor& tensor) {
  check<AutogradError>(tensor.requires_grad(), "{}: tensor {} requires no gradient", caller, tensor.shape());
}

}  // namespace

const std::shared_ptr<GradientHooks>& hooks_of(TensorImpl& self) {
  static std::mutex mutex;  // threads may record ops on one weight
  const std::lock_guard lock(mutex);
  auto& hooks = self.producer ? self.producer->outputs[self.output_index].hooks : self.leaf_hooks;
  if (!hooks) hooks = std::make_shared<GradientHooks>();
  return hooks;
}

Tensor GradientHooks::run(Tensor gradient) const {
  const auto present = functions;  // a hook may remove itself or add another
  for (const auto& [number, function] : present) {
    Tensor replacement = function(gradient);
    if (!replacement.defined()) continue;
    check<AutogradError>(replacement.shape() == gradient.shape() && replacement.dtype() == gradient.dtype(),
                         "backward: a hook returned a {} {} tensor for a {} {} gradient", replacement.dtype(),
                         replacement.shape(), gradient.dtype(), gradient.shape());
    gradient = std::move(replacement);
  }
  return gradient;
}

void set_history(const Tensor& tensor, const Edge& edge) {
  TensorImpl& self = impl(tensor);
  if (self.retains_grad) hooks_of(self)->retainer.reset();
  self.producer = edge.entry;
  self.output_index = edge.output_index;
  self.requires_grad = edge.entry != nullptr;
  self.retains_grad &= self.requires_grad;
  if (self.retains_grad) hooks_of(self)->retainer = TensorAccess::handle(tensor);
}

}  // namespace detail

HookHandle autograd::add_hook(const Tensor& tensor, TensorHook hook) {
  detail::check_has_gradient("register_hook", tensor);
  const auto& hooks = detail::hooks_of(detail::impl(tensor));
  const std::uint64_t number = hooks->registered++;
  hooks->functions[number] = std::move(hook);
  return HookHandle([number, list = std::weak_ptr(hooks)] {
    if (const auto alive = list.lock()) alive->functions.erase(number);
  });
}

autograd::Callbacks autograd::callbacks_owned_by(const Tensor& tensor) {
  Callbacks found;
  // A thing is owned once every reference to it has been met in something that is.
  std::unordered_map<const void*, long> references;
  const auto is_last_reference = [&](const auto& pointer) {
    return pointer && ++references[pointer.get()] == pointer.use_count();
  };
  const auto meet_hooks = [&](const std::shared_ptr<detail::GradientHooks>& hooks) {
    if (!hooks || hooks->functions.empty() || !is_last_reference(hooks)) return;
    for (const auto& [number, function] : hooks->functions) found.hooks.push_back(&function);
  };
  std::vector<const detail::TapeEntry*> owned;
  const auto meet = [&](const std::shared_ptr<detail::TapeEntry>& entry,
                        const std::shared_ptr<detail::GradientHooks>& leaf_hooks) {
    if (is_last_reference(entry)) owned.push_back(entry.get());
    meet_hooks(leaf_hooks);
  };
  for (const auto* self = &detail::TensorAccess::handle(tensor); self->use_count() == 1;
       self = &(*self)->base)
    meet((*self)->producer, (*self)->leaf_hooks);
  while (!owned.empty()) {
    const detail::TapeEntry& entry = *owned.back();
    owned.pop_back();
    const auto* rule = dynamic_cast<const detail::FunctionRule*>(entry.rule.get());
    if (rule != nullptr && is_last_reference(entry.rule)) found.rules.push_back(&rule->function);
    for (const detail::EntryOutput& output : entry.outputs) meet_hooks(output.hooks);
    for (const detail::Edge& edge : entry.inputs) meet(edge.entry, edge.leaf_hooks);
    for (const detail::SavedTensor& saved : entry.saved) meet(saved.edge.entry, saved.edge.leaf_hooks);
  }
  return found;
}

HookHandle Tensor::add_hook(std::function<Tensor(const Tensor&)> hook) const {
  return autograd::add_hook(*this, std::move(hook));
}

void Tensor::retain_grad() const {
  detail::check_has_gradient("retain_grad", *this);
  if (is_leaf()) return;
  impl_->retains_grad = true;
  detail::hooks_of(*impl_)->retainer = impl_;
}

bool Tensor::retains_grad() const { return detail::impl(*this).retains_grad; }

Tensor Tensor::detach_() const {
  detail::impl(*this).base = nullptr;
  detail::set_history(*this, {});
  return *this;
}

}  // namespace reelgrad

#include "autograd/src/hooks.h"

#include "core/src/check.h"

namespace reelgrad {
namespace detail {
namespace {

/// Those of the tensor's present values.
const std::shared_ptr<GradientHooks>& hooks_of(TensorImpl& self) {
  auto& hooks = self.producer ? self.producer->outputs[self.output_index].hooks : self.leaf_hooks;
  if (!hooks) hooks = std::make_shared<GradientHooks>();
  return hooks;
}

void check_has_gradient(std::string_view caller, const Tensor& tensor) {
  check<AutogradError>(tensor.requires_grad(), "{}: tensor {} requires no gradient", caller, tensor.shape());
}

}  // namespace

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

HookHandle Tensor::add_hook(std::function<Tensor(const Tensor&)> hook) const {
  detail::check_has_gradient("register_hook", *this);
  const auto& hooks = detail::hooks_of(*impl_);
  const std::uint64_t number = hooks->registered++;
  hooks->functions[number] = std::move(hook);
  return HookHandle([number, list = std::weak_ptr(hooks)] {
    if (const auto alive = list.lock()) alive->functions.erase(number);
  });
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

// A module's lists of hooks, and calling it with them.

#include <reelgrad/nn/module.h>

#include <map>
#include <mutex>

#include "core/src/check.h"

namespace reelgrad::detail {

struct ModuleHooks : std::enable_shared_from_this<ModuleHooks> {
  using Tensors = std::vector<Tensor>;
  template <class Hook>
  using List = std::map<std::uint64_t, Hook>;

  template <class Hook>
  HookHandle add(List<Hook> ModuleHooks::*list, Hook hook) {
    check(hook != nullptr, "a module's hook is an empty function");
    const std::lock_guard lock(mutex);
    const std::uint64_t number = added++;
    // Shared, so that every copy changes the same captured values.
    (this->*list)[number] = [shared = std::make_shared<Hook>(std::move(hook))](auto&... tensors) {
      (*shared)(tensors...);
    };
    return HookHandle([weak = weak_from_this(), list, number] {
      const std::shared_ptr<ModuleHooks> owner = weak.lock();
      if (!owner) return;
      const std::lock_guard removing(owner->mutex);
      ((*owner).*list).erase(number);
    });
  }

  /// A copy, so that a hook may add and remove hooks.
  template <class Hook>
  std::vector<Hook> present(const List<Hook>& list) {
    const std::lock_guard lock(mutex);
    std::vector<Hook> hooks;
    hooks.reserve(list.size());
    for (const auto& entry : list) hooks.push_back(entry.second);
    return hooks;
  }

  Tensors call(const std::function<Tensors(const Tensors&)>& forward, Tensors inputs) {
    auto before = present(before_backward);
    auto after = present(after_backward);
    for (const auto& hook : present(before_forward)) hook(inputs);
    const auto hooked_forward = [&](const Tensors& given) {
      Tensors outputs = forward(given);
      for (const auto& hook : present(after_forward)) hook(given, outputs);
      return outputs;
    };
    return nn::call_with_backward_hooks(hooked_forward, std::move(inputs), std::move(before),
                                        std::move(after));
  }

  std::mutex mutex;
  std::uint64_t added = 0;
  List<nn::ForwardPreHook> before_forward;
  List<nn::ForwardHook> after_forward;
  List<nn::BackwardPreHook> before_backward;
  List<nn::BackwardHook> after_backward;
};

}  // namespace reelgrad::detail

namespace reelgrad::nn {

std::vector<Tensor> Module::forward_many(const std::vector<Tensor>& inputs) const {
  if (inputs.size() != 1) detail::fail("{} takes one input, but got {}", name(), inputs.size());
  return {forward(inputs[0])};
}

std::vector<Tensor> Module::call_many(const std::vector<Tensor>& inputs) const {
  check_not_moved();
  if (!hooks_) return forward_many(inputs);
  return hooks_->call([&](const std::vector<Tensor>& given) { return forward_many(given); }, inputs);
}

Tensor Module::operator()(const Tensor& input) const {
  check_not_moved();
  if (!hooks_) return forward(input);
  const std::vector<Tensor> outputs =
      hooks_->call([&](const std::vector<Tensor>& given) { return Module::forward_many(given); }, {input});
  if (outputs.size() != 1)
    detail::fail("a hook has left {} outputs of {}, which has one", outputs.size(), name());
  return outputs[0];
}

detail::ModuleHooks& Module::hooks() {
  check_not_moved();
  if (!hooks_) hooks_ = std::make_shared<detail::ModuleHooks>();
  return *hooks_;
}

HookHandle Module::register_forward_pre_hook(ForwardPreHook hook) {
  return hooks().add(&detail::ModuleHooks::before_forward, std::move(hook));
}

HookHandle Module::register_forward_hook(ForwardHook hook) {
  return hooks().add(&detail::ModuleHooks::after_forward, std::move(hook));
}

HookHandle Module::register_full_backward_pre_hook(BackwardPreHook hook) {
  return hooks().add(&detail::ModuleHooks::before_backward, std::move(hook));
}

HookHandle Module::register_full_backward_hook(BackwardHook hook) {
  return hooks().add(&detail::ModuleHooks::after_backward, std::move(hook));
}

}  // namespace reelgrad::nn

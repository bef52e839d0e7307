// Calling a module with its hooks. Backward hooks are two entries on the tape that change nothing: one on the
// module's inputs and one on its outputs.

#include <reelgrad/autograd/function.h>
#include <reelgrad/nn/module.h>

#include <map>
#include <mutex>

#include "core/src/check.h"

namespace reelgrad::detail {

using TensorList = std::vector<Tensor>;

struct ModuleHooks {
  template <class Hook>
  using List = std::map<std::uint64_t, std::shared_ptr<const Hook>>;

  template <class Hook>
  static HookHandle add(std::shared_ptr<ModuleHooks>& hooks, List<Hook> ModuleHooks::*list, Hook hook) {
    check(hook != nullptr, "a module's hook is an empty function");
    if (!hooks) hooks = std::make_shared<ModuleHooks>();
    const std::lock_guard lock(hooks->mutex);
    const std::uint64_t number = hooks->added++;
    ((*hooks).*list)[number] = std::make_shared<const Hook>(std::move(hook));
    return HookHandle([weak = std::weak_ptr(hooks), list, number] {
      const std::shared_ptr<ModuleHooks> owner = weak.lock();
      if (!owner) return;
      const std::lock_guard removing(owner->mutex);
      ((*owner).*list).erase(number);
    });
  }

  /// A copy, so that a hook may add and remove hooks.
  template <class Hook>
  List<Hook> present(const List<Hook>& list) {
    const std::lock_guard lock(mutex);
    return list;
  }

  std::mutex mutex;
  std::uint64_t added = 0;
  List<nn::ForwardPreHook> before_forward;
  List<nn::ForwardHook> after_forward;
  List<nn::BackwardPreHook> before_backward;
  List<nn::BackwardHook> after_backward;
};

namespace {

/// Makes backward passes show `watch` the gradients of `tensors`. False if none of them has any.
bool watch_gradients(TensorList& tensors, std::function<void(TensorList& gradients)> watch) {
  std::vector<std::size_t> positions;
  TensorList watched;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined() || !autograd::is_recorded(tensors[i])) continue;
    positions.push_back(i);
    watched.push_back(tensors[i]);
  }
  if (watched.empty()) return false;
  const auto rule = [positions, count = tensors.size(),
                     watch = std::move(watch)](const autograd::BackwardContext& context) {
    TensorList all(count);
    for (std::size_t i = 0; i < positions.size(); ++i) all[positions[i]] = context.grad(i);
    watch(all);
    check(all.size() == count, "a backward hook has left {} gradients where it got {}", all.size(), count);
    autograd::Gradients gradients(positions.size());
    for (std::size_t i = 0; i < positions.size(); ++i) gradients[i] = all[positions[i]];
    return gradients;
  };
  // Copies, so that later in-place changes neither pass the entry by nor are refused.
  TensorList copies;
  copies.reserve(watched.size());
  for (const Tensor& tensor : watched) copies.push_back(tensor.clone());
  copies = autograd::record({.name = "module backward hook", .inputs = watched}, copies, rule);
  for (std::size_t i = 0; i < positions.size(); ++i) tensors[positions[i]] = copies[i];
  return true;
}

/// The backward hooks of one call.
struct WatchedCall {
  ModuleHooks::List<nn::BackwardPreHook> before;
  ModuleHooks::List<nn::BackwardHook> after;
  std::size_t input_count = 0, output_count = 0;
  bool watches_inputs = false;
  TensorList grad_outputs = {};  // between the two entries

  void reach_outputs(TensorList& gradients) {
    for (const auto& hook : before) (*hook.second)(gradients);
    grad_outputs = gradients;
    TensorList none(input_count);
    if (!watches_inputs) reach_inputs(none);
  }

  void reach_inputs(TensorList& gradients) {
    TensorList of_outputs = std::exchange(grad_outputs, {});
    of_outputs.resize(output_count);
    for (const auto& hook : after) (*hook.second)(gradients, of_outputs);
  }
};

TensorList run_with_hooks(ModuleHooks& hooks, TensorList inputs,
                          const std::function<TensorList(const TensorList&)>& forward) {
  for (const auto& hook : hooks.present(hooks.before_forward)) (*hook.second)(inputs);
  const auto call = std::make_shared<WatchedCall>(
      WatchedCall{hooks.present(hooks.before_backward), hooks.present(hooks.after_backward), inputs.size()});
  call->watches_inputs = !call->after.empty() && watch_gradients(inputs, [call](TensorList& gradients) {
    call->reach_inputs(gradients);
  });
  TensorList outputs = forward(inputs);
  for (const auto& hook : hooks.present(hooks.after_forward)) (*hook.second)(inputs, outputs);
  call->output_count = outputs.size();
  if (!call->before.empty() || !call->after.empty())
    watch_gradients(outputs, [call](TensorList& gradients) { call->reach_outputs(gradients); });
  return outputs;
}

}  // namespace
}  // namespace reelgrad::detail

namespace reelgrad::nn {

std::vector<Tensor> Module::forward_many(const std::vector<Tensor>& inputs) const {
  if (inputs.size() != 1) detail::fail("{} takes one input, but got {}", name(), inputs.size());
  return {forward(inputs[0])};
}

std::vector<Tensor> Module::call_many(const std::vector<Tensor>& inputs) const {
  if (!hooks_) return forward_many(inputs);
  return detail::run_with_hooks(*hooks_, inputs,
                                [&](const std::vector<Tensor>& given) { return forward_many(given); });
}

Tensor Module::forward_with_hooks(const Tensor& input) const {
  const std::vector<Tensor> outputs = detail::run_with_hooks(
      *hooks_, {input}, [&](const std::vector<Tensor>& given) { return Module::forward_many(given); });
  if (outputs.size() != 1)
    detail::fail("a hook has left {} outputs of {}, which has one", outputs.size(), name());
  return outputs[0];
}

HookHandle Module::register_forward_pre_hook(ForwardPreHook hook) {
  return detail::ModuleHooks::add(hooks_, &detail::ModuleHooks::before_forward, std::move(hook));
}

HookHandle Module::register_forward_hook(ForwardHook hook) {
  return detail::ModuleHooks::add(hooks_, &detail::ModuleHooks::after_forward, std::move(hook));
}

HookHandle Module::register_full_backward_pre_hook(BackwardPreHook hook) {
  return detail::ModuleHooks::add(hooks_, &detail::ModuleHooks::before_backward, std::move(hook));
}

HookHandle Module::register_full_backward_hook(BackwardHook hook) {
  return detail::ModuleHooks::add(hooks_, &detail::ModuleHooks::after_backward, std::move(hook));
}

}  // namespace reelgrad::nn

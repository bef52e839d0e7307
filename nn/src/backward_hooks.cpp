// Backward hooks are two entries on the tape that change nothing: one on the inputs and one on the outputs.

#include <reelgrad/autograd/function.h>
#include <reelgrad/nn/backward_hooks.h>

#include <algorithm>
#include <optional>

#include "core/src/check.h"

namespace reelgrad::nn {
namespace {

using Tensors = std::vector<Tensor>;

void check_count(const Tensors& gradients, std::size_t count) {
  detail::check<AutogradError>(gradients.size() == count,
                               "a backward hook has left {} gradients where it got {}", gradients.size(),
                               count);
}

/// The backward hooks of one call.
struct WatchedCall {
  std::vector<BackwardPreHook> before;
  std::vector<BackwardHook> after;
  std::size_t input_count;
  bool watches_inputs = false;
  std::optional<Tensors> grad_outputs = {};  // between the two entries

  void reach_outputs(Tensors& gradients) {
    const std::size_t count = gradients.size();
    for (const BackwardPreHook& hook : before) {
      hook(gradients);
      check_count(gradients, count);
    }
    grad_outputs = gradients;
    if (watches_inputs) return;
    Tensors none(input_count);
    reach_inputs(none);
    detail::check<AutogradError>(std::ranges::none_of(none, &Tensor::defined),
                                 "a backward hook has given a gradient, but no input requires one");
  }

  void reach_inputs(Tensors& gradients) {
    const std::optional<Tensors> of_outputs = std::exchange(grad_outputs, std::nullopt);
    if (!of_outputs) return;  // a second derivative can reach the inputs without passing the outputs
    for (const BackwardHook& hook : after) {
      hook(gradients, *of_outputs);
      check_count(gradients, input_count);
    }
  }
};

enum class Side : std::uint8_t { inputs, outputs };

/// Makes backward passes show `call` the gradients of `tensors`. False if none of them has any.
bool watch(Tensors& tensors, Side side, const std::shared_ptr<WatchedCall>& call) {
  std::vector<std::size_t> places;
  Tensors watched, copies;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined() || !autograd::is_recorded(tensors[i])) continue;
    places.push_back(i);
    watched.push_back(tensors[i]);
    copies.push_back(
        tensors[i].clone());  // so later in-place changes neither pass the entry by nor are refused
  }
  if (watched.empty()) return false;
  const auto rule = [places, count = tensors.size(), side, call](const autograd::BackwardContext& context) {
    const auto [at, running] = std::pair(places, call);  // outlive the entry, should a hook free that
    Tensors all(count), gradients(at.size());
    for (std::size_t i = 0; i < at.size(); ++i) {
      if (side == Side::inputs || context.has_grad(i)) all[at[i]] = context.grad(i);
    }
    side == Side::inputs ? running->reach_inputs(all) : running->reach_outputs(all);
    for (std::size_t i = 0; i < at.size(); ++i) gradients[i] = all[at[i]];
    return gradients;
  };
  copies = autograd::record({.name = "module backward hook", .inputs = watched}, copies, rule);
  for (std::size_t i = 0; i < places.size(); ++i) tensors[places[i]] = copies[i];
  return true;
}

}  // namespace

Tensors call_with_backward_hooks(const std::function<Tensors(const Tensors&)>& forward, Tensors inputs,
                                 std::vector<BackwardPreHook> before, std::vector<BackwardHook> after) {
  if (before.empty() && after.empty()) return forward(inputs);
  const auto call =
      std::make_shared<WatchedCall>(WatchedCall{std::move(before), std::move(after), inputs.size()});
  call->watches_inputs = !call->after.empty() && watch(inputs, Side::inputs, call);
  Tensors outputs = forward(inputs);
  watch(outputs, Side::outputs, call);
  return outputs;
}

}  // namespace reelgrad::nn

#pragma once

// For a language with a garbage collector. A hook or a gradient rule that refers to its own tensor makes a
// cycle, which the collector can only find if it is told what the tensor keeps alive.

#include <reelgrad/autograd/function.h>

#include <functional>
#include <vector>

namespace reelgrad::autograd {

/// From a gradient to the one that takes its place, or to an undefined tensor to leave it.
using TensorHook = std::function<Tensor(const Tensor&)>;

/// `Tensor::register_hook`, which stores `hook` as it is, so that its `target` can be asked for later.
HookHandle add_hook(const Tensor& tensor, TensorHook hook);

struct Callbacks {
  std::vector<const TensorHook*> hooks;
  std::vector<const GradientRule*> rules;
};

/// Those that would go with this handle: its own, and those in the part of its history that nothing else
/// holds. No backward pass may be running.
Callbacks callbacks_owned_by(const Tensor& tensor);

}  // namespace reelgrad::autograd

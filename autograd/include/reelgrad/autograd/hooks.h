#pragma once

// Tensor hooks, for a language with a garbage collector. A hook that refers to its own tensor makes a cycle,
// which the collector can only find if it is told what the tensor keeps alive.

#include <reelgrad/core/tensor.h>

#include <functional>
#include <vector>

namespace reelgrad::autograd {

/// From a gradient to the one that takes its place, or to an undefined tensor to leave it.
using TensorHook = std::function<Tensor(const Tensor&)>;

/// `Tensor::register_hook`, which stores `hook` as it is, so that its `target` can be asked for later.
HookHandle add_hook(const Tensor& tensor, TensorHook hook);

/// The hooks that would go with this handle: its own, and those in the part of its history that nothing else
/// holds. No backward pass may be running.
std::vector<const TensorHook*> hooks_owned_by(const Tensor& tensor);

}  // namespace reelgrad::autograd

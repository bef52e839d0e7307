#pragma once

#include <reelgrad/core/tensor.h>

#include <functional>

namespace reelgrad::autograd {

/// Runs any op in place, and returns `target`:
///
///   apply_in_place(x, [](const Tensor& old) { return tanh(old); });
///
/// The result must have the shape of `target`, and be an integer if that is. `target` takes its values and
/// its history, and so do the tensors that it shares memory with through views. A leaf that requires a
/// gradient, or a view of one, can only be changed under `no_grad`. If `op` throws, nothing has changed.
Tensor apply_in_place(const Tensor& target, const std::function<Tensor(const Tensor& old)>& op);

}  // namespace reelgrad::autograd

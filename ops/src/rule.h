#pragma once

// What the gradient rules of many ops share.

#include <reelgrad/ops/arithmetic.h>

#include "autograd/src/tape.h"
#include "core/src/check.h"

namespace reelgrad::detail {

using autograd::BackwardContext;
using autograd::Gradients;

/// Sums `gradient` over the dimensions that broadcasting `shape` to it has added or stretched.
Tensor sum_to(const Tensor& gradient, const Shape& shape);

inline const Shape& input_shape(const BackwardContext& context, std::size_t input) {
  return BackwardStep::of(context).entry.input_kinds[input].shape;
}

/// `compute()` summed to the shape of an input that was broadcast, if the pass needs its gradient.
template <class Compute>
Tensor gradient_of(const BackwardContext& context, std::size_t input, const Compute& compute) {
  return context.needs_grad(input) ? sum_to(compute(), input_shape(context, input)) : Tensor();
}

/// The incoming gradient if the rule may overwrite it, or else an undefined tensor.
inline Tensor reusable_gradient(const BackwardContext& context) {
  const bool is_in_memory = !impl(context.grad()).storage->is_pending;
  return !is_grad_enabled() && is_in_memory && is_disposable(context.grad()) ? context.grad() : Tensor();
}

/// `tensor` for saving if the gradient of `reader` will be wanted, or else an undefined tensor.
inline Tensor saved_for(const Tensor& reader, const Tensor& tensor) {
  return autograd::is_recorded(reader) ? tensor : Tensor();
}

}  // namespace reelgrad::detail

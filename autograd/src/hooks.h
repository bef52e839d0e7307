#pragma once

#include <map>

#include "autograd/src/tape.h"

namespace reelgrad::detail {

/// Who watches the gradient of a leaf, or of one output of an entry.
struct GradientHooks {
  std::map<std::uint64_t, std::function<Tensor(const Tensor&)>> functions;  // in the order of registration
  std::uint64_t registered = 0;
  std::weak_ptr<TensorImpl> retainer;  // the tensor that keeps the gradient in its `grad()`

  bool empty() const { return functions.empty() && retainer.expired(); }
  /// Passes a finished gradient through the functions.
  Tensor run(Tensor gradient) const;
};

/// Those of the tensor's present values.
const std::shared_ptr<GradientHooks>& hooks_of(TensorImpl& self);

/// Gives `tensor` the history of `edge`. Hooks stay with the old values, and `retain_grad` follows the
/// tensor.
void set_history(const Tensor& tensor, const Edge& edge);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/optim/optimizer.h>

namespace reelgrad::optim {

struct GuardedStepOptions {
  /// Clip the gradients to this norm.
  std::optional<double> max_grad_norm = {};
  /// What the forward pass changes, such as running statistics. They are checked and restored too.
  StateDict buffers = {};
  /// Keep a copy of the parameters, `buffers` and the optimiser's state for the length of the step, and put
  /// it back if anything throws. A caller that has a checkpoint to go back to can save the time and memory.
  bool undo = true;
};

/// One training step that never ends with values that are NaN or infinite: it throws a `DivergenceError`
/// that names them. It drops the gradients, calls `backward`, which computes new ones and returns the loss,
/// and steps the optimiser. Returns the loss.
///
///     optim::guarded_step(sgd, [&] {
///       const Tensor loss = cross_entropy(model(images), labels);
///       loss.backward();
///       return loss.item();
///     });
double guarded_step(Optimizer& optimizer, const std::function<double()>& backward,
                    const GuardedStepOptions& options = {});

}  // namespace reelgrad::optim

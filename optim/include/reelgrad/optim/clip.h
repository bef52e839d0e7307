#pragma once

#include <reelgrad/core/tensor.h>

#include <vector>

namespace reelgrad::optim {

struct ClipOptions {
  /// The p of the norm: positive, or infinity for the largest magnitude.
  double norm_type = 2;
  /// Throw, and change nothing, if the norm is NaN or infinite.
  bool error_if_nonfinite = false;
};

/// Scales the gradients so that their norm, taken as one vector, is at most `max_norm`. Returns what it was.
double clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                       const ClipOptions& options = {});

}  // namespace reelgrad::optim

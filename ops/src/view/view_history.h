#pragma once

// A view and its base share memory, so an in-place change of either is a change of both. The base gets a new
// entry at once, and each view takes a new one from the base when it is next used.

#include "autograd/src/tape.h"

namespace reelgrad::detail {

/// `record` for an op whose output is a `raw_view` of its first input.
Tensor record_view(const autograd::Op& op, const Tensor& view, autograd::GradientRule rule);

/// Comes before the op of a recorded change of `target`, and throws if the tape could not follow it.
void begin_recorded_change(const Tensor& target);

/// Tells the tape that `target` holds the values of `result`, which an op has just produced.
void record_change(const Tensor& target, const Tensor& result);

}  // namespace reelgrad::detail

#pragma once

#include "core/src/allocator.h"
#include "core/src/parallel.h"

namespace reelgrad::kernels {

/// A weight gradient is a sum over the batch. Tasks write it for chunks of the batch, and the chunks are then
/// added in order. For local variables only.
class WeightGradientParts {
 public:
  /// dw is [rows, length]. In a chunk, the rows are `pitch` apart.
  WeightGradientParts(float* dw, int64_t rows, int64_t length, int64_t pitch, int64_t chunks)
      : dw_(dw),
        rows_(rows),
        length_(length),
        pitch_(pitch),
        in_place_(pitch == length ? 1 : 0),
        chunks_(chunks),
        others_((chunks - in_place_) * rows * pitch) {}

  /// Uninitialised.
  float* of(int64_t chunk) const {
    return chunk < in_place_ ? dw_ : others_.data() + (chunk - in_place_) * rows_ * pitch_;
  }
  void total() const;

 private:
  float* dw_;
  int64_t rows_, length_, pitch_, in_place_, chunks_;
  detail::Scratch<float> others_;
};

}  // namespace reelgrad::kernels

#pragma once

#include <algorithm>
#include <functional>

#include "core/src/allocator.h"
#include "core/src/parallel.h"

namespace reelgrad::kernels {

/// A weight gradient is a sum over the batch. Tasks write it for chunks of the batch, and the chunks are then
/// added in order. For local variables only.
class WeightGradientParts {
 public:
  WeightGradientParts(float* dw, int64_t size, int64_t chunks)
      : dw_(dw), size_(size), chunks_(chunks), others_((chunks - 1) * size) {}

  /// Laid out as dw, and uninitialised.
  float* of(int64_t chunk) const { return chunk == 0 ? dw_ : others_.data() + (chunk - 1) * size_; }

  void total() const {
    if (chunks_ == 1) return;
    constexpr int64_t shortest_run = 512;  // that the hardware fetches ahead in
    const int64_t grain =
        std::max(shortest_run, detail::round_up(detail::rows_per_task(chunks_), shortest_run));
    detail::parallel_ranges(size_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t chunk = 1; chunk < chunks_; ++chunk)
        std::transform(dw_ + begin, dw_ + end, of(chunk) + begin, dw_ + begin, std::plus());
    });
  }

 private:
  float* dw_;
  int64_t size_, chunks_;
  detail::Scratch<float> others_;
};

}  // namespace reelgrad::kernels

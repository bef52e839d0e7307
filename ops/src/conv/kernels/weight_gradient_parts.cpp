#include "ops/src/conv/kernels/weight_gradient_parts.h"

#include "core/src/dispatch.h"
#include "ops/src/kernels/caches.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/weight_gradient_parts.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

void add_floats(float* to, const float* from, int64_t count) {
  for_vectors<float>(count, [&](int64_t i, auto width) REELGRAD_INLINE {
    store(load(to + i, width) + load(from + i, width), to + i, width);
  });
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

void WeightGradientParts::total() const {
  if (chunks_ == in_place_) return;
  const auto add = REELGRAD_DISPATCH(add_floats);
  const int64_t grain =
      std::max(detail::ceil_div(page_floats / 2, pitch_), detail::rows_per_task(chunks_ * pitch_));
  detail::parallel_ranges(rows_, grain, [&](int64_t begin, int64_t end) {
    for (int64_t chunk = 1; chunk < chunks_; ++chunk)
      add(of(0) + begin * pitch_, of(chunk) + begin * pitch_, (end - begin) * pitch_);
    for (int64_t row = begin; in_place_ == 0 && row < end; ++row)
      std::copy_n(of(0) + row * pitch_, length_, dw_ + row * length_);
  });
}

}  // namespace reelgrad::kernels
#endif

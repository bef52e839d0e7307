#include "ops/src/resize/kernels/pixel_shuffle.h"

#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/resize/kernels/pixel_shuffle.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// wide[j * factor + k] = deep[k * plane + j], or the reverse, for a vector of j and a factor of 2 to 4.
HWY_INLINE void weave_vectors(int64_t factor, int64_t plane, bool to_deep, const float* from, float* to) {
  const Tag<float> d;
  Floats v[4] = {zero(), zero(), zero(), zero()};
  REELGRAD_UNROLL
  for (int k = 0; k < 4; ++k) {
    if (!to_deep && k < factor) v[k] = load(from + k * plane);
  }
  if (factor == 2) {
    to_deep ? hn::LoadInterleaved2(d, from, v[0], v[1]) : hn::StoreInterleaved2(v[0], v[1], d, to);
  } else if (factor == 3) {
    to_deep ? hn::LoadInterleaved3(d, from, v[0], v[1], v[2])
            : hn::StoreInterleaved3(v[0], v[1], v[2], d, to);
  } else {
    to_deep ? load_quad(from, 4, v) : store_quad(v, to, 4);
  }
  REELGRAD_UNROLL
  for (int k = 0; k < 4; ++k) {
    if (to_deep && k < factor) store(v[k], to + k * plane);
  }
}

template <class T>
void weave_rows(const PixelShuffling& g, const T* from, T* to) {
  const int64_t factor = g.factor, plane = g.rows * g.columns, width = factor * g.columns;
  const int64_t from_step = g.to_deep ? factor : 1, to_step = g.to_deep ? 1 : factor;
  parallel_ranges(g.images * g.rows, detail::rows_per_task(factor * width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t deep = row / g.rows * factor * factor * plane + row % g.rows * g.columns,
              wide = row * factor * width;
      for (int64_t i = 0; i < factor; ++i, deep += factor * plane, wide += width) {
        const T* source = from + (g.to_deep ? wide : deep);
        T* target = to + (g.to_deep ? deep : wide);
        if constexpr (std::is_same_v<T, float>) {
          if (factor >= 2 && factor <= 4 && g.columns >= lanes) {
            for (int64_t next = 0; next < g.columns; next += lanes) {
              const int64_t j = std::min(next, g.columns - lanes);  // the last may overlap the one before
              weave_vectors(factor, plane, g.to_deep, source + j * from_step, target + j * to_step);
            }
            continue;
          }
        }
        for (int64_t k = 0; k < factor;
             ++k, source += g.to_deep ? 1 : plane, target += g.to_deep ? plane : 1) {
          for (int64_t j = 0; j < g.columns; ++j) target[j * to_step] = source[j * from_step];
        }
      }
    }
  });
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void shuffle_pixels(const PixelShuffling& shuffling, const T* from, T* to) {
  REELGRAD_DISPATCH_FOR(T, weave_rows)(shuffling, from, to);
}

template void shuffle_pixels(const PixelShuffling&, const float*, float*);
template void shuffle_pixels(const PixelShuffling&, const double*, double*);
template void shuffle_pixels(const PixelShuffling&, const int64_t*, int64_t*);

}  // namespace reelgrad::kernels
#endif

// Rows blend in whole vectors, but columns need gathers. So the columns are blended on whichever side of the
// map has fewer rows.

#include "ops/src/resize/kernels/blend.h"

#include "ops/src/kernels/tiling.h"
#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/resize/kernels/blend.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// An axis laid out for vectors, as [taps, pitch]. Taps that an output lacks have no weight.
template <class T>
struct ColumnTaps {
  explicit ColumnTaps(const BlendAxis& axis)
      : taps(axis.taps),
        outputs(axis.output()),
        pitch(round_up(outputs, lanes_of<T>)),
        sources(taps * pitch),
        weights(taps * pitch) {
    for (int64_t i = 0; i < outputs; ++i) {
      for (int64_t t = 0; t < axis.sources[i].size(); ++t) {
        sources[t * pitch + i] = static_cast<hwy::MakeSigned<T>>(axis.sources[i].begin + t);
        weights[t * pitch + i] = static_cast<T>(axis.weights[i * taps + t]);
      }
    }
  }

  /// Blends `count` rows of `width` values.
  void apply(const T* from, int64_t width, int64_t count, T* to) const {
    for (int64_t row = 0; row < count; ++row, from += width, to += outputs) {
      for_vectors<T>(outputs, [&](int64_t i, auto used) REELGRAD_INLINE {
        Vec<T> sum = zero<T>();
        for (int64_t at = i; at < taps * pitch; at += pitch) {
          const Vec<T> weight = load(weights.data() + at);
          const Vec<T> value = hn::GatherIndex(Tag<T>(), from, load(sources.data() + at));
          sum = hn::MulAdd(hn::IfThenZeroElse(hn::Eq(weight, zero<T>()), value), weight, sum);
        }
        store(sum, to + i, used);
      });
    }
  }

  int64_t taps, outputs, pitch;
  std::vector<hwy::MakeSigned<T>> sources;
  std::vector<T> weights;
};

/// Writes the output rows `own`. `from` starts at input row `first`.
template <class T>
void blend_rows(const BlendAxis& axis, Range own, const T* from, int64_t first, int64_t width, T* to) {
  for (int64_t row = own.begin; row < own.end; ++row, to += width) {
    const int64_t count = axis.sources[row].size();
    const double* weights = axis.weights.data() + row * axis.taps;
    const T* source = from + (axis.sources[row].begin - first) * width;
    if (count == 0) std::fill_n(to, width, T{0});
    for (int64_t t = 0; t < count; t += 2, source += 2 * width) {
      const bool pair = t + 1 < count;
      const Vec<T> upper = splat(static_cast<T>(weights[t]));
      const Vec<T> lower = splat(static_cast<T>(pair ? weights[t + 1] : 0));
      for_vectors<T>(width, [&](int64_t i, auto used) REELGRAD_INLINE {
        Vec<T> sum = hn::MulAdd(load(source + i, used), upper, t > 0 ? load(to + i, used) : zero<T>());
        if (pair) sum = hn::MulAdd(load(source + width + i, used), lower, sum);
        store(sum, to + i, used);
      });
    }
  }
}

template <class T>
void blend_planes(const Blending& g, const T* x, T* y) {
  constexpr int64_t fewest_rows = 16;  // of a task, whose first and last source rows a neighbour blends too
  const ColumnTaps<T> columns(g.columns != nullptr ? *g.columns : BlendAxis());
  const int64_t y_width = g.columns != nullptr ? columns.outputs : g.width,
                widest = std::max(g.width, y_width);
  const Cut cut(g.rows.output(), std::max(detail::rows_per_task(widest), fewest_rows));
  parallel_ranges(g.planes * cut.count, detail::rows_per_task(cut.size * widest),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t task = begin; task < end; ++task) {
                      const int64_t plane = task / cut.count;
                      const Range own = cut[task % cut.count];
                      const Range read = {g.rows.sources[own.begin].begin, g.rows.sources[own.end - 1].end};
                      const T* from = x + (plane * g.rows.input + read.begin) * g.width;
                      T* to = y + (plane * g.rows.output() + own.begin) * y_width;
                      if (g.columns == nullptr) {
                        blend_rows(g.rows, own, from, read.begin, g.width, to);
                      } else if (g.rows.input < g.rows.output()) {
                        const Scratch<T> between(read.size() * y_width + 1);
                        columns.apply(from, g.width, read.size(), between.data());
                        blend_rows(g.rows, own, between.data(), read.begin, y_width, to);
                      } else {
                        const Scratch<T> between(own.size() * g.width);
                        blend_rows(g.rows, own, from, read.begin, g.width, between.data());
                        columns.apply(between.data(), g.width, own.size(), to);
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
void blend(const Blending& blending, const T* x, T* y) {
  REELGRAD_DISPATCH_FOR(T, blend_planes)(blending, x, y);
}

template void blend(const Blending&, const float*, float*);
template void blend(const Blending&, const double*, double*);

}  // namespace reelgrad::kernels
#endif

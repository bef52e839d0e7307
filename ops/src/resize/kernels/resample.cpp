#include "ops/src/resize/kernels/resample.h"

#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/resize/kernels/resample.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void resample_planes(const Resampling& plan, const T* input, T* output) {
  const int64_t rows = std::ssize(plan.rows), columns = std::ssize(plan.columns);
  std::vector<hwy::MakeSigned<T>> sources(plan.columns.begin(), plan.columns.end());
  sources.resize(round_up(columns, lanes_of<T>));
  parallel_ranges(plan.planes * rows, detail::rows_per_task(columns), [&](int64_t begin, int64_t end) {
    const T* previous = nullptr;
    for (int64_t row = begin; row < end; ++row) {
      const T* from = input + (row / rows * plan.input_rows + plan.rows[row % rows]) * plan.input_columns;
      T* to = output + row * columns;
      if (std::exchange(previous, from) == from) {
        copy_row(to, to - columns, columns);
        continue;
      }
      for_vectors<T>(columns, [&](int64_t i, auto width) REELGRAD_INLINE {
        store(hn::GatherIndex(Tag<T>(), from, load(sources.data() + i)), to + i, width);
      });
    }
  });
}

/// Rows that have one source are summed as vectors first, and only their sum is scattered to the columns.
template <class T>
void resample_gradient_planes(const Resampling& plan, const T* gradient, T* input_gradient) {
  const int64_t rows = std::ssize(plan.rows), columns = std::ssize(plan.columns);
  const int64_t plane_size = plan.input_rows * plan.input_columns;
  parallel_ranges(plan.planes, detail::rows_per_task(rows * columns), [&](int64_t begin, int64_t end) {
    const Scratch<T> total(round_up(columns, lanes_of<T>));
    std::fill(input_gradient + begin * plane_size, input_gradient + end * plane_size, T(0));
    for (int64_t plane = begin; plane < end; ++plane) {
      for (int64_t row = 0, next = 0; row < rows; row = next) {
        while (next < rows && plan.rows[next] == plan.rows[row]) ++next;
        const T* from = gradient + plane * rows * columns;
        for_vectors<T>(columns, [&](int64_t i, auto width) REELGRAD_INLINE {
          Vec<T> sum = zero<T>();
          for (int64_t r = row; r < next; ++r) sum = sum + load(from + r * columns + i, width);
          store(sum, total.data() + i);
        });
        T* to = input_gradient + plane * plane_size + plan.rows[row] * plan.input_columns;
        for (int64_t c = 0; c < columns; ++c) to[plan.columns[c]] += total[c];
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
void resample(const Resampling& plan, const T* input, T* output) {
  REELGRAD_DISPATCH_FOR(T, resample_planes)(plan, input, output);
}

template <class T>
void resample_gradient(const Resampling& plan, const T* gradient, T* input_gradient) {
  REELGRAD_DISPATCH_FOR(T, resample_gradient_planes)(plan, gradient, input_gradient);
}

template void resample(const Resampling&, const float*, float*);
template void resample(const Resampling&, const double*, double*);
template void resample_gradient(const Resampling&, const float*, float*);
template void resample_gradient(const Resampling&, const double*, double*);

}  // namespace reelgrad::kernels
#endif

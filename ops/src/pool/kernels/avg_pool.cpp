// An average is separable: the rows of a window are summed in whole vectors, and then that one row across.

#include "ops/src/pool/kernels/avg_pool.h"

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/pool/kernels/avg_pool.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE T sum_run(const T* values, int64_t count) {
  T sum = 0;
  if (count < 4) {
    for (int64_t i = 0; i < count; ++i) sum += values[i];
    return sum;
  }
  constexpr int64_t piece = 1024;  // rounding grows with the length of a plain sum
  for (int64_t first = 0; first < count; first += piece) {
    Vec<T> sums = zero<T>();
    for_vectors<T>(std::min(piece, count - first),
                   [&](int64_t i, auto width) { sums = hn::Add(sums, load(values + first + i, width)); });
    sum += sum_lanes<T>(sums);
  }
  return sum;
}

template <class T>
void average_plane(const AveragingGeometry& g, const T* x, T* y, T* line) {
  const int64_t width = g.columns.input;
  for (const auto& [rows, row_divisor] : g.rows.windows) {
    const T* sums = x + rows.begin * width;
    if (rows.size() > 1) {
      const int64_t height = rows.size();
      for_vectors<T>(width, [&](int64_t j, auto count) {
        Vec<T> sum = load(sums + j, count);
        for (int64_t i = 1; i < height; ++i) sum = hn::Add(sum, load(sums + i * width + j, count));
        store(sum, line + j);
      });
      sums = line;
    }
    for (const auto& [columns, divisor] : g.columns.windows) {
      *y++ = sum_run(sums + columns.begin, columns.size()) / static_cast<T>(row_divisor * divisor);
    }
  }
}

template <class T>
void spread_plane(const AveragingGeometry& g, const T* dy, T* dx, T* line) {
  const int64_t width = g.columns.input;
  int64_t rows_written = 0;
  for (const auto& [rows, row_divisor] : g.rows.windows) {
    int64_t columns_written = 0;
    for (const auto& [columns, divisor] : g.columns.windows) {
      const T share = *dy++ / static_cast<T>(row_divisor * divisor);
      for (int64_t j = columns_written; j < columns.begin; ++j) line[j] = 0;
      for (int64_t j = columns.begin; j < columns_written; ++j) line[j] += share;
      for (int64_t j = std::max(columns.begin, columns_written); j < columns.end; j += lanes_of<T>)
        store(splat(share), line + j);
      columns_written = columns.end;
    }
    std::fill(line + columns_written, line + width, T{0});
    if (rows_written < rows.begin) std::fill(dx + rows_written * width, dx + rows.begin * width, T{0});
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      i < rows_written ? add_row(dx + i * width, line, width) : copy_row(dx + i * width, line, width);
    }
    rows_written = rows.end;
  }
  std::fill(dx + rows_written * width, dx + g.rows.input * width, T{0});
}

}  // namespace

template <class T>
void avg_pool(const AveragingGeometry& g, bool adjoint, const T* from, T* to) {
  const int64_t input_plane = g.rows.input * g.columns.input;
  const int64_t output_plane = std::ssize(g.rows.windows) * std::ssize(g.columns.windows);
  parallel_ranges(g.planes, detail::rows_per_task(input_plane + output_plane),
                  [&](int64_t begin, int64_t end) {
                    const Scratch<T> line(g.columns.input + lanes_of<T>);
                    for (int64_t plane = begin; plane < end; ++plane) {
                      if (adjoint) {
                        spread_plane(g, from + plane * output_plane, to + plane * input_plane, line.data());
                      } else {
                        average_plane(g, from + plane * input_plane, to + plane * output_plane, line.data());
                      }
                    }
                  });
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void avg_pool(const AveragingGeometry& geometry, bool adjoint, const T* from, T* to) {
  REELGRAD_DISPATCH(avg_pool<T>)(geometry, adjoint, from, to);
}

template void avg_pool(const AveragingGeometry&, bool, const float*, float*);
template void avg_pool(const AveragingGeometry&, bool, const double*, double*);

}  // namespace reelgrad::kernels
#endif

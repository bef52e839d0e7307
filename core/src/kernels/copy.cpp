#include "core/src/kernels/copy.h"

#include <atomic>
#include <cmath>

#include "core/src/check.h"
#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/src/kernels/copy.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// to[c * to_stride + r] = from[r * from_stride + c].
void transpose_block(float* to, int64_t to_stride, const float* from, int64_t from_stride, int64_t rows,
                     int64_t columns) {
  const int64_t quad_rows = rows / lanes * lanes, quad_columns = columns / 4 * 4;
  for (int64_t c = 0; c < quad_columns; c += 4) {
    for (int64_t r = 0; r < quad_rows; r += lanes) {
      Floats quad[4];
      load_quad(from + r * from_stride + c, from_stride, quad);
      for (int i = 0; i < 4; ++i) store(quad[i], to + (c + i) * to_stride + r);
    }
  }
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = c < quad_columns ? quad_rows : 0; r < rows; ++r)
      to[c * to_stride + r] = from[r * from_stride + c];
  }
}

/// The target is contiguous along the last dimension, and the source along `across`.
void copy_transposed(const detail::StridedLoop<2>& loop, int64_t across, float* target, const float* source) {
  constexpr int64_t side = 64;  // a block of the source and one of the target fit L1 together
  const int64_t last = loop.shape().size() - 1;
  const int64_t rows = loop.shape()[last], columns = loop.shape()[across];
  const int64_t to_stride = loop.strides(0)[across], from_stride = loop.step(1);
  // A loop over blocks, where two more operands count the first row and column of each.
  Shape blocks = loop.shape();
  std::array<Shape, 4> strides = {loop.strides(0), loop.strides(1), blocks, blocks};
  for (int64_t d = 0; d <= last; ++d) {
    strides[2][d] = d == last ? 1 : 0;
    strides[3][d] = d == across ? 1 : 0;
    if (d != last && d != across) continue;
    blocks[d] = ceil_div(blocks[d], side);
    for (Shape& operand : strides) operand[d] *= side;
  }
  const detail::StridedLoop<4> block_loop(blocks, strides);
  const auto copy_blocks = [&](std::array<int64_t, 4> at, int64_t count) {
    for (; count > 0; --count) {
      transpose_block(target + at[0], to_stride, source + at[1], from_stride, std::min(side, rows - at[2]),
                      std::min(side, columns - at[3]));
      for (std::size_t i = 0; i < at.size(); ++i) at[i] += block_loop.step(i);
    }
  };
  block_loop.parallel_runs(copy_blocks,
                           detail::rows_per_task(std::min(side, rows) * std::min(side, columns)));
}

template <class T>
void accumulate(const detail::StridedLoop<2>& loop, T* target, const T* source) {
  const int64_t to_step = loop.step(0), from_step = loop.step(1);
  loop.parallel_runs([=](const auto& at, int64_t count) {
    T* to = target + at[0];
    const T* from = source + at[1];
    if (to_step != 1 || from_step > 1) {
      for (int64_t i = 0; i < count; ++i) to[i * to_step] += from[i * from_step];
      return;
    }
    const Vec<T> repeated = splat(*from);
    for_vectors<T>(count, [&](int64_t i, auto width) REELGRAD_INLINE {
      store(hn::Add(load(to + i, width), from_step == 0 ? repeated : load(from + i, width)), to + i, width);
    });
  });
}

template <class T>
bool all_finite(const T* values, int64_t count) {
  Vec<T> poison = zero<T>();  // x * 0 is NaN unless x is finite
  for_vectors<T>(
      count, [&](int64_t i, auto width) { poison = hn::MulAdd(load(values + i, width), zero<T>(), poison); });
  return sum_lanes<T>(poison) == 0;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {
namespace {

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != From(0);
  } else if constexpr (std::is_floating_point_v<From> && !std::is_floating_point_v<To>) {
    if (std::abs(value) < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(std::isnan(value) ? 0 : value > 0 ? INT64_MAX : INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

/// The compiler vectorises each of these loops, which only move memory.
template <class To, class From>
void copy_run(void* target, int64_t to_step, const void* source, int64_t from_step, int64_t count) {
  To* __restrict to = static_cast<To*>(target);
  const From* __restrict from = static_cast<const From*>(source);
  if (to_step == 1 && from_step == 0) {
    std::fill_n(to, count, convert<To>(*from));
  } else if (to_step == 1 && from_step == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = convert<To>(from[i * from_step]);
  }
}

}  // namespace

RunCopier run_copier(DType target_dtype, DType source_dtype) {
  return detail::with_type(target_dtype, [&]<class To>(To) {
    return detail::with_type(source_dtype, []<class From>(From) -> RunCopier {
      // As bytes, truth values convert in vectors.
      return copy_run<To, std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>>;
    });
  });
}

void copy(const detail::StridedLoop<2>& loop, void* target, DType target_dtype, const void* source,
          DType source_dtype) {
  if (target_dtype == float32 && source_dtype == float32 && loop.step(0) == 1 && loop.step(1) > 1) {
    const Shape& strides = loop.strides(1);
    if (const auto* unit = std::find(strides.begin(), strides.end(), 1); unit != strides.end()) {
      return REELGRAD_DISPATCH(copy_transposed)(loop, unit - strides.begin(), static_cast<float*>(target),
                                                static_cast<const float*>(source));
    }
  }
  const RunCopier copier = run_copier(target_dtype, source_dtype);
  const int64_t to_size = element_size(target_dtype), from_size = element_size(source_dtype);
  const int64_t to_step = loop.step(0), from_step = loop.step(1);
  loop.parallel_runs([=](const auto& at, int64_t count) {
    copier(static_cast<char*>(target) + at[0] * to_size, to_step,
           static_cast<const char*>(source) + at[1] * from_size, from_step, count);
  });
}

template <class T>
void accumulate(const detail::StridedLoop<2>& loop, T* target, const T* source) {
  REELGRAD_DISPATCH(accumulate<T>)(loop, target, source);
}

template <class T>
bool all_finite(const T* values, int64_t count) {
  const auto kernel = REELGRAD_DISPATCH(all_finite<T>);
  std::atomic<bool> finite = true;
  detail::parallel_ranges(count, detail::elements_per_task, [&](int64_t begin, int64_t end) {
    if (!kernel(values + begin, end - begin)) finite = false;
  });
  return finite;
}

template void accumulate(const detail::StridedLoop<2>&, float*, const float*);
template void accumulate(const detail::StridedLoop<2>&, double*, const double*);
template bool all_finite(const float*, int64_t);
template bool all_finite(const double*, int64_t);

}  // namespace reelgrad::kernels
#endif

// A long line is cut into pieces of a fixed length, whose results are folded in turn. That gives threads
// their share, keeps rounding errors near those of a pairwise sum, and depends on the shape alone.

#include "ops/src/reduce/kernels/reduce.h"

#include <reelgrad/core/dtype.h>

#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/reduce/kernels/reduce.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

template <class T, Fold Kind>
struct Folder {
  static constexpr T identity = Kind == Fold::sum ? T(0) : Kind == Fold::max ? lowest<T> : highest<T>;

  static HWY_INLINE Vec<T> join(Vec<T> a, Vec<T> b) {
    if constexpr (Kind == Fold::sum) return a + b;
    return Kind == Fold::max ? larger<T>(a, b) : smaller<T>(a, b);
  }

  /// Four vectors `stride` apart. They join first, so a running result waits for one operation in four.
  template <class Width>
  static HWY_INLINE Vec<T> join_four(const T* from, int64_t stride, Width width) {
    return join(join(load(from, width), load(from + stride, width)),
                join(load(from + 2 * stride, width), load(from + 3 * stride, width)));
  }

  static T row(const T* from, int64_t length) {
    constexpr int64_t width = lanes_of<T>;
    Vec<T> result = splat(identity);
    for (; length >= 4 * width; length -= 4 * width, from += 4 * width) {
      result = join(result, join_four(from, width, Whole()));
    }
    for_vectors<T>(length, [&](int64_t i, auto part) REELGRAD_INLINE {
      result = join(result, fill_rest(load(from + i, part), part, identity));
    });
    if constexpr (Kind == Fold::sum && std::is_floating_point_v<T>) return sum_lanes<T>(result);
    T each[width];
    store(result, each);
    for (int64_t i = 1; i < width; ++i) result = join(result, splat(each[i]));
    return hn::GetLane(result);
  }

  static void columns(const T* from, int64_t stride, int64_t rows, int64_t count, T* to) {
    const Scratch<T> results(round_up(count, lanes_of<T>));
    T* const result = results.data();
    std::fill_n(result, round_up(count, lanes_of<T>), identity);
    for (; rows >= 4; rows -= 4, from += 4 * stride) {
      for_vectors<T>(count, [&](int64_t i, auto part) REELGRAD_INLINE {
        store(join(load(result + i), join_four(from + i, stride, part)), result + i);
      });
    }
    for (; rows > 0; --rows, from += stride) {
      for_vectors<T>(count, [&](int64_t i, auto part) REELGRAD_INLINE {
        store(join(load(result + i), load(from + i, part)), result + i);
      });
    }
    std::copy_n(result, count, to);
  }

  static void block(const T* from, int64_t stride, int64_t rows, int64_t count, T* to) {
    if (stride == 1) {
      *to = row(from, rows);
    } else {
      columns(from, stride, rows, count, to);
    }
  }
};

/// to[c] = the fold of from[r * stride + c] over all `rows`, for `count` columns.
template <class T>
void fold_block(Fold fold, const T* from, int64_t stride, int64_t rows, int64_t count, T* to) {
  if (fold == Fold::sum) return Folder<T, Fold::sum>::block(from, stride, rows, count, to);
  if (fold == Fold::max) return Folder<T, Fold::max>::block(from, stride, rows, count, to);
  Folder<T, Fold::min>::block(from, stride, rows, count, to);
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void fold_lines(Fold fold, Lines lines, const T* input, T* output) {
  constexpr int64_t block_columns = 256;
  const auto kernel = REELGRAD_DISPATCH_FOR(T, fold_block);
  const int64_t piece = lines.inner == 1 ? 2048 : 256;
  const int64_t pieces = std::max<int64_t>(detail::ceil_div(lines.length, piece), 1);
  const int64_t blocks = detail::ceil_div(lines.inner, block_columns);
  const detail::Buffer partial(pieces > 1 ? lines.count() * pieces * element_size(dtype_of<T>) : 0);
  T* const results = pieces > 1 ? static_cast<T*>(partial.data()) : output;  // [outer, pieces, inner]
  const int64_t grain =
      detail::rows_per_task(std::min(piece, lines.length) * std::min(block_columns, lines.inner));
  detail::parallel_ranges(lines.outer * pieces * blocks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t result_row = item / blocks, column = item % blocks * block_columns;
      const int64_t outer = result_row / pieces, row = result_row % pieces * piece;
      kernel(fold, input + (outer * lines.length + row) * lines.inner + column, lines.inner,
             std::min(piece, lines.length - row), std::min(block_columns, lines.inner - column),
             results + result_row * lines.inner + column);
    }
  });
  if (pieces > 1) fold_lines(fold, {lines.outer, pieces, lines.inner}, results, output);
}

template <class T>
void find_in_lines(Lines lines, const T* input, const T* values, int64_t* positions) {
  detail::parallel_ranges(
      lines.count(), detail::rows_per_task(lines.length), [&](int64_t begin, int64_t end) {
        for (int64_t line = begin; line < end; ++line) {
          const T* at = input + lines.start(line);
          int64_t position = 0;
          for (; position < lines.length - 1 && *at != values[line] && !std::isnan(*at); at += lines.inner)
            ++position;
          positions[line] = position;
        }
      });
}

template void fold_lines(Fold, Lines, const float*, float*);
template void fold_lines(Fold, Lines, const double*, double*);
template void fold_lines(Fold, Lines, const int64_t*, int64_t*);
template void find_in_lines(Lines, const float*, const float*, int64_t*);
template void find_in_lines(Lines, const double*, const double*, int64_t*);
template void find_in_lines(Lines, const int64_t*, const int64_t*, int64_t*);

}  // namespace reelgrad::kernels
#endif

// A long line is cut into pieces of a fixed length, whose results are folded in turn. That gives threads
// their share, keeps rounding errors near those of a pairwise sum, and depends on the shape alone.

#include "ops/src/reduce/kernels/reduce.h"

#include <reelgrad/core/dtype.h>

#include <numeric>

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
    if constexpr (std::is_integral_v<T>) return Kind == Fold::max ? hn::Max(a, b) : hn::Min(a, b);
    return Kind == Fold::max ? larger<T>(a, b) : smaller<T>(a, b);
  }

  /// Four vectors `stride` apart. They join first, so a running result waits for one operation in four.
  template <class Width>
  static HWY_INLINE Vec<T> join_four(const T* from, int64_t stride, Width width) {
    return join(join(load(from, width), load(from + stride, width)),
                join(load(from + 2 * stride, width), load(from + 3 * stride, width)));
  }

  static HWY_INLINE T row(const T* from, int64_t length) {
    constexpr int64_t width = lanes_of<T>;
    Vec<T> result = splat(identity);
    for (; length >= 4 * width; length -= 4 * width, from += 4 * width) {
      result = join(result, join_four(from, width, Whole()));
    }
    for_vectors<T>(length, [&](int64_t i, auto part) REELGRAD_INLINE {
      result = join(result, fill_rest(load(from + i, part), part, identity));
    });
    return across_lanes(result);
  }

  static HWY_INLINE T across_lanes(Vec<T> v) {
    const Tag<T> d;
    if constexpr (std::is_integral_v<T>) {
      T each[lanes_of<T>];
      store(v, each);
      // NOLINTNEXTLINE(bugprone-fold-init-type): unsigned, so that the sum wraps
      if (Kind == Fold::sum) return static_cast<T>(std::accumulate(each, std::end(each), std::uint64_t{0}));
      return Kind == Fold::max ? *std::max_element(each, std::end(each))
                               : *std::min_element(each, std::end(each));
    } else if constexpr (Kind == Fold::sum) {
      return sum_lanes<T>(v);
    } else {
      if (!hn::AllTrue(d, hn::Eq(v, v))) return NAN;
      return hn::GetLane(Kind == Fold::max ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
    }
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
      for (int64_t i = 0; i < count; ++i) to[i] = row(from + i * rows, rows);
    } else {
      columns(from, stride, rows, count, to);
    }
  }
};

/// to[c] = the fold of from[r * stride + c] over all `rows`, for `count` columns. With a stride of 1, it
/// folds `count` lines of that length that follow each other.
template <class T>
void fold_block(Fold fold, const T* from, int64_t stride, int64_t rows, int64_t count, T* to) {
  if constexpr (sizeof(T) > 1) {
    if (fold == Fold::sum) return Folder<T, Fold::sum>::block(from, stride, rows, count, to);
  }
  if (fold == Fold::max) return Folder<T, Fold::max>::block(from, stride, rows, count, to);
  Folder<T, Fold::min>::block(from, stride, rows, count, to);
}

/// `find_in_lines` for the lines of one block, which are as `fold_block` takes them.
template <class T>
void find_in_block(const T* from, int64_t stride, int64_t rows, int64_t count, const T* values,
                   int64_t* __restrict positions) {
  const Tag<T> d;
  if (stride > 1) {
    std::fill_n(positions, count, rows - 1);
    for (int64_t r = rows - 2; r >= 0; --r) {
      const T* const row = from + r * stride;
      for (int64_t c = 0; c < count; ++c) {
        const int64_t later = positions[c], if_equal = row[c] == values[c] ? r : later;
        positions[c] = std::isnan(row[c]) ? r : if_equal;
      }
    }
    return;
  }
  for (int64_t line = 0; line < count; ++line, from += rows) {
    positions[line] = rows - 1;
    for (int64_t i = 0; i < rows; i += lanes_of<T>) {
      const Vec<T> x = i + lanes_of<T> <= rows ? load(from + i) : load(from + i, rows - i);
      const int64_t lane =
          hn::FindFirstTrue(d, hn::Or(hn::Eq(x, splat(values[line])), hn::Not(hn::Eq(x, x))));
      if (lane < 0) continue;
      positions[line] = std::min(i + lane, rows - 1);
      break;
    }
  }
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {
namespace {

constexpr int64_t block_columns = 256;

}  // namespace

template <class T>
void fold_lines(Fold fold, Lines lines, const T* input, T* output) {
  const auto kernel = REELGRAD_DISPATCH_VECTORS_OF(T, fold_block);
  const int64_t piece = lines.inner == 1 ? (sizeof(T) > 1 ? 2048 : 16384) : 256;
  if (lines.inner == 1 && lines.length <= piece) {
    return detail::parallel_ranges(
        lines.outer, detail::rows_per_task(lines.length), [&](int64_t begin, int64_t end) {
          kernel(fold, input + begin * lines.length, 1, lines.length, end - begin, output + begin);
        });
  }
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
  const auto kernel = REELGRAD_DISPATCH_UP_TO_AVX2(find_in_block<T>);
  const int64_t grain = std::max(detail::rows_per_task(lines.length), std::min(lines.inner, block_columns));
  detail::parallel_ranges(lines.count(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin, count = 0; line < end; line += count) {
      count = lines.inner == 1 ? end - line : std::min(end - line, lines.inner - line % lines.inner);
      kernel(input + lines.start(line), lines.inner, lines.length, count, values + line, positions + line);
    }
  });
}

template void fold_lines(Fold, Lines, const std::uint8_t*, std::uint8_t*);
template void fold_lines(Fold, Lines, const float*, float*);
template void fold_lines(Fold, Lines, const double*, double*);
template void fold_lines(Fold, Lines, const int64_t*, int64_t*);
template void find_in_lines(Lines, const float*, const float*, int64_t*);
template void find_in_lines(Lines, const double*, const double*, int64_t*);
template void find_in_lines(Lines, const int64_t*, const int64_t*, int64_t*);

}  // namespace reelgrad::kernels
#endif

// Each row comes from memory once, and its other passes find it in the cache.

#include "ops/src/norm/kernels/row_norm.h"

#include <cmath>

#include "ops/src/kernels/tiling.h"
#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/norm/kernels/row_norm.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// Of some values, and of their products with others.
struct RowSums {
  double values = 0;
  double products = 0;
};

template <class T>
struct Term {
  Vec<T> value, factor;
};

/// The sums of `term(i, width)` over `count` elements. Short pieces are summed in vectors and the pieces in
/// double, so rounding does not grow with the row.
template <class T, class Terms>
HWY_INLINE RowSums sum_terms(int64_t count, const Terms& term) {
  constexpr int64_t width = lanes_of<T>, piece = 128 * width;
  RowSums sums;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(count, i + piece);
    Vec<T> values[2] = {zero<T>(), zero<T>()}, products[2] = {zero<T>(), zero<T>()};
    const auto add = [&](int chain, int64_t at, auto used) REELGRAD_INLINE {
      const Term<T> next = term(at, used);
      const Vec<T> value = keep_first<T>(next.value, used);
      values[chain] = values[chain] + value;
      products[chain] = hn::MulAdd(value, keep_first<T>(next.factor, used), products[chain]);
    };
    for (; i + 2 * width <= end; i += 2 * width) add(0, i, Whole()), add(1, i + width, Whole());
    if (i + width <= end) add(0, i, Whole()), i += width;
    if (i < end) add(1, i, end - i), i = end;
    sums.values += sum_lanes<T>(values[0] + values[1]);
    sums.products += sum_lanes<T>(products[0] + products[1]);
  }
  return sums;
}

/// Interleaved rows are transposed this many at a time: a few cache lines of each of their elements.
constexpr int64_t rows_per_block = 64;

/// rows[r * length + i] = columns[i * stride + r] for `count` rows, or the reverse if `rows` is const.
template <class Column, class Row>
void transpose_rows(Column* columns, int64_t stride, Row* rows, int64_t count, int64_t length) {
  constexpr bool to_rows = std::is_const_v<Column>;
  int64_t quad_rows = 0, quad_length = 0;
  if constexpr (std::is_same_v<const Row, const float>) {
    quad_rows = count / 4 * 4, quad_length = length / lanes * lanes;
    for (int64_t i = 0; i < quad_length; i += lanes) {
      for (int64_t r = 0; r < quad_rows; r += 4) {
        Floats quad[4];
        if constexpr (to_rows) {
          load_quad(columns + i * stride + r, stride, quad);
          for (int k = 0; k < 4; ++k) store(quad[k], rows + (r + k) * length + i);
        } else {
          for (int k = 0; k < 4; ++k) quad[k] = load(rows + (r + k) * length + i);
          store_quad(quad, columns + i * stride + r, stride);
        }
      }
    }
  }
  for (int64_t r = 0; r < count; ++r) {
    for (int64_t i = r < quad_rows ? quad_length : 0; i < length; ++i) {
      if constexpr (to_rows) {
        rows[r * length + i] = columns[i * stride + r];
      } else {
        columns[i * stride + r] = rows[r * length + i];
      }
    }
  }
}

/// Calls `body(rows, offset in x of the first)` for blocks of `range`. Interleaved ones stay in one image.
template <class Body>
HWY_INLINE void for_row_blocks(const NormRows& g, Range range, const Body& body) {
  for (int64_t row = range.begin, end = 0; row < range.end; row = end) {
    const int64_t place = row % g.interleaved;
    end = range.end;
    if (g.interleaved > 1) end = std::min(end, row + std::min(rows_per_block, g.interleaved - place));
    body(Range{row, end}, (row - place) * g.length() + place);
  }
}

/// `y` may be `x`.
template <class T>
HWY_INLINE void normalize_row(const NormRows& g, const RowNormForward<T>& data, int64_t row, const T* x,
                              T* y) {
  const int64_t length = g.length(), plane = g.plane, first = g.groups > 1 ? row % g.groups * g.channels : 0;
  const double share = 1 / static_cast<double>(length);
  const auto moments_around = [&](T centre) REELGRAD_INLINE {
    return sum_terms<T>(length, [&](int64_t i, auto used) REELGRAD_INLINE {
      const Vec<T> centred = load(streamed(x + i), used) - splat(centre);
      return Term<T>{centred, centred};
    });
  };
  // Squares around a rough mean lose no digits, however far the row lies from 0.
  const auto rough = static_cast<T>(moments_around(0).values * share);
  const RowSums moments = moments_around(rough);
  const double rest = moments.values * share;
  const double variance = std::max(moments.products * share - rest * rest, 0.0);
  const T invstd = data.invstd[row] = 1 / std::sqrt(static_cast<T>(variance + data.eps));
  const Vec<T> mean = splat(data.mean[row] = static_cast<T>(rough + rest));

  const T *weight = data.weight + first, *bias = data.bias + first;
  if (plane == 1) {
    return for_vectors<T>(length, [&](int64_t i, auto used) REELGRAD_INLINE {
      const Vec<T> xhat = (load(x + i, used) - mean) * splat(invstd);
      store(hn::MulAdd(xhat, load(weight + i, used), load(bias + i, used)), streamed(y + i), used);
    });
  }
  for (int64_t c = 0; c < g.channels; ++c, x += plane, y += plane) {
    const Vec<T> slope = splat(invstd * weight[c]), offset = splat(bias[c]);
    for_vectors<T>(plane, [&](int64_t i, auto used) REELGRAD_INLINE {
      store(hn::MulAdd(load(x + i, used) - mean, slope, offset), streamed(y + i), used);
    });
  }
}

template <class T>
void normalize_rows(const NormRows& g, const RowNormForward<T>& data) {
  const int64_t length = g.length();
  const int64_t grain = round_up(detail::rows_per_task(length), std::min(g.interleaved, rows_per_block));
  parallel_ranges(g.rows, grain, [&](int64_t begin, int64_t end) {
    for_row_blocks(g, {begin, end}, [&](Range rows, int64_t offset) REELGRAD_INLINE {
      const T* x = data.x + offset;
      T* y = data.y + rows.begin * length;
      if (g.interleaved > 1) transpose_rows(std::exchange(x, y), g.interleaved, y, rows.size(), length);
      for (int64_t row = rows.begin; row < rows.end; ++row, x += length, y += length)
        normalize_row(g, data, row, x, y);
    });
  });
}

/// With g = dy * weight and means over the row, dx = invstd * (g - mean(g) - xhat * mean(g * xhat)). It may
/// replace x or dy. The row's share of the other gradients is added to part number `part`.
template <class T>
HWY_INLINE void row_gradients(const NormRows& g, const RowNormBackward<T>& data, int64_t row, int64_t part,
                              const T* x, T* dx) {
  const int64_t length = g.length(), plane = g.plane, first = g.groups > 1 ? row % g.groups * g.channels : 0;
  const T *dy = data.dy + row * length, *weight = data.weight + first;
  T* const dweight = data.weight_parts + part * g.groups * g.channels + first;
  T* const dbias = data.bias_parts + part * g.groups * g.channels + first;
  const T invstd = data.invstd[row];
  const Vec<T> mean = splat(data.mean[row]);

  RowSums sums;  // of g, and of g * xhat
  if (plane == 1) {
    sums = sum_terms<T>(length, [&](int64_t i, auto used) REELGRAD_INLINE {
      const Vec<T> xhat = (load(streamed(x + i), used) - mean) * splat(invstd);
      const Vec<T> gradient = load(streamed(dy + i), used);
      store(hn::MulAdd(gradient, xhat, load(dweight + i, used)), dweight + i, used);
      store(gradient + load(dbias + i, used), dbias + i, used);
      return Term<T>{gradient * load(weight + i, used), xhat};
    });
  }
  for (int64_t c = 0, at = 0; c < g.channels && plane > 1; ++c, at += plane) {
    const RowSums own = sum_terms<T>(plane, [&](int64_t i, auto used) REELGRAD_INLINE {
      return Term<T>{load(streamed(dy + at + i), used), load(streamed(x + at + i), used) - mean};
    });
    dweight[c] += static_cast<T>(own.products * invstd);
    dbias[c] += static_cast<T>(own.values);
    sums.values += own.values * weight[c];
    sums.products += own.products * invstd * weight[c];
  }
  if (dx == nullptr) return;

  const double scale = -invstd / static_cast<double>(length);
  const Vec<T> slope = splat(static_cast<T>(scale * sums.products * invstd));
  const Vec<T> offset = splat(static_cast<T>(scale * sums.values));
  const auto write = [&](int64_t i, auto used, Vec<T> gain) REELGRAD_INLINE {
    const Vec<T> through_statistics = hn::MulAdd(load(x + i, used) - mean, slope, offset);
    store(hn::MulAdd(load(dy + i, used), gain, through_statistics), dx + i, used);
  };
  if (plane == 1) {
    return for_vectors<T>(length, [&](int64_t i, auto used) REELGRAD_INLINE {
      write(i, used, load(weight + i, used) * splat(invstd));
    });
  }
  for (int64_t c = 0; c < g.channels; ++c) {
    const Vec<T> gain = splat(weight[c] * invstd);
    for_vectors<T>(plane, [&](int64_t i, auto used) REELGRAD_INLINE { write(c * plane + i, used, gain); });
  }
}

/// A task takes some whole samples, which make a part, or some of the groups of those samples.
template <class T>
void gradients_of_rows(const NormRows& g, const RowNormBackward<T>& data) {
  const int64_t length = g.length(), samples = g.rows / g.groups, parts = row_norm_parts(g);
  const Cut groups(g.groups, detail::rows_per_task(samples / parts * length));
  parallel_for(parts * groups.count, [&](int64_t task) {
    const int64_t part = task / groups.count;
    const Range own = even_part(samples, parts, part), own_groups = groups[task % groups.count];
    for (T* sums : {data.weight_parts, data.bias_parts})
      std::fill_n(sums + (part * g.groups + own_groups.begin) * g.channels, own_groups.size() * g.channels,
                  0);
    const bool transposed = g.interleaved > 1;
    const Scratch<T> block(transposed ? std::min(rows_per_block, g.interleaved) * length : 1);
    const int64_t together = groups.count == 1 ? own.size() : 1;  // samples whose rows follow each other
    for (int64_t n = own.begin; n < own.end; n += together) {
      const Range range = {n * g.groups + own_groups.begin, (n + together - 1) * g.groups + own_groups.end};
      for_row_blocks(g, range, [&](Range rows, int64_t offset) REELGRAD_INLINE {
        if (transposed) transpose_rows(data.x + offset, g.interleaved, block.data(), rows.size(), length);
        const T* x = transposed ? block.data() : data.x + offset;
        T* dx = data.dx == nullptr ? nullptr : transposed ? block.data() : data.dx + offset;
        for (int64_t r = 0; r < rows.size(); ++r)
          row_gradients(g, data, rows.begin + r, part, x + r * length, dx != nullptr ? dx + r * length : dx);
        if (transposed && dx != nullptr)
          transpose_rows(data.dx + offset, g.interleaved, x, rows.size(), length);
      });
    }
  });
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

int64_t row_norm_parts(const NormRows& rows) {
  const int64_t samples = rows.rows / rows.groups;
  return std::min(2 * enough_tasks,
                  detail::ceil_div(samples, detail::rows_per_task(rows.groups * rows.length())));
}

template <class T>
void row_norm(const NormRows& rows, const RowNormForward<T>& data) {
  REELGRAD_DISPATCH_FOR(T, normalize_rows)(rows, data);
}

template <class T>
void row_norm_gradients(const NormRows& rows, const RowNormBackward<T>& data) {
  REELGRAD_DISPATCH_FOR(T, gradients_of_rows)(rows, data);
}

template void row_norm(const NormRows&, const RowNormForward<float>&);
template void row_norm(const NormRows&, const RowNormForward<double>&);
template void row_norm_gradients(const NormRows&, const RowNormBackward<float>&);
template void row_norm_gradients(const NormRows&, const RowNormBackward<double>&);

}  // namespace reelgrad::kernels
#endif

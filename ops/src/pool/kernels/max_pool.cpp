#include "ops/src/pool/kernels/max_pool.h"

#include <cmath>
#include <vector>

#include "core/src/dispatch.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/pool/kernels/max_pool.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

struct PoolTap {
  int32_t in_patch;  // from the window's corner, in floats
  int32_t in_plane;  // the same in pixels of the image
};

/// As in PyTorch, the first of equals wins, and the last NaN. `winner` holds the bits of a position.
HWY_INLINE void challenge(Floats value, int32_t position, Floats& best, Floats& winner) {
  const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
  best = hn::IfThenElse(wins, value, best);
  winner = hn::IfThenElse(wins, hn::BitCast(Tag<float>(), splat(position)), winner);
}

/// Pools one row of windows. The patch has a plane in each lane, and a padding that never wins.
template <class TapCount>
HWY_INLINE void pool_row(const float* patch, int64_t step, const PoolTap* taps, TapCount tap_count,
                         int32_t corner, const int32_t* first_columns, int32_t first_row, int64_t count,
                         float* values, float* winners) {
  const Tag<float> d;
  const int64_t taps_used = tap_count;
  for (int64_t j = 0; j < count; ++j, patch += step * lanes, corner += static_cast<int32_t>(step)) {
    Floats best = splat(-INFINITY);
    Floats winner = hn::BitCast(d, splat(first_row + first_columns[j] - corner));
    _Pragma("GCC unroll 4") for (int64_t t = 0; t < taps_used; ++t) {
      challenge(load(patch + taps[t].in_patch), taps[t].in_plane, best, winner);
    }
    store(best, values + j * lanes);
    store(hn::BitCast(d, hn::Add(hn::BitCast(Tag<int32_t>(), winner), splat(corner))), winners + j * lanes);
  }
}

/// Whether the windows are pairs side by side, with none in the padding.
bool is_paired(const WindowAxis& axis) {
  return axis.kernel == 2 && axis.stride == 2 && axis.dilation == 1 && axis.pad_before == 0 &&
         2 * axis.output <= axis.input;
}

/// `load_pairs` that touches nothing from `end` on.
HWY_INLINE Pairs<float> load_pairs_before(const float* from, const float* end) {
  const int64_t left = end - from;
  if (left >= 2 * lanes) return load_pairs(from);
  return deinterleave<float>(load(from, std::min(left, lanes)),
                             left > lanes ? load(from + lanes, left - lanes) : zero());
}

/// For `is_paired` axes. The taps are the even and the odd pixels of two rows, so nothing is transposed.
void pool_pairs(const PoolGeometry& g, const float* x, float* y, int32_t* winners) {
  const int64_t width = g.columns.input, count = g.columns.output, grain = detail::rows_per_task(2 * width);
  const float* const x_end = x + g.planes * g.input_plane();
  parallel_ranges(g.planes * g.rows.output, grain, [=](int64_t begin, int64_t end) {
    const Vec<int32_t> lane = hn::Iota(Tag<int32_t>(), 0), evens = hn::Add(lane, lane);
    int64_t plane = begin / g.rows.output, i = begin % g.rows.output;
    for (int64_t row = begin; row < end; ++row) {
      for_vectors<float>(count, [&](int64_t j, auto used) REELGRAD_INLINE {
        const int64_t corner = 2 * (i * width + j), to = row * count + j;
        Floats best = splat(-INFINITY), winner = zero();
        REELGRAD_UNROLL
        for (int below = 0; below < 2; ++below) {
          const auto tap = static_cast<int32_t>(below * width);
          const Pairs<float> pairs =
              load_pairs_before(streamed(x + plane * g.input_plane() + corner + tap), x_end);
          challenge(pairs.even, tap, best, winner);
          challenge(pairs.odd, tap + 1, best, winner);
        }
        store(best, streamed(y + to), used);
        if (winners == nullptr) return;
        const Vec<int32_t> corners = hn::Add(evens, splat(static_cast<int32_t>(corner)));
        store(hn::Add(hn::BitCast(Tag<int32_t>(), winner), corners), streamed(winners + to), used);
      });
      if (++i == g.rows.output) i = 0, ++plane;
    }
  });
}

}  // namespace

void max_pool(const PoolGeometry& g, const float* x, float* y, int32_t* winners) {
  constexpr int64_t shortest_row = 5;  // of windows; a shorter one leaves too many lanes idle
  if (is_paired(g.rows) && is_paired(g.columns) && g.columns.output >= shortest_row)
    return pool_pairs(g, x, y, winners);
  const int64_t width = g.columns.span(g.columns.output), count = g.columns.output;
  const Cut row_cut(g.rows.output, std::max((4 << 10) / (width * lanes * g.rows.stride),
                                            2 * (g.rows.extent() - g.rows.stride)));
  const int64_t patch_size = g.rows.span(row_cut.size) * width * lanes;
  std::vector<PoolTap> taps;
  for (int64_t i = 0; i < g.rows.extent(); i += g.rows.dilation) {
    for (int64_t j = 0; j < g.columns.extent(); j += g.columns.dilation) {
      taps.push_back(
          {static_cast<int32_t>((i * width + j) * lanes), static_cast<int32_t>(i * g.columns.input + j)});
    }
  }
  std::vector<int32_t> first_columns(count);
  for (int64_t j = 0; j < count; ++j) first_columns[j] = static_cast<int32_t>(g.columns.first_inside(j));

  parallel_ranges(
      ceil_div(g.planes, lanes) * row_cut.count, detail::rows_per_task(patch_size),
      [&](int64_t begin, int64_t end) {
        const Scratch<float> patch(patch_size), values(row_cut.size * count * lanes),
            positions(row_cut.size * count * lanes);
        for (int64_t task = begin; task < end; ++task) {
          const int64_t plane = task / row_cut.count * lanes;
          const Range mine = row_cut[task % row_cut.count];
          const auto from = planes_at(x, g.planes, g.input_plane(), 0, plane);
          for (int64_t row = 0; row < g.rows.span(mine.size()); ++row) {
            load_padded_row(from, g.rows.input, g.columns.input, g.rows.position(mine.begin) + row,
                            g.columns.position(0), width, patch.data() + row * width * lanes,
                            splat(-INFINITY));
          }
          for (int64_t i = 0; i < mine.size(); ++i) {
            const auto with_taps = [&](auto tap_count) REELGRAD_INLINE {
              pool_row(patch.data() + i * g.rows.stride * width * lanes, g.columns.stride, taps.data(),
                       tap_count,
                       static_cast<int32_t>(g.rows.position(mine.begin + i) * g.columns.input +
                                            g.columns.position(0)),
                       first_columns.data(),
                       static_cast<int32_t>(g.rows.first_inside(mine.begin + i) * g.columns.input), count,
                       values.data() + i * count * lanes, positions.data() + i * count * lanes);
            };
            taps.size() == 4 ? with_taps(std::integral_constant<int64_t, 4>()) : with_taps(std::ssize(taps));
          }
          const auto store_planes = [&](const float* results, float* to) {
            store_pixels(results, planes_at(to, g.planes, g.output_plane(), 0, plane), mine.begin * count,
                         mine.size() * count);
          };
          store_planes(values.data(), y);
          if (winners != nullptr) store_planes(positions.data(), reinterpret_cast<float*>(winners));
        }
      });
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {
namespace {

/// Calls `body(offset of a plane of x, offset of the same plane of y)`.
template <class Body>
void for_each_pooled_plane(const PoolGeometry& g, const Body& body) {
  detail::parallel_ranges(g.planes, detail::rows_per_task(g.input_plane()), [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) body(plane * g.input_plane(), plane * g.output_plane());
  });
}

int64_t plain_winner(const PoolGeometry& g, const double* plane, int64_t i, int64_t j) {
  int64_t winner = g.rows.first_inside(i) * g.columns.input + g.columns.first_inside(j);
  for (int64_t tap = 0; tap < g.rows.kernel * g.columns.kernel; ++tap) {
    const int64_t row = g.rows.position(i, tap / g.columns.kernel),
                  column = g.columns.position(j, tap % g.columns.kernel);
    if (!g.rows.inside(row) || !g.columns.inside(column)) continue;
    const int64_t at = row * g.columns.input + column;
    if (plane[at] > plane[winner] || std::isnan(plane[at])) winner = at;
  }
  return winner;
}

}  // namespace

template <class T>
void max_pool(const PoolGeometry& geometry, const T* x, T* y, std::int32_t* winners) {
  if constexpr (std::is_same_v<T, float>) {
    REELGRAD_DISPATCH(max_pool)(geometry, x, y, winners);
  } else {
    for_each_pooled_plane(geometry, [&](int64_t in_x, int64_t in_y) {
      for (int64_t i = 0; i < geometry.output_plane(); ++i) {
        const int64_t winner =
            plain_winner(geometry, x + in_x, i / geometry.columns.output, i % geometry.columns.output);
        y[in_y + i] = x[in_x + winner];
        if (winners != nullptr) winners[in_y + i] = static_cast<std::int32_t>(winner);
      }
    });
  }
}

template <class T>
void gather_winners(const PoolGeometry& geometry, const T* x, const std::int32_t* winners, T* y) {
  for_each_pooled_plane(geometry, [&](int64_t in_x, int64_t in_y) {
    for (int64_t i = in_y; i < in_y + geometry.output_plane(); ++i) y[i] = x[in_x + winners[i]];
  });
}

template <class T>
void scatter_to_winners(const PoolGeometry& geometry, const T* dy, const std::int32_t* winners, T* dx) {
  for_each_pooled_plane(geometry, [&](int64_t in_x, int64_t in_y) {
    std::fill_n(dx + in_x, geometry.input_plane(), T{0});
    for (int64_t i = in_y; i < in_y + geometry.output_plane(); ++i) dx[in_x + winners[i]] += dy[i];
  });
}

template void max_pool(const PoolGeometry&, const float*, float*, std::int32_t*);
template void max_pool(const PoolGeometry&, const double*, double*, std::int32_t*);
template void gather_winners(const PoolGeometry&, const float*, const std::int32_t*, float*);
template void gather_winners(const PoolGeometry&, const double*, const std::int32_t*, double*);
template void scatter_to_winners(const PoolGeometry&, const float*, const std::int32_t*, float*);
template void scatter_to_winners(const PoolGeometry&, const double*, const std::int32_t*, double*);

}  // namespace reelgrad::kernels
#endif

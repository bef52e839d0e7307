#include "ops/src/norm/kernels/batch_norm.h"

#include "core/src/dispatch.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/norm/kernels/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::normalization {
namespace {

/// Calls `body(plane, channel)` in the order of memory.
template <class Body>
HWY_INLINE void for_each_plane(const ChannelLayout& layout, const Body& body) {
  parallel_ranges(layout.batch * layout.channels, detail::rows_per_task(layout.plane),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t plane = begin, c = begin % layout.channels; plane < end; ++plane) {
                      body(plane, c);
                      if (++c == layout.channels) c = 0;
                    }
                  });
}

/// Adds `value(i, width, x - centre)` over a plane to `sums`. Rounding stays small because short pieces are
/// summed in the vectors, and the pieces in double.
template <class T, class Value>
HWY_INLINE void sum_plane(const T* x, int64_t count, T centre, ChannelSums& sums, const Value& value) {
  constexpr int chains = 4;  // to hide the latency of the additions
  constexpr int64_t piece = 256 * lanes_of<T>, width = lanes_of<T>;
  for (int64_t first = 0; first < count; first += piece) {
    const int64_t end = std::min(count, first + piece);
    Vec<T> values[chains], products[chains];
    REELGRAD_UNROLL
    for (int chain = 0; chain < chains; ++chain) values[chain] = products[chain] = zero<T>();
    const auto add = [&](int chain, int64_t i, auto lanes_used) REELGRAD_INLINE {
      const Vec<T> centred = keep_first<T>(hn::Sub(load(x + i, lanes_used), splat(centre)), lanes_used);
      const Vec<T> term = value(i, lanes_used, centred);
      values[chain] = hn::Add(values[chain], term);
      products[chain] = hn::MulAdd(term, centred, products[chain]);
    };
    int64_t i = first;
    for (; i + chains * width <= end; i += chains * width) {
      REELGRAD_UNROLL
      for (int chain = 0; chain < chains; ++chain) add(chain, i + chain * width, Whole());
    }
    for (; i + width <= end; i += width) add(0, i, Whole());
    if (i < end) add(1, i, end - i);
    const auto total = [](const Vec<T>(&parts)[chains]) REELGRAD_INLINE {
      return sum_lanes<T>(hn::Add(hn::Add(parts[0], parts[1]), hn::Add(parts[2], parts[3])));
    };
    sums.values += total(values);
    sums.products += total(products);
  }
}

/// Calls `add(plane, channel, sums)` for each plane, and totals the sums of each channel in a fixed order.
template <class Add>
std::vector<ChannelSums> sum_by_channel(const ChannelLayout& layout, const Add& add) {
  const int64_t planes = layout.batch * layout.channels;
  if (planes * layout.plane == 0) return std::vector<ChannelSums>(layout.channels);
  const Tiling tasks(1, layout.batch, layout.channels,
                     std::max(detail::rows_per_task(layout.plane), planes / (2 * enough_tasks)));
  const Scratch<ChannelSums> parts(tasks.rows.count * layout.channels);
  parallel_for(tasks.count(), [&](int64_t task) {
    const Block block = tasks[task];
    ChannelSums* sums = parts.data() + task / tasks.columns.count * layout.channels;
    std::fill(sums + block.columns.begin, sums + block.columns.end, ChannelSums{});
    for (int64_t n = block.rows.begin; n < block.rows.end; ++n) {
      for (int64_t c = block.columns.begin; c < block.columns.end; ++c)
        add(n * layout.channels + c, c, sums[c]);
    }
  });
  std::vector<ChannelSums> totals(layout.channels);
  for (const ChannelSums* part = parts.data(); part != parts.data() + tasks.rows.count * layout.channels;) {
    for (ChannelSums& total : totals) total.values += part->values, total.products += (part++)->products;
  }
  return totals;
}

template <class T>
std::vector<ChannelSums> moments(const ChannelLayout& layout, const T* x, ChannelMap<T>* maps) {
  const auto add = [&](int64_t plane, int64_t count, T centre, ChannelSums& sums) REELGRAD_INLINE {
    sum_plane(x + plane * layout.plane, count, centre, sums,
              [](int64_t, auto, Vec<T> centred) REELGRAD_INLINE { return centred; });
  };
  const int64_t sample = std::min<int64_t>(layout.batch * layout.plane > 0 ? layout.plane : 0, 256);
  for (int64_t c = 0; c < layout.channels && sample > 0; ++c) {
    ChannelSums first;
    add(c, sample, x[c * layout.plane], first);
    maps[c].centre = x[c * layout.plane] + static_cast<T>(first.values / static_cast<double>(sample));
  }
  return sum_by_channel(layout, [&](int64_t plane, int64_t c, ChannelSums& sums) {
    add(plane, layout.plane, maps[c].centre, sums);
  });
}

template <class T>
std::vector<ChannelSums> gradient_sums(const ChannelLayout& layout, const T* x, const ChannelMap<T>* maps,
                                       const T* dy) {
  return sum_by_channel(layout, [&](int64_t plane, int64_t c, ChannelSums& sums) {
    const T* gradient = dy + plane * layout.plane;
    sum_plane(x + plane * layout.plane, layout.plane, maps[c].centre, sums,
              [&](int64_t i, auto width, Vec<T>)
                  REELGRAD_INLINE { return load(streamed(gradient + i), width); });
  });
}

/// A function that gives map(x[i]).
template <class T>
HWY_INLINE auto mapped(const T* x, const ChannelMap<T>& map) {
  return [x, centre = splat(map.centre), slope = splat(map.slope), offset = splat(map.offset)](
             int64_t i, auto width) REELGRAD_INLINE {
    return hn::MulAdd(hn::Sub(load(streamed(x + i), width), centre), slope, offset);
  };
}

/// to[i] = value(i, width).
template <class T, class Value>
HWY_INLINE void fill_plane(T* to, int64_t count, const Value& value) {
  for_vectors<T>(
      count, [&](int64_t i, auto width) REELGRAD_INLINE { store(value(i, width), streamed(to + i), width); });
}

template <class T>
void normalize(const ChannelLayout& layout, const T* x, const ChannelMap<T>* maps, T* y) {
  for_each_plane(layout, [&](int64_t plane, int64_t c) {
    fill_plane(y + plane * layout.plane, layout.plane, mapped(x + plane * layout.plane, maps[c]));
  });
}

template <class T>
void input_gradient(const ChannelLayout& layout, const T* x, const ChannelMap<T>* maps, const T* dy, T* dx) {
  for_each_plane(layout, [&](int64_t plane, int64_t c) {
    const int64_t first = plane * layout.plane;
    const Vec<T> gain = splat(maps[c].gain);
    if (x == nullptr) {
      return fill_plane(dx + first, layout.plane, [&](int64_t i, auto width) REELGRAD_INLINE {
        return hn::Mul(load(streamed(dy + first + i), width), gain);
      });
    }
    const auto through_statistics = mapped(x + first, maps[c]);
    fill_plane(dx + first, layout.plane, [&](int64_t i, auto width) REELGRAD_INLINE {
      return hn::MulAdd(load(streamed(dy + first + i), width), gain, through_statistics(i, width));
    });
  });
}

}  // namespace

template <class T>
BatchNormKernels<T> all_kernels() {
  return {moments<T>, normalize<T>, gradient_sums<T>, input_gradient<T>};
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::normalization
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
BatchNormKernels<T> batch_norm_kernels() {
  return REELGRAD_DISPATCH(normalization::all_kernels<T>)();
}

template BatchNormKernels<float> batch_norm_kernels();
template BatchNormKernels<double> batch_norm_kernels();

}  // namespace reelgrad::kernels
#endif

// The 1-D and 3-D ops that run on the 2-D kernels, and adaptive max pooling.

#include <reelgrad/ops.h>

#include <cmath>
#include <map>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

/// The positions that each window along an axis reads. Those outside the input are padding.
using AxisWindows = std::vector<std::vector<std::int64_t>>;
using VolumeWindows = std::array<AxisWindows, 3>;

AxisWindows sliding_windows(std::int64_t count, std::int64_t kernel, std::int64_t stride,
                            std::int64_t before = 0, std::int64_t dilation = 1) {
  AxisWindows windows(count);
  for (std::int64_t i = 0; i < count * kernel; ++i)
    windows[i / kernel].push_back(i / kernel * stride + i % kernel * dilation - before);
  return windows;
}

AxisWindows adaptive_windows(std::int64_t input, std::int64_t count) {
  AxisWindows windows(count);
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t at = i * input / count; at * count < (i + 1) * input; ++at) windows[i].push_back(at);
  }
  return windows;
}

const AxisWindows single_window = {{0}};

/// Calls `body(tap, position)` for what the window at `index` reads within `volumes`. All are 5-D.
template <class Body>
void for_taps(const rg::Shape& volumes, const VolumeWindows& windows, const rg::Shape& index,
              const Body& body) {
  const auto &ds = windows[0][index[2]], &hs = windows[1][index[3]], &ws = windows[2][index[4]];
  for (std::int64_t t = 0; t < std::ssize(ds) * std::ssize(hs) * std::ssize(ws); ++t) {
    const rg::Shape tap = {0, 0, t / std::ssize(ws) / std::ssize(hs), t / std::ssize(ws) % std::ssize(hs),
                           t % std::ssize(ws)};
    const rg::Shape at = {index[0], index[1], ds[tap[2]], hs[tap[3]], ws[tap[4]]};
    if (std::min({at[2], at[3], at[4]}) >= 0 && at[2] < volumes[2] && at[3] < volumes[3] &&
        at[4] < volumes[4])
      body(tap, at);
  }
}

rg::Shape windowed_shape(std::int64_t batch, std::int64_t channels, const VolumeWindows& windows) {
  return {batch, channels, std::ssize(windows[0]), std::ssize(windows[1]), std::ssize(windows[2])};
}

enum class Pooled : std::uint8_t { largest, position, average, total };

rg::Tensor naive_volume_pool(rg::Tensor x, const VolumeWindows& windows, Pooled kind) {
  const std::int64_t rank = x.dim();
  while (x.dim() < 5) x = x.unsqueeze(2);
  rg::Tensor y = tabulate(windowed_shape(x.size(0), x.size(1), windows), [&](const rg::Shape& index) {
    double largest = -INFINITY, position = 0, total = 0, count = 0;
    for_taps(x.shape(), windows, index, [&](const rg::Shape&, const rg::Shape& at) {
      const double value = element(x, at);
      if (value > largest)
        largest = value, position = static_cast<double>((at[2] * x.size(3) + at[3]) * x.size(4) + at[4]);
      total += value, ++count;
    });
    return std::array{largest, position, total / count, total}[static_cast<std::size_t>(kind)];
  });
  while (y.dim() > rank) y = y.squeeze(2);
  return y;
}

void check_max_pooling(const rg::Shape& shape, const VolumeWindows& windows,
                       const std::function<rg::Tensor(const rg::Tensor&)>& pool,
                       const std::function<rg::ValuesAndIndices(const rg::Tensor&)>& with_indices) {
  check_op({"max pooling",
            [&](const Inputs& in) { return pool(in[0]); },
            {rg::randperm(shape.numel()).reshape(shape) / 8},
            [&](const Inputs& in) { return naive_volume_pool(in[0], windows, Pooled::largest); }});
  const rg::Tensor ties = rg::randint(0, 3, shape, {.dtype = rg::float32});
  const rg::ValuesAndIndices result = with_indices(ties);
  CHECK(same_bits(result.values, pool(ties)));
  CHECK(same_bits(result.indices, naive_volume_pool(ties, windows, Pooled::position).to(rg::int64)));
}

void check_averaging(const rg::Shape& shape, const VolumeWindows& windows, double divisor,
                     const std::function<rg::Tensor(const rg::Tensor&)>& pool) {
  check_op({"average pooling",
            [&](const Inputs& in) { return pool(in[0]); },
            {rg::randn(shape)},
            [&](const Inputs& in) {
              return divisor > 0 ? naive_volume_pool(in[0], windows, Pooled::total) / divisor
                                 : naive_volume_pool(in[0], windows, Pooled::average);
            }});
}

rg::Tensor naive_conv3d(const Inputs& in, const VolumeWindows& windows, std::int64_t groups) {
  const rg::Tensor &x = in[0], &w = in[1];
  return tabulate(windowed_shape(x.size(0), w.size(0), windows), [&](const rg::Shape& index) {
    double total = in[2].defined() ? element(in[2], {index[1]}) : 0;
    for_taps(x.shape(), windows, index, [&](rg::Shape tap, rg::Shape at) {
      for (tap[0] = index[1]; tap[1] < w.size(1); ++tap[1]) {
        at[1] = index[1] / (w.size(0) / groups) * w.size(1) + tap[1];
        total += element(x, at) * element(w, tap);
      }
    });
    return total;
  });
}

/// Each input spreads to the positions that its window would read.
rg::Tensor naive_transposed(const Inputs& in, const rg::Shape& shape, const VolumeWindows& windows,
                            std::int64_t groups) {
  const rg::Tensor &x = in[0], &w = in[1];
  std::map<std::string, double> sums;
  tabulate(x.shape(), [&](const rg::Shape& index) {
    for_taps(shape, windows, index, [&](rg::Shape tap, rg::Shape at) {
      for (tap[0] = index[1]; tap[1] < w.size(1); ++tap[1]) {
        at[1] = index[1] / (w.size(0) / groups) * w.size(1) + tap[1];
        sums[to_string(at)] += element(x, index) * element(w, tap);
      }
    });
    return 0;
  });
  return tabulate(
      shape, [&](const rg::Shape& index) { return sums[to_string(index)] + element(in[2], {index[1]}); });
}

}  // namespace

#define REELGRAD_MAX_POOLING(name, ...)                          \
  [&](const rg::Tensor& x) { return rg::name(x, __VA_ARGS__); }, \
      [&](const rg::Tensor& x) { return rg::name##_with_indices(x, __VA_ARGS__); }

TEST_CASE("1-D, 3-D and adaptive max pooling take the first of the largest values") {
  rg::manual_seed(0);
  check_max_pooling(
      {2, 3, 12}, {single_window, single_window, sliding_windows(6, 3, 2, 1, 2)},
      REELGRAD_MAX_POOLING(max_pool1d, 3, {.stride = 2, .padding = 1, .dilation = 2, .ceil_mode = true}));
  check_max_pooling({2, 2, 4, 5, 11},
                    {sliding_windows(2, 2, 2), sliding_windows(2, 2, 2), sliding_windows(5, 2, 2)},
                    REELGRAD_MAX_POOLING(max_pool3d, 2));
  check_max_pooling(
      {1, 2, 6, 4, 5},
      {sliding_windows(4, 3, 2, 1), sliding_windows(2, 2, 1, 0, 2), sliding_windows(3, 1, 2)},
      REELGRAD_MAX_POOLING(max_pool3d, {3, 2, 1}, {rg::Size3d(2, 1, 2), {1, 0, 0}, {1, 2, 1}, true}));
  check_max_pooling({2, 2, 7}, {single_window, single_window, adaptive_windows(7, 10)},
                    REELGRAD_MAX_POOLING(adaptive_max_pool1d, 10));
  check_max_pooling({2, 3, 5, 6}, {single_window, adaptive_windows(5, 1), adaptive_windows(6, 1)},
                    REELGRAD_MAX_POOLING(adaptive_max_pool2d, 1));
  check_max_pooling({2, 2, 11, 6}, {single_window, adaptive_windows(11, 4), adaptive_windows(6, 3)},
                    REELGRAD_MAX_POOLING(adaptive_max_pool2d, {4, 3}));
  check_max_pooling({1, 2, 5, 1, 8}, {adaptive_windows(5, 3), adaptive_windows(1, 2), adaptive_windows(8, 3)},
                    REELGRAD_MAX_POOLING(adaptive_max_pool3d, {3, 2, 3}));
}

#undef REELGRAD_MAX_POOLING

TEST_CASE("1-D and 3-D average pooling match their definitions") {
  rg::manual_seed(0);
  check_averaging({2, 3, 40}, {single_window, single_window, sliding_windows(20, 3, 2, 1)}, 3,
                  [](const rg::Tensor& x) { return rg::avg_pool1d(x, 3, {.stride = 2, .padding = 1}); });
  check_averaging({2, 3, 7}, {single_window, single_window, adaptive_windows(7, 3)}, 0,
                  [](const rg::Tensor& x) { return rg::adaptive_avg_pool1d(x, 3); });
  const VolumeWindows padded = {sliding_windows(3, 3, 2, 1), sliding_windows(2, 3, 2, 1),
                                sliding_windows(3, 3, 2, 1)};
  for (const auto& [divisor, options] : {std::pair{27, rg::AvgPool3dOptions{.stride = 2, .padding = 1}},
                                         {0, {.stride = 2, .padding = 1, .count_include_pad = false}},
                                         {5, {.stride = 2, .padding = 1, .divisor_override = 5}}}) {
    check_averaging({1, 2, 5, 4, 6}, padded, divisor,
                    [o = options](const rg::Tensor& x) { return rg::avg_pool3d(x, 3, o); });
  }
  check_averaging({2, 1, 5, 4, 3}, {adaptive_windows(5, 2), adaptive_windows(4, 3), adaptive_windows(3, 1)},
                  0, [](const rg::Tensor& x) {
                    return rg::adaptive_avg_pool3d(x, {2, 3, 1});
                  });
}

TEST_CASE("conv3d and the transposed 1-D and 3-D convolutions match their definitions") {
  rg::manual_seed(0);
  const VolumeWindows same = {sliding_windows(3, 3, 1, 1), sliding_windows(4, 3, 1, 1),
                              sliding_windows(5, 3, 1, 1)};
  const VolumeWindows mixed = {sliding_windows(3, 2, 2, 1, 2), sliding_windows(3, 1, 1),
                               sliding_windows(2, 3, 2)};
  const VolumeWindows line = {single_window, single_window, sliding_windows(5, 3, 2, 1)};
  check_ops(
      {{"conv3d",
        [](const Inputs& in) { return rg::conv3d(in[0], in[1], in[2], {.padding = rg::same_padding}); },
        {rg::randn({2, 2, 3, 4, 5}), rg::randn({3, 2, 3, 3, 3}), rg::randn({3})},
        [&](const Inputs& in) { return naive_conv3d(in, same, 1); },
        2e-5},
       {"conv3d",
        [](const Inputs& in) {
          return rg::conv3d(in[0], in[1], in[2], {{2, 1, 2}, {1, 0, 0}, {2, 1, 1}, 2});
        },
        {rg::randn({2, 4, 6, 3, 5}), rg::randn({6, 2, 2, 1, 3}), {}},
        [&](const Inputs& in) { return naive_conv3d(in, mixed, 2); }},
       {"conv_transpose3d",
        [](const Inputs& in) {
          return rg::conv_transpose3d(in[0], in[1], in[2], {{2, 1, 2}, {1, 0, 0}, {1, 0, 0}, 2, {2, 1, 1}});
        },
        {rg::randn({2, 4, 3, 3, 2}), rg::randn({4, 3, 2, 1, 3}), rg::randn({6})},
        [&](const Inputs& in) {
          return naive_transposed(in, {2, 6, 6, 3, 5}, mixed, 2);
        }},
       {"conv_transpose1d",
        [](const Inputs& in) {
          return rg::conv_transpose1d(in[0], in[1], in[2], {2, 1, 1});
        },
        {rg::randn({2, 3, 5}), rg::randn({3, 2, 3}), rg::randn({2})},
        [&](const Inputs& in) {
          const Inputs volumes = {in[0].reshape({2, 3, 1, 1, 5}), in[1].reshape({3, 2, 1, 1, 3}), in[2]};
          return naive_transposed(volumes, {2, 2, 1, 1, 10}, line, 1).flatten(2);
        }}});
}

TEST_CASE("1-D and 3-D ops take no batch or an empty one, and name the caller's shapes in errors") {
  const rg::Tensor x = rg::randn({1, 2, 4, 4, 4}), weight = rg::randn({3, 2, 3, 3, 3}),
                   none = x.slice(0, 0, 0);
  CHECK(same_bits(rg::conv3d(x.select(0, 0), weight), rg::conv3d(x, weight).select(0, 0)));
  CHECK(same_bits(rg::max_pool3d(x.select(0, 0), 2), rg::max_pool3d(x, 2).select(0, 0)));
  CHECK(rg::conv3d(none, weight).shape() == rg::Shape{0, 3, 2, 2, 2});
  CHECK(rg::adaptive_max_pool3d_with_indices(none, 3).indices.shape() == rg::Shape{0, 2, 3, 3, 3});
  check_error(
      [&] {
        rg::conv3d(x, weight, {}, {.dilation = {2, 1, 1}});
      },
      {"conv3d", "[1, 2, 4, 4, 4]", "smaller"});
  check_error([&] { rg::conv3d(x, weight.slice(1, 1)); }, {"conv3d", "2 channels", "[3, 1, 3, 3, 3]"});
  check_error([&] { rg::max_pool3d(x, {2, 0, 2}); }, {"max_pool3d", "kernel size is 0"});
  check_error([&] { rg::avg_pool3d(x, 2, {.padding = 2}); }, {"avg_pool3d", "too much"});
  check_error([&] { rg::max_pool1d(x, 2); }, {"max_pool1d", "[N, C, L]"});
  check_error([&] { rg::adaptive_max_pool1d(x.flatten(2), 0); }, {"adaptive_max_pool1d", "[0]"});
}

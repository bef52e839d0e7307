#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>
#include <reelgrad/ops/conv.h>

#include <cmath>
#include <numeric>

#include "ops/src/pool/kernels/max_pool.h"
#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

/// For each window along an axis, the positions of its taps. Those in the padding are included, but not
/// those that hang over it.
using Taps = std::vector<std::vector<std::int64_t>>;

Taps sliding_taps(std::int64_t size, std::int64_t kernel, std::int64_t stride, rg::Padding1d padding,
                  std::int64_t dilation, bool ceil_mode) {
  Taps windows;
  const std::int64_t end = size + padding.after;
  for (std::int64_t start = -padding.before; start < size; start += stride) {
    const std::int64_t last = start + (kernel - 1) * dilation;
    if (last >= end + (ceil_mode ? stride - 1 : 0)) break;
    auto& taps = windows.emplace_back();
    for (std::int64_t at = start; at <= last && at < end; at += dilation) taps.push_back(at);
  }
  return windows;
}

using WindowValue = std::function<double(const std::vector<double>& inside, std::size_t taps)>;

rg::Tensor naive_pool(const rg::Tensor& x, const Taps& rows, const Taps& columns, const WindowValue& value) {
  const std::int64_t h = x.dim() - 2, w = x.dim() - 1;
  rg::Shape shape = x.shape();
  shape[h] = std::ssize(rows);
  shape[w] = std::ssize(columns);
  return tabulate(shape, [&](const rg::Shape& index) {
    std::vector<double> inside;
    rg::Shape at = index;
    for (const std::int64_t row : rows[index[h]]) {
      for (const std::int64_t column : columns[index[w]]) {
        at[h] = row;
        at[w] = column;
        if (row >= 0 && row < x.size(h) && column >= 0 && column < x.size(w))
          inside.push_back(element(x, at));
      }
    }
    return value(inside, rows[index[h]].size() * columns[index[w]].size());
  });
}

rg::Tensor naive_sliding_pool(const rg::Tensor& x, rg::Size2d kernel, const rg::MaxPool2dOptions& o,
                              const WindowValue& value) {
  const rg::Size2d stride = o.stride.value_or(kernel);
  return naive_pool(
      x,
      sliding_taps(x.size(-2), kernel.height, stride.height, o.padding.height, o.dilation.height,
                   o.ceil_mode),
      sliding_taps(x.size(-1), kernel.width, stride.width, o.padding.width, o.dilation.width, o.ceil_mode),
      value);
}

double total_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

OpCase max_pool_case(const rg::Shape& input, rg::Size2d kernel, const rg::MaxPool2dOptions& options = {}) {
  return {.name = "max_pool2d",
          .op = [=](const Inputs& x) { return max_pool2d(x[0], kernel, options); },
          // Far enough apart that a finite difference changes no winner.
          .inputs = {(rg::randperm(input.numel()).reshape(input) - input.numel() / 2) / 64},
          .reference =
              [=](const Inputs& x) {
                return naive_sliding_pool(x[0], kernel, options, [](const auto& inside, std::size_t) {
                  return *std::max_element(inside.begin(), inside.end());
                });
              }};
}

OpCase avg_pool_case(const rg::Shape& input, rg::Size2d kernel, const rg::AvgPool2dOptions& o = {}) {
  const auto average = [=](const std::vector<double>& inside, std::size_t taps) {
    return total_of(inside) /
           static_cast<double>(o.divisor_override.value_or(o.count_include_pad ? taps : inside.size()));
  };
  return {.name = "avg_pool2d",
          .op = [=](const Inputs& x) { return avg_pool2d(x[0], kernel, o); },
          .inputs = {rg::randn(input)},
          .reference =
              [=](const Inputs& x) {
                return naive_sliding_pool(x[0], kernel, {o.stride, o.padding, 1, o.ceil_mode}, average);
              }};
}

OpCase adaptive_case(const rg::Shape& input, rg::Size2d size) {
  const auto taps = [](std::int64_t from, std::int64_t to) {
    Taps windows(to);
    for (std::int64_t i = 0; i < to; ++i) {
      for (std::int64_t at = i * from / to; at * to < (i + 1) * from; ++at) windows[i].push_back(at);
    }
    return windows;
  };
  return {.name = "adaptive_avg_pool2d",
          .op =
              [=](const Inputs& x) {
                return size == rg::Size2d(1) ? global_avg_pool2d(x[0]) : adaptive_avg_pool2d(x[0], size);
              },
          .inputs = {rg::rand(input)},
          .reference =
              [=](const Inputs& x) {
                return naive_pool(x[0], taps(x[0].size(-2), size.height), taps(x[0].size(-1), size.width),
                                  [](const auto& inside, std::size_t count) {
                                    return total_of(inside) / static_cast<double>(count);
                                  });
              }};
}

rg::Tensor one_row(std::initializer_list<double> values) {
  return rg::tensor(values).reshape({1, 1, 1, -1}).detach().requires_grad_();
}

}  // namespace

TEST_CASE("pooling with each option") {
  rg::manual_seed(30);
  check_ops({
      max_pool_case({2, 3, 4, 6}, 2),
      max_pool_case({3, 7, 7}, 3, {.stride = 2, .padding = 1}),
      max_pool_case({1, 2, 8, 9}, {2, 3},
                    {.stride = rg::Size2d(1, 2), .dilation = {3, 2}, .ceil_mode = true}),
      max_pool_case({1, 2, 4, 4}, 3, {.stride = 1, .padding = {{2, 0}, {1, 2}}}),
      max_pool_case({1, 2, 2, 2}, 3, {.stride = 2, .ceil_mode = true}),
      max_pool_case({0, 2, 4, 4}, 2),
      max_pool_case({2, 3, 5, 13}, 2),
      max_pool_case({1, 2, 5, 13}, 2, {.ceil_mode = true}),
      max_pool_case({1, 17, 45, 41}, 3, {.stride = 2, .padding = 1}),
      avg_pool_case({2, 3, 4, 6}, 2),
      avg_pool_case({2, 6, 7}, 3, {.stride = 2, .padding = 1, .ceil_mode = true}),
      avg_pool_case({1, 2, 5, 5}, 3, {.stride = 1, .padding = {{2, 0}, {1, 2}}, .count_include_pad = false}),
      avg_pool_case({1, 2, 8, 9}, 2, {.stride = 3, .divisor_override = 3}),
      avg_pool_case({0, 2, 4, 4}, 2),
      avg_pool_case({2, 9, 33, 35}, {2, 5}, {.stride = 2}),
      adaptive_case({2, 3, 7, 10}, {3, 4}),
      adaptive_case({2, 2, 3}, 5),
      adaptive_case({2, 3, 3, 5}, 1),
      adaptive_case({2, 9, 37, 41}, 1),
      adaptive_case({0, 3, 3, 5}, 1),
  });
}

TEST_CASE("pooling on random shapes") {
  rg::manual_seed(31);
  for (int i = 0; i < 14; ++i) {
    const auto r = [](std::int64_t high) { return random_size(1, high); };
    const rg::Shape input = {r(2), r(18), 3 + r(6), 3 + r(16)};
    const rg::Size2d kernel = {r(4), r(4)}, stride = {r(3), r(3)};
    const rg::Padding2d padding = {{r(kernel.height) - 1, r(kernel.height) - 1},
                                   {r(kernel.width) - 1, r(kernel.width) - 1}};
    check_op(max_pool_case(input, kernel, {stride, padding, 1, i % 2 == 0}));
    check_op(avg_pool_case(input, kernel, {stride, padding, i % 2 == 0, i % 3 == 0}));
  }
}

TEST_CASE("in ceil mode no window starts in the trailing padding, and an overhang is not counted") {
  CHECK(max_pool2d(rg::zeros({1, 1, 5, 5}), 2, {.padding = 1, .ceil_mode = true}).shape() ==
        rg::Shape{1, 1, 3, 3});
  CHECK(avg_pool2d(one_row({0, 1, 2, 3, 4, 5, 6}), {1, 2}, {.stride = 3, .ceil_mode = true})
            .to_vector<float>() == std::vector<float>{0.5, 3.5, 6});
}

TEST_CASE("a NaN wins its window, and of equal values the first that is not padding does") {
  on_each_isa([] {
    for (const rg::DType dtype : {rg::float32, rg::float64}) {
      const rg::Tensor x = one_row({1, NAN, 5, 6, -INFINITY, -INFINITY, -INFINITY, -INFINITY, 2, 7, 7, 7});
      const auto [values, indices] = max_pool2d_with_indices(x.to(dtype), {1, 4});
      CHECK(relative_error(values, one_row({NAN, -INFINITY, 7})) == 0);
      CHECK(indices.to_vector<std::int64_t>() == std::vector<std::int64_t>{1, 4, 9});
      values.backward(rg::ones_like(values));
      CHECK(x.grad().to_vector<float>() == std::vector<float>{0, 1, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0});
      const auto padded =
          max_pool2d_with_indices(rg::full({1, 2, 2}, -INFINITY, {.dtype = dtype}), 2, {.padding = 1});
      CHECK(padded.indices.to_vector<std::int64_t>() == std::vector<std::int64_t>{0, 1, 2, 3});
    }
  });
}

TEST_CASE(
    "2x2 max pooling picks float64's winners at every width, with ties and NaN, in planes and in lanes") {
  rg::manual_seed(32);
  const std::int64_t planes = 70;
  for (const std::int64_t width : {2, 9, 10, 11, 15, 16, 18, 31, 32, 34, 65, 70}) {
    const std::int64_t height = random_size(2, 13);
    const rg::kernels::PoolGeometry g = {planes, {height, height / 2, 2, 2}, {width, width / 2, 2, 2}};
    // The logarithms of -1 and 0 are NaN and minus infinity.
    const rg::Tensor x = rg::log(rg::randint(-1, 6, {planes, height, width}, {.dtype = rg::float32}));
    const auto pool = [&]<class T>(const rg::Tensor& input, T) {
      const rg::Tensor y = rg::empty({planes * g.output_plane()}, {.dtype = input.dtype()});
      std::vector<std::int32_t> winners(y.numel());
      rg::kernels::max_pool(g, input.data<T>(), y.mutable_data<T>(), winners.data());
      return std::vector{y, rg::tensor(std::vector<double>(winners.begin(), winners.end()))};
    };
    const auto expected = pool(x.to(rg::float64), 0.0);
    on_each_isa([&] {
      const auto results = same_on_any_thread_count([&] { return pool(x, 0.0F); });
      CHECK(relative_error(results[0], expected[0]) == 0);
      CHECK(relative_error(results[1], expected[1]) == 0);
      const rg::Tensor leaf = x.unsqueeze(0).clone().requires_grad_();
      for (const auto& options :
           {rg::MaxPool2dOptions(), {.stride = 2, .padding = 1}, {.stride = 1, .padding = 1}}) {
        const auto pooled = [&](const rg::Tensor& input) {
          const rg::Tensor y = max_pool2d(input, 2, options);
          return std::pair(y, rg::autograd::grad({y}, {leaf}, {.grad_outputs = {rg::ones_like(y)}})[0]);
        };
        const auto plain = pooled(leaf),
                   in_lanes = pooled(conv2d(leaf, rg::ones({planes, 1, 1, 1}), {}, {.groups = planes}));
        CHECK(relative_error(in_lanes.first, plain.first) == 0);
        CHECK(relative_error(in_lanes.second, plain.second) == 0);
      }
    });
  }
}

TEST_CASE("pooling errors show the values") {
  const rg::Tensor x = rg::zeros({1, 2, 4, 4});
  check_error([&] { max_pool2d(x, 5); }, {"max_pool2d", "[1, 2, 4, 4]", "[5, 5]"});
  check_error([&] { max_pool2d(x, 2, {.padding = 2}); }, {"padding [2, 2, 2, 2]", "[2, 2]"});
  check_error([&] { max_pool2d(x, 2, {.stride = 1, .padding = 1, .dilation = 5}); }, {"could miss"});
  check_error([&] { avg_pool2d(x.flatten(), 2); }, {"[32]", "[N, C, H, W]"});
  check_error([&] { avg_pool2d(x, 2, {.divisor_override = 0}); }, {"divisor_override"});
  check_error([&] { adaptive_avg_pool2d(x, 0); }, {"[0, 0]"});
  check_error([&] { global_avg_pool2d(x.to(rg::int64)); }, {"int64"});
}

// Each algorithm on its own, also on shapes that the planner would give to another.

#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/conv.h>

#include <cmath>
#include <random>

#include "tests/support/naive_conv.h"
#include "tests/support/testing.h"

using namespace rg::testing;
using rg::kernels::ConvAlgorithm;
using rg::kernels::ConvGeometry;

namespace {

rg::Tensor totals_of(const std::vector<rg::kernels::ChannelSums>& by_channel) {
  std::vector<double> totals;
  for (const auto& sums : by_channel) totals.insert(totals.end(), {sums.values, sums.products});
  return rg::tensor(totals);
}

/// For each channel, the sum of `values` and of `values * x`; with `relu`, only where x is positive.
rg::Tensor naive_channel_sums(const rg::Tensor& values, const rg::Tensor& x, bool relu) {
  const std::int64_t channels = x.size(1), plane = x.size(2) * x.size(3), count = x.numel();
  std::vector<double> totals(2 * channels);
  const float *left = values.data<float>(), *right = x.data<float>();
  for (std::int64_t i = 0; i < count; ++i) {
    const double value = relu && right[i] <= 0 ? 0 : left[i];
    totals[i / plane % channels * 2] += value;
    totals[i / plane % channels * 2 + 1] += value * right[i];
  }
  return rg::tensor(totals);
}

/// With no tolerance, the inputs are small integers, whose sums are exact in any order.
void check_conv_kernels(const std::function<ConvAlgorithm<float>()>& algorithm, const ConvGeometry& g,
                        double tolerance = 0) {
  if (g.rows.output == 0 || g.columns.output == 0) return;
  const auto draw = [&](const rg::Shape& shape) {
    return tolerance > 0 ? rg::randn(shape) : rg::randint(-3, 4, shape, {.dtype = rg::float32});
  };
  const rg::Tensor x = draw({g.batch, g.in_channels, g.rows.input, g.columns.input});
  const rg::Tensor w = draw({g.out_channels, g.group_in_channels(), g.rows.kernel, g.columns.kernel});
  const rg::Tensor dy = draw({g.batch, g.out_channels, g.rows.output, g.columns.output}),
                   bias = draw({g.out_channels});
  const auto options = [](const rg::kernels::WindowAxis& a) {
    return rg::Shape{a.stride, a.pad_before, a.pad_after, a.dilation};
  };
  INFO("x ", x.shape(), " w ", w.shape(), " stride, padding, dilation ", options(g.rows), options(g.columns));
  const ConvResults expected = naive_conv(g, x, w, bias, dy);
  const rg::Tensor twice_dx = 2 * expected.dx * rg::gt(x, 0).to(rg::float64);
  on_each_isa([&] {
    const auto results = same_on_any_thread_count([&] {
      const ConvAlgorithm<float> kernel = algorithm();
      const rg::Tensor y = rg::empty_like(dy), dx = rg::empty_like(x), dw = rg::empty_like(w),
                       sum = rg::empty_like(x);
      std::vector<rg::kernels::ChannelSums> moments, gradient_sums;
      kernel.forward(g, {x.data<float>()}, {w.data<float>()},
                     {.data = y.mutable_data<float>(), .bias = bias.data<float>(), .sums = &moments});
      kernel.input_gradient(g, dy.data<float>(), {w.data<float>()}, {.data = dx.mutable_data<float>()});
      kernel.input_gradient(g, dy.data<float>(), {w.data<float>()},
                            {.data = sum.copy_(dx).mutable_data<float>(),
                             .accumulate = true,
                             .transform = {.activation = rg::kernels::Activation::relu()},
                             .source = x.data<float>(),
                             .sums = &gradient_sums});
      kernel.weight_gradient(g, {x.data<float>()}, dy.data<float>(), dw.mutable_data<float>());
      return std::vector{y, dx, sum, dw, totals_of(moments), totals_of(gradient_sums)};
    });
    CHECK(relative_error(results[0], expected.y, 1) <= tolerance);
    CHECK(relative_error(results[1], expected.dx, 1) <= tolerance);
    CHECK(relative_error(results[2], twice_dx, 1) <= tolerance);
    CHECK(relative_error(results[3], expected.dw, 1) <= tolerance);
    CHECK(relative_error(results[4], naive_channel_sums(results[0], results[0], false), 1) <= 1e-5);
    CHECK(relative_error(results[5], naive_channel_sums(results[2], x, true), 1) <= 1e-5);
  });
}

class ConvDice {
 public:
  explicit ConvDice(unsigned seed) : engine_(seed) { rg::manual_seed(seed); }
  std::int64_t one_of(std::initializer_list<std::int64_t> values) {
    return values.begin()[engine_() % values.size()];
  }
  std::int64_t channels() { return one_of({1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 25, 33}); }
  std::int64_t size() { return one_of({1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 19}); }
  std::int64_t padding() { return one_of({0, 0, 1, 1, 2, 5}); }
  rg::kernels::WindowAxis any_axis() {
    const rg::Shape a = {size(),    one_of({1, 2, 3, 3, 5, 7}), one_of({1, 1, 2, 2, 3}), padding(),
                         padding(), one_of({1, 1, 1, 2, 3})};
    return window_axis(a[0], a[1], a[2], a[3], a[4], a[5]);
  }
  rg::kernels::WindowAxis plain_axis(std::int64_t kernel) {
    const rg::Shape a = {size(), padding(), padding()};
    return window_axis(a[0], kernel, 1, a[1], a[2]);
  }

 private:
  std::mt19937 engine_;
};

ConvGeometry square_conv(std::int64_t batch, std::int64_t in, std::int64_t out, std::int64_t size,
                         std::int64_t kernel, std::int64_t stride = 1, std::int64_t groups = 1) {
  const auto axis = window_axis(size, kernel, stride, kernel / 2, kernel / 2);
  return {batch, in, out, groups, axis, axis};
}

}  // namespace

TEST_CASE("direct convolution is exact on random geometries") {
  ConvDice dice(1);
  for (int i = 0; i < 120; ++i) {
    const std::int64_t groups = dice.one_of({1, 1, 1, 2, 3});
    ConvGeometry g = {dice.one_of({1, 2, 5}), dice.channels() * groups, dice.channels() * groups, groups,
                      dice.any_axis(),        dice.any_axis()};
    if (i % 5 == 0) g.rows = window_axis(dice.size(), 1), g.columns = window_axis(dice.size(), 1);
    check_conv_kernels(rg::kernels::direct_conv, g);
  }
}

TEST_CASE("direct convolution is exact where the work is cut into blocks") {
  for (const ConvGeometry& g :
       {square_conv(2, 3, 10, 61, 7, 2), square_conv(1, 70, 140, 7, 3), square_conv(37, 9, 20, 5, 3, 2),
        square_conv(3, 400, 70, 9, 1), square_conv(2, 20, 200, 37, 1), square_conv(2, 4, 8, 40, 1, 2),
        square_conv(67, 5, 7, 3, 1), square_conv(2, 6, 65, 35, 3, 1, 1),
        ConvGeometry{2, 3, 5, 1, window_axis(2, 2), window_axis(2501, 9, 2, 4, 4)}}) {
    check_conv_kernels(rg::kernels::direct_conv, g);
  }
}

TEST_CASE("depthwise convolution is exact") {
  ConvDice dice(2);
  for (int i = 0; i < 100; ++i) {
    const std::int64_t channels = dice.channels();
    check_conv_kernels(rg::kernels::depthwise_conv, {dice.one_of({1, 2, 5}), channels, channels, channels,
                                                     dice.any_axis(), dice.any_axis()});
  }
  for (const ConvGeometry& g : {square_conv(2, 18, 18, 75, 3, 1, 18), square_conv(1, 9, 9, 141, 5, 2, 9),
                                square_conv(70, 8, 8, 6, 3, 1, 8)}) {
    check_conv_kernels(rg::kernels::depthwise_conv, g);
  }
}

TEST_CASE("the stencil is exact") {
  ConvDice dice(6);
  const auto axis = [&] { return window_axis(dice.size(), 3, 1, 1, 1); };
  for (int i = 0; i < 100; ++i) {
    const std::int64_t channels = dice.channels();
    check_conv_kernels(rg::kernels::stencil_conv,
                       {dice.one_of({1, 2, 5}), channels, channels, channels, axis(), axis()});
  }
  for (const ConvGeometry& g : {square_conv(2, 5, 5, 97, 3, 1, 5), square_conv(70, 67, 67, 6, 3, 1, 67)})
    check_conv_kernels(rg::kernels::stencil_conv, g);
}

TEST_CASE("the stencil lets no NaN into another row's end or another plane") {
  for (const std::int64_t size : {3, 5, 8, 18}) {
    const ConvGeometry g = square_conv(2, 5, 5, size, 3, 1, 5);
    const rg::Tensor x = rg::ones({2, 5, size, size}), w = rg::ones({5, 1, 3, 3}), dy = rg::ones_like(x);
    x.select(1, 2).fill_(NAN);
    x.select(1, 0).select(2, 0).fill_(NAN);  // the first column
    const ConvResults expected = naive_conv(g, x, w, rg::zeros({5}), dy);
    const auto nans = [](const rg::Tensor& t) { return rg::ne(t, t).to_vector<std::uint8_t>(); };
    on_each_isa([&] {
      const rg::Tensor y = rg::empty_like(x), dw = rg::empty_like(w);
      const ConvAlgorithm<float> kernel = rg::kernels::stencil_conv();
      kernel.forward(g, {x.data<float>()}, {w.data<float>()}, {.data = y.mutable_data<float>()});
      kernel.weight_gradient(g, {x.data<float>()}, dy.data<float>(), dw.mutable_data<float>());
      CHECK(nans(y) == nans(expected.y));
      CHECK(nans(dw) == nans(expected.dw));
    });
  }
}

TEST_CASE("Winograd convolution stays within its error bound") {
  ConvDice dice(3);
  for (const std::int64_t kernel : {3, 4, 5}) {
    const auto winograd = rg::kernels::winograd_conv;
    for (int i = 0; i < 25; ++i) {
      check_conv_kernels(winograd,
                         {dice.one_of({1, 2, 5}), dice.channels(), dice.channels(), 1,
                          dice.plain_axis(kernel), dice.plain_axis(kernel)},
                         winograd_error_bound);
    }
    for (const ConvGeometry& g :
         {square_conv(1, 9, 10, 53, kernel), square_conv(21, 8, 9, 18, kernel),
          square_conv(1, 70, 81, 7, kernel), square_conv(1, 400, 8, 4, kernel),
          square_conv(2, 101, 67, 4, kernel),
          ConvGeometry{1, 5, 6, 1, window_axis(6, kernel), window_axis(811, kernel, 1, 1, 1)}}) {
      check_conv_kernels(winograd, g, winograd_error_bound);
    }
  }
}

TEST_CASE("large and strided kernels folded into Winograd stay within the same bound") {
  ConvDice dice(4);
  for (int i = 0; i < 40; ++i) {
    const auto axis = [&] {
      const rg::Shape a = {dice.size() + 4, dice.one_of({2, 3, 4, 5, 7, 9, 11}), dice.one_of({1, 2, 2, 3}),
                           dice.padding(), dice.padding()};
      return window_axis(a[0], a[1], a[2], a[3], a[4]);
    };
    check_conv_kernels(rg::kernels::folded_conv,
                       {dice.one_of({1, 3}), dice.one_of({1, 3, 9}), dice.channels(), 1, axis(), axis()},
                       winograd_error_bound);
  }
}

TEST_CASE("the planner picks Winograd where it pays, unless it is switched off") {
  const auto name = [](const ConvGeometry& g) {
    return std::string(rg::kernels::choose_conv_algorithm(g).name);
  };
  CHECK(name(square_conv(32, 48, 48, 20, 3)).starts_with("Winograd"));
  CHECK(name(square_conv(32, 48, 48, 20, 5)).starts_with("Winograd"));
  CHECK(name(square_conv(32, 48, 48, 20, 7)) == "folded Winograd");
  CHECK(name(square_conv(32, 1, 48, 20, 3)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 3, 2)) == "direct");
  CHECK(name(square_conv(1, 256, 256, 2, 3)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 3, 1, 48)) == "stencil");
  CHECK(name(square_conv(32, 48, 48, 20, 3, 2, 48)) == "depthwise");
  CHECK(name(square_conv(32, 48, 48, 20, 5, 1, 48)) == "depthwise");
  rg::set_winograd_enabled(false);
  CHECK(name(square_conv(32, 48, 48, 20, 7)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 3)) == "direct");
  rg::set_winograd_enabled(true);
}

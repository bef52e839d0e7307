// Each algorithm on its own, also on shapes that the planner would give to another.

#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/conv.h>
#include <reelgrad/ops/reduce.h>

#include <array>
#include <cmath>
#include <random>

#include "ops/src/conv/kernels/prepared_weights.h"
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

/// For each channel, the sum of `values` and of their squares.
rg::Tensor naive_moments(const rg::Tensor& values) {
  const std::int64_t channels = values.size(1), plane = values.size(2) * values.size(3),
                     count = values.numel();
  std::vector<double> totals(2 * channels);
  const float* const data = values.data<float>();
  for (std::int64_t i = 0; i < count; ++i) {
    totals[i / plane % channels * 2] += data[i];
    totals[i / plane % channels * 2 + 1] += static_cast<double>(data[i]) * data[i];
  }
  return rg::tensor(totals);
}

rg::Tensor small_integers(const rg::Shape& shape) {
  return rg::randint(-2, 3, shape, {.dtype = rg::float32});
}

/// A transform of a tensor like `x` that keeps integers whole. The bits of `parts` say what it has.
struct IntegerTransform {
  enum : std::uint8_t { map = 1, clamp = 2, addend = 4, scales = 8 };

  IntegerTransform(const rg::Tensor& x, unsigned parts)
      : layout{x.size(0), x.size(1), x.size(2) * x.size(3)},
        tensors{small_integers({x.size(1), 4}), small_integers(x.shape()),
                small_integers({x.size(0), x.size(1)})} {
    if ((parts & map) != 0)
      kernel.maps = reinterpret_cast<const rg::kernels::ChannelMap<float>*>(tensors[0].data<float>());
    if ((parts & clamp) != 0) kernel.activation = {rg::kernels::Activation::Kind::clamp, -1, 3};
    if ((parts & addend) != 0) kernel.addend = tensors[1].data<float>();
    if ((parts & scales) != 0) kernel.plane_scales = tensors[2].data<float>();
  }

  /// In a pass of its own.
  rg::Tensor operator()(const rg::Tensor& x) const {
    const rg::Tensor y = rg::empty_like(x);
    apply_transform(layout, x.data<float>(), kernel, y.mutable_data<float>());
    return y;
  }

  rg::kernels::ChannelLayout layout;
  std::array<rg::Tensor, 3> tensors;
  rg::kernels::ChannelTransform kernel;
};

/// Runs each pass with a random choice of what the loader and the epilogue can do. With no tolerance, the
/// inputs are small integers, whose sums are exact in any order.
void check_conv_kernels(const std::function<ConvAlgorithm<float>()>& algorithm, const ConvGeometry& g,
                        double tolerance = 0) {
  if (g.rows.output == 0 || g.columns.output == 0) return;
  const auto draw = [&](const rg::Shape& shape) {
    return tolerance > 0 ? rg::randn(shape) : small_integers(shape);
  };
  const rg::Tensor x = draw({g.batch, g.in_channels, g.rows.input, g.columns.input});
  const rg::Tensor w = draw({g.out_channels, g.group_in_channels(), g.rows.kernel, g.columns.kernel});
  const rg::Tensor dy = draw({g.batch, g.out_channels, g.rows.output, g.columns.output}),
                   bias = draw({g.out_channels}), earlier_dx = draw(x.shape());
  const auto parts = rg::randint(0, 16, {3}).to_vector<std::int64_t>();
  const IntegerTransform of_x(x, parts[0] & ~IntegerTransform::addend), of_y(dy, parts[1]);
  IntegerTransform of_dy(dy, parts[2] % 2 * (IntegerTransform::map | IntegerTransform::addend));
  of_dy.kernel.addend_has_gain = true;
  const bool accumulate = parts[2] >= 8;
  const auto options = [](const rg::kernels::WindowAxis& a) {
    return rg::Shape{a.stride, a.pad_before, a.pad_after, a.dilation};
  };
  INFO("x ", x.shape(), " w ", w.shape(), " stride, padding, dilation ", options(g.rows), options(g.columns),
       " parts ", rg::Shape{parts[0], parts[1], parts[2]});

  const rg::Tensor whole_dy = of_dy(dy);
  const ConvResults expected = naive_conv(g, of_x(x), w, bias, whole_dy);
  const rg::Tensor source_gradient = (accumulate ? expected.dx + earlier_dx : expected.dx).to(rg::float32);
  std::vector<rg::kernels::ChannelSums> expected_sums;
  transform_gradient(g.input_layout(), x.data<float>(), of_x.kernel, source_gradient.data<float>(),
                     source_gradient.mutable_data<float>(), &expected_sums);
  const rg::kernels::ConvInput<float> input = {x.data<float>(), of_x.kernel};
  on_each_isa([&] {
    rg::kernels::PreparedWeights prepared;
    const auto results = same_on_any_thread_count([&] {
      const ConvAlgorithm<float> kernel = algorithm();
      const rg::Tensor y = rg::empty_like(dy), finished_y = rg::empty_like(dy), dx = rg::empty_like(x),
                       dw = rg::empty_like(w), joint_dx = earlier_dx.clone(), joint_dw = rg::empty_like(w);
      std::vector<rg::kernels::ChannelSums> moments, gradient_sums;
      kernel.forward(g, input, {w.data<float>()},
                     {.data = y.mutable_data<float>(), .bias = bias.data<float>(), .sums = &moments});
      kernel.forward(
          g, input, {w.data<float>(), &prepared},
          {.data = finished_y.mutable_data<float>(), .bias = bias.data<float>(), .transform = of_y.kernel});
      kernel.input_gradient(g, whole_dy.data<float>(), {w.data<float>(), &prepared},
                            {.data = dx.mutable_data<float>()});
      kernel.weight_gradient(g, input, whole_dy.data<float>(), dw.mutable_data<float>());
      const rg::kernels::ConvInput<float> gradient = {dy.data<float>(), of_dy.kernel};
      const rg::kernels::ConvOutput<float> output = {.data = joint_dx.mutable_data<float>(),
                                                     .accumulate = accumulate,
                                                     .transform = of_x.kernel,
                                                     .source = x.data<float>(),
                                                     .sums = &gradient_sums};
      if (kernel.joins(g)) {
        kernel.backward(g, input, gradient, {w.data<float>()}, output, joint_dw.mutable_data<float>());
      } else {
        kernel.input_gradient(g, whole_dy.data<float>(), {w.data<float>()}, output);
        joint_dw.copy_(dw);
      }
      return std::vector{
          y, finished_y, dx, dw, joint_dx, joint_dw, totals_of(moments), totals_of(gradient_sums)};
    });
    CHECK(relative_error(results[0], expected.y, 1) <= tolerance);
    CHECK(same_bits(results[1], of_y(results[0])));
    CHECK(relative_error(results[2], expected.dx, 1) <= tolerance);
    CHECK(relative_error(results[3], expected.dw, 1) <= tolerance);
    CHECK(relative_error(results[4], source_gradient, 1) <= tolerance);
    CHECK(relative_error(results[5], expected.dw, 1) <= tolerance);
    CHECK(relative_error(results[6], naive_moments(results[0]), 1) <= 1e-5);
    CHECK(relative_error(results[7], totals_of(expected_sums), 1) <= std::max(1e-5, tolerance));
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
        square_conv(3, 400, 70, 9, 1, 2), square_conv(2, 4, 8, 40, 1, 2), square_conv(1, 4, 8, 70, 3, 2),
        square_conv(2, 6, 65, 35, 3, 1, 1),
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

TEST_CASE("1x1 convolution is exact") {
  ConvDice dice(6);
  for (int i = 0; i < 60; ++i) {
    const std::int64_t groups = dice.one_of({1, 1, 1, 2, 3});
    check_conv_kernels(rg::kernels::pointwise_conv,
                       {dice.one_of({1, 2, 5}), dice.channels() * groups, dice.channels() * groups, groups,
                        window_axis(dice.size(), 1), window_axis(dice.size(), 1)});
  }
  for (const ConvGeometry& g :
       {square_conv(3, 400, 70, 9, 1), square_conv(2, 20, 200, 37, 1), square_conv(67, 5, 7, 3, 1),
        square_conv(1, 270, 300, 7, 1), square_conv(9, 140, 290, 1, 1), square_conv(1, 150, 200, 1, 1)})
    check_conv_kernels(rg::kernels::pointwise_conv, g);
}

TEST_CASE("depthwise convolution lets no NaN into another row's end or another plane") {
  for (const std::int64_t size : {3, 5, 8, 18}) {
    const ConvGeometry g = square_conv(2, 5, 5, size, 3, 1, 5);
    const rg::Tensor x = rg::ones({2, 5, size, size}), w = rg::ones({5, 1, 3, 3}), dy = rg::ones_like(x);
    x.select(1, 2).fill_(NAN);
    x.select(1, 0).select(2, 0).fill_(NAN);  // the first column
    const ConvResults expected = naive_conv(g, x, w, rg::zeros({5}), dy);
    const auto nans = [](const rg::Tensor& t) { return rg::ne(t, t).to_vector<std::uint8_t>(); };
    on_each_isa([&] {
      const rg::Tensor y = rg::empty_like(x), dw = rg::empty_like(w);
      const ConvAlgorithm<float> kernel = rg::kernels::depthwise_conv();
      kernel.forward(g, {x.data<float>()}, {w.data<float>()}, {.data = y.mutable_data<float>()});
      kernel.weight_gradient(g, {x.data<float>()}, dy.data<float>(), dw.mutable_data<float>());
      CHECK(nans(y) == nans(expected.y));
      // In the weight gradient x also meets the zeros beside dy, so a NaN may reach all taps of its own
      // filter.
      CHECK(nans(rg::sum(dw, {2, 3})) == nans(rg::sum(expected.dw, {2, 3})));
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
  CHECK(name(square_conv(32, 48, 48, 20, 3, 1, 48)) == "depthwise");
  CHECK(name(square_conv(32, 48, 48, 20, 3, 2, 48)) == "depthwise");
  CHECK(name(square_conv(32, 48, 48, 20, 1)) == "pointwise");
  CHECK(name(square_conv(32, 48, 48, 20, 5, 1, 48)) == "depthwise");
  rg::set_winograd_enabled(false);
  CHECK(name(square_conv(32, 48, 48, 20, 7)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 3)) == "direct");
  rg::set_winograd_enabled(true);
}

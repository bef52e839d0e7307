// Each algorithm on its own, also on shapes that the planner would give to another.

#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <array>
#include <cmath>
#include <random>

#include "ops/src/conv/kernels/prepared_weights.h"
#include "ops/src/fusion/values.h"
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

/// For each channel, the sum of `values` and of their products with `others`.
rg::Tensor naive_sums(const rg::Tensor& values, const rg::Tensor& others) {
  const rg::Tensor wide = values.to(rg::float64);
  return rg::stack({rg::sum(wide, {0, 2, 3}), rg::sum(wide * others, {0, 2, 3})}, 1).flatten();
}

rg::Tensor small_integers(const rg::Shape& shape) {
  return rg::randint(-2, 3, shape, {.dtype = rg::float32});
}

/// A copy of a tensor for the kernels: in blocks, in planes or with its channels last.
class KernelTensor {
 public:
  KernelTensor(const rg::Tensor& values, std::int64_t form) {
    const rg::Tensor plain =
        form == 2 ? values.permute({0, 2, 3, 1}).clone().permute({0, 3, 1, 2}) : values.clone();
    values_ =
        form == 0 ? rg::detail::Values{rg::detail::written_blocks(plain)} : rg::detail::values_of(plain);
    shape_ = values.shape();
  }

  rg::kernels::Images images() const { return values_.input().source; }
  rg::Tensor tensor() const {
    rg::Tensor result = values_.source ? rg::detail::pending(values_, shape_) : values_.plain.contiguous();
    result.data_ptr();
    return result;
  }

 private:
  rg::detail::Values values_;
  rg::Shape shape_;
};

/// A transform of a tensor like `x` that keeps integers whole. The bits of `parts` say what it has.
struct IntegerTransform {
  enum : std::uint8_t { map = 1, clamp = 2, addend = 4, scales = 8 };

  IntegerTransform(const rg::Tensor& x, std::int64_t chosen, bool with_gain = false)
      : parts(chosen),
        numbers(small_integers({4, x.size(1), 1, 1})),
        other(small_integers(x.shape())),
        factors(small_integers({x.size(0), x.size(1), 1, 1})),
        maps(x.size(1)) {
    maps.centre = numbers[0].to_vector<float>(), maps.slope = numbers[1].to_vector<float>();
    maps.offset = numbers[2].to_vector<float>();
    if (with_gain) maps.gain = numbers[3].to_vector<float>();
  }

  bool has(unsigned part) const { return (parts & part) != 0; }
  rg::kernels::Transform for_kernel(const KernelTensor& placed_addend) const {
    return {has(map) ? &maps : nullptr, has(addend) ? placed_addend.images() : rg::kernels::Images(),
            has(clamp) ? rg::kernels::Activation{rg::kernels::Activation::Kind::clamp, -1, 3}
                       : rg::kernels::Activation(),
            has(scales) ? factors.data<float>() : nullptr};
  }
  rg::Tensor mapped(const rg::Tensor& x) const {
    return has(map) ? (x - numbers[0]) * numbers[1] + numbers[2] : x;
  }
  rg::Tensor operator()(const rg::Tensor& x) const {
    rg::Tensor y = mapped(x);
    if (has(addend)) y = y + (maps.gain.empty() ? other : other * numbers[3]);
    if (has(clamp)) y = rg::clamp(y, -1, 3);
    return has(scales) ? y * factors : y;
  }

  std::int64_t parts;
  rg::Tensor numbers, other, factors;
  rg::kernels::ChannelMaps maps;
};

/// Runs each pass with a random choice of layouts, and of what its inputs and outputs can do. With no
/// tolerance, the inputs are small integers, whose sums are exact in any order.
void check_conv_kernels(ConvAlgorithm algorithm, const ConvGeometry& g, double tolerance = 0) {
  if (g.rows.output == 0 || g.columns.output == 0) return;
  const auto draw = [&](const rg::Shape& shape) {
    return tolerance > 0 ? rg::randn(shape) : small_integers(shape);
  };
  const rg::Tensor x = draw({g.batch, g.in_channels, g.rows.input, g.columns.input});
  const rg::Tensor w = draw({g.out_channels, g.group_in_channels(), g.rows.kernel, g.columns.kernel});
  const rg::Tensor dy = draw({g.batch, g.out_channels, g.rows.output, g.columns.output}),
                   bias = draw({g.out_channels}), earlier_dx = draw(x.shape());
  const auto parts = rg::randint(0, 16, {3}).to_vector<std::int64_t>();
  const auto forms = rg::randint(0, 5, {5}).to_vector<std::int64_t>();  // mostly blocks
  const auto place = [&](const rg::Tensor& values, int operand) {
    return KernelTensor(values, std::max<std::int64_t>(forms[operand] - 2, 0));
  };
  const IntegerTransform of_x(x, parts[0]), of_y(dy, parts[1]),
      of_dy(dy, parts[2] % 2 * (IntegerTransform::map | IntegerTransform::addend), true);
  const bool accumulate = parts[2] >= 8;
  const auto options = [](const rg::kernels::WindowAxis& a) {
    return rg::Shape{a.stride, a.pad_before, a.pad_after, a.dilation};
  };
  INFO("x ", x.shape(), " w ", w.shape(), " stride, padding, dilation ", options(g.rows), options(g.columns),
       " parts ", rg::Shape(parts), " forms ", rg::Shape(forms));

  const ConvResults expected = naive_conv(g, of_x(x), w, bias, of_dy(dy));
  rg::Tensor source_gradient = accumulate ? expected.dx + earlier_dx : expected.dx;
  if (of_x.has(IntegerTransform::clamp))
    source_gradient = rg::where(rg::logical_and(of_x.mapped(x) > -1, of_x.mapped(x) < 3), source_gradient, 0);
  const rg::Tensor expected_sums = naive_sums(source_gradient, x - of_x.numbers[0]);
  on_each_isa([&] {
    const rg::kernels::ConvPlan plan(g, algorithm);
    const KernelTensor source = place(x, 0), x_addend = place(of_x.other, 1), y_addend = place(of_y.other, 1),
                       incoming = place(dy, 2), dy_addend = place(of_dy.other, 2);
    const rg::kernels::Input input = {source.images(), of_x.for_kernel(x_addend)},
                             gradient = {incoming.images(), of_dy.for_kernel(dy_addend)};
    rg::kernels::PreparedWeights prepared;
    const auto results = same_on_any_thread_count([&] {
      const KernelTensor y = place(rg::empty_like(dy), 3), finished_y = place(rg::empty_like(dy), 4),
                         dx = place(rg::empty_like(x), 3), joint_dx = place(earlier_dx, 4);
      const rg::Tensor dw = rg::empty_like(w), joint_dw = rg::empty_like(w);
      std::vector<rg::kernels::ChannelSums> moments, gradient_sums;
      const rg::kernels::ConvWeights fresh = {w.data<float>()}, kept = {w.data<float>(), &prepared};
      conv_forward(plan, input, fresh, {.bias = bias.data<float>(), .sums = &moments, .to = y.images()});
      conv_forward(
          plan, input, kept,
          {.bias = bias.data<float>(), .transform = of_y.for_kernel(y_addend), .to = finished_y.images()});
      const rg::kernels::Output plain = {.to = dx.images()};
      conv_backward(plan, {{}, kept, gradient, &plain, nullptr});
      conv_backward(plan, {input, {nullptr}, gradient, nullptr, dw.mutable_data<float>()});
      const rg::kernels::Output joint = {
          .earlier = {accumulate ? joint_dx.images() : rg::kernels::Images()},
          .slope = {input.source, {.maps = input.transform.maps, .activation = input.transform.activation}},
          .sums = &gradient_sums,
          .against = input.source,
          .centres = of_x.maps.centre.data(),
          .to = joint_dx.images()};
      conv_backward(plan, {input, fresh, gradient, &joint, joint_dw.mutable_data<float>()});
      return std::vector{
          y.tensor(),         finished_y.tensor(),     dx.tensor(), dw, joint_dx.tensor(), joint_dw,
          totals_of(moments), totals_of(gradient_sums)};
    });
    CHECK(relative_error(results[0], expected.y, 1) <= tolerance);
    CHECK(relative_error(results[1], of_y(results[0]), 1) <= std::min(tolerance, 1e-6));
    CHECK(relative_error(results[2], expected.dx, 1) <= tolerance);
    CHECK(relative_error(results[3], expected.dw, 1) <= tolerance);
    CHECK(relative_error(results[4], source_gradient, 1) <= tolerance);
    CHECK(relative_error(results[5], expected.dw, 1) <= tolerance);
    CHECK(relative_error(results[6], naive_sums(results[0], results[0]), 1) <= 1e-5);
    CHECK(relative_error(results[7], expected_sums, 1) <= std::max(1e-5, tolerance));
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
    check_conv_kernels(ConvAlgorithm::direct, g);
  }
}

TEST_CASE("direct convolution is exact where the work is cut into blocks") {
  for (const ConvGeometry& g :
       {square_conv(2, 3, 10, 61, 7, 2), square_conv(1, 70, 140, 7, 3), square_conv(37, 9, 20, 5, 3, 2),
        square_conv(3, 400, 70, 9, 1, 2), square_conv(2, 4, 8, 40, 1, 2), square_conv(1, 4, 8, 70, 3, 2),
        square_conv(2, 6, 65, 35, 3, 1, 1), square_conv(3, 56, 56, 9, 3, 2, 7),
        square_conv(2, 20, 40, 6, 3, 1, 20),
        ConvGeometry{2, 3, 5, 1, window_axis(2, 2), window_axis(2501, 9, 2, 4, 4)}}) {
    check_conv_kernels(ConvAlgorithm::direct, g);
  }
}

TEST_CASE("a picture's few filters are exact in planes") {
  ConvDice dice(9);
  for (int i = 0; i < 60; ++i) {
    const auto axis = [&](std::int64_t size, std::int64_t stride) {
      const rg::Shape a = {dice.one_of({1, 2, 3, 5, 7}), dice.padding(), dice.padding()};
      return window_axis(size, a[0], stride, a[1], a[2]);
    };
    const ConvGeometry g = {dice.one_of({1, 2, 19}),
                            dice.one_of({1, 1, 2, 3, 4}),
                            dice.one_of({2, 2, 3, 4, 6, 8}),
                            1,
                            axis(i % 10 == 0 ? 70 : dice.size() + 6, dice.one_of({1, 1, 2})),
                            axis(i == 1 ? 1100 : dice.one_of({9, 15, 16, 28, 33}), 1)};
    const rg::Tensor x = small_integers({g.batch, g.in_channels, g.rows.input, g.columns.input}),
                     w = small_integers({g.out_channels, g.in_channels, g.rows.kernel, g.columns.kernel}),
                     dy = small_integers({g.batch, g.out_channels, g.rows.output, g.columns.output}),
                     bias = small_integers({g.out_channels});
    const ConvResults expected = naive_conv(g, x, w, bias, dy);
    on_each_isa([&] {
      const rg::kernels::ConvPlan plan(g, ConvAlgorithm::direct);
      const KernelTensor images(x, 1), gradient(dy, 1), y(rg::empty_like(dy), 1);
      const rg::Tensor dw = rg::empty_like(w);
      conv_forward(plan, {images.images()}, {w.data<float>()},
                   {.bias = bias.data<float>(), .to = y.images()});
      conv_backward(plan,
                    {{images.images()}, {nullptr}, {gradient.images()}, nullptr, dw.mutable_data<float>()});
      CHECK(relative_error(y.tensor(), expected.y, 1) == 0);
      CHECK(relative_error(dw, expected.dw, 1) == 0);
    });
  }
  on_each_isa([] {
    const bool has_room = rg::kernels::lanes_on(rg::active_isa()) >= 4;
    CHECK(rg::kernels::ConvPlan(square_conv(8, 1, 2, 28, 5)).prefers_planes == has_room);
    CHECK_FALSE(rg::kernels::ConvPlan(square_conv(8, 1, 9, 28, 5)).prefers_planes);
  });
}

TEST_CASE("depthwise convolution is exact") {
  ConvDice dice(2);
  for (int i = 0; i < 100; ++i) {
    const std::int64_t channels = dice.channels();
    check_conv_kernels(ConvAlgorithm::depthwise, {dice.one_of({1, 2, 5}), channels, channels, channels,
                                                  dice.any_axis(), dice.any_axis()});
  }
  for (const ConvGeometry& g : {square_conv(2, 18, 18, 75, 3, 1, 18), square_conv(1, 9, 9, 141, 5, 2, 9),
                                square_conv(70, 8, 8, 6, 3, 1, 8)}) {
    check_conv_kernels(ConvAlgorithm::depthwise, g);
  }
}

TEST_CASE("1x1 convolution is exact") {
  ConvDice dice(6);
  for (int i = 0; i < 60; ++i) {
    const std::int64_t groups = dice.one_of({1, 1, 1, 2, 3});
    check_conv_kernels(ConvAlgorithm::direct,
                       {dice.one_of({1, 2, 5}), dice.channels() * groups, dice.channels() * groups, groups,
                        window_axis(dice.size(), 1), window_axis(dice.size(), 1)});
  }
  for (const ConvGeometry& g :
       {square_conv(3, 400, 70, 9, 1), square_conv(2, 20, 200, 37, 1), square_conv(67, 5, 7, 3, 1),
        square_conv(1, 270, 300, 7, 1), square_conv(9, 140, 290, 1, 1), square_conv(1, 150, 200, 1, 1)})
    check_conv_kernels(ConvAlgorithm::direct, g);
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
      const rg::Tensor filters = w.clone().requires_grad_(),
                       y = rg::conv2d(x, filters, {}, {.padding = 1, .groups = 5});
      const rg::Tensor dw = rg::autograd::grad({rg::sum(y)}, {filters})[0];
      CHECK(nans(y) == nans(expected.y));
      // In the weight gradient x also meets the zeros beside dy, so a NaN may reach all taps of its own
      // filter.
      CHECK(nans(rg::sum(dw, {2, 3})) == nans(rg::sum(expected.dw, {2, 3})));
    });
  }
}

TEST_CASE("an infinity or NaN stays in its own group") {
  for (const ConvGeometry& g : {square_conv(2, 24, 12, 7, 1, 1, 6), square_conv(1, 20, 30, 5, 1, 1, 2),
                                square_conv(2, 40, 40, 12, 3, 1, 10), square_conv(1, 116, 116, 4, 3, 1, 2),
                                square_conv(2, 18, 27, 9, 3, 2, 3), square_conv(2, 16, 16, 24, 7, 1, 2)}) {
    const rg::Tensor x = small_integers({g.batch, g.in_channels, g.rows.input, g.columns.input}),
                     w = small_integers(
                         {g.out_channels, g.group_in_channels(), g.rows.kernel, g.rows.kernel}),
                     dy = small_integers({g.batch, g.out_channels, g.rows.output, g.columns.output});
    const auto passes = [&](float poison) {
      const rg::Tensor images = x.clone(), gradient = dy.clone(), filters = w.clone().requires_grad_();
      images.select(1, 1).fill_(poison), gradient.select(1, 1).fill_(poison);
      const rg::Tensor y =
          rg::conv2d(images.requires_grad_(), filters, {},
                     {.stride = g.rows.stride, .padding = g.rows.pad_before, .groups = g.groups});
      const std::vector<rg::Tensor> gradients =
          rg::autograd::grad({y}, {images, filters}, {.grad_outputs = {gradient}});
      return std::array{y.detach().transpose(0, 1), gradients[0].transpose(0, 1), gradients[1]};
    };
    on_each_isa([&] {
      const auto clean = passes(0);
      for (const float poison : {NAN, INFINITY}) {
        const auto poisoned = passes(poison);
        for (std::size_t i = 0; i < clean.size(); ++i) {
          const std::int64_t all = clean[i].size(0), own = all / g.groups;
          CHECK_FALSE(std::isfinite(rg::sum(poisoned[i].narrow(0, 0, own)).item<float>()));
          CHECK(rg::equal(poisoned[i].narrow(0, own, all - own), clean[i].narrow(0, own, all - own)));
        }
      }
    });
  }
}

TEST_CASE("Winograd convolution stays within its error bound") {
  ConvDice dice(3);
  for (const std::int64_t kernel : {3, 4, 5}) {
    const auto winograd = ConvAlgorithm::winograd;
    for (int i = 0; i < 25; ++i) {
      check_conv_kernels(winograd,
                         {dice.one_of({1, 2, 5}), dice.channels(), dice.channels(), 1,
                          dice.plain_axis(kernel), dice.plain_axis(kernel)},
                         winograd_error_bound);
    }
    for (const ConvGeometry& g :
         {square_conv(1, 9, 10, 53, kernel), square_conv(21, 8, 9, 18, kernel),
          square_conv(1, 70, 81, 7, kernel), square_conv(1, 400, 8, 4, kernel),
          square_conv(2, 101, 67, 4, kernel), square_conv(3, 40, 40, 9, kernel, 1, 5),
          square_conv(2, 72, 36, 6, kernel, 1, 9),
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
    check_conv_kernels(ConvAlgorithm::folded,
                       {dice.one_of({1, 3}), dice.one_of({1, 3, 9}), dice.channels(), 1, axis(), axis()},
                       winograd_error_bound);
  }
}

TEST_CASE("the planner picks Winograd where it pays, unless it is switched off") {
  const auto name = [](const ConvGeometry& g) {
    return std::string(to_string(rg::kernels::ConvPlan(g).algorithm));
  };
  CHECK(name(square_conv(32, 48, 48, 20, 3)).starts_with("Winograd"));
  CHECK(name(square_conv(32, 48, 48, 20, 5)).starts_with("Winograd"));
  CHECK(name(square_conv(32, 48, 48, 20, 7)) == "folded Winograd");
  CHECK(name(square_conv(32, 1, 48, 20, 3)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 3, 2)) == "direct");
  CHECK(name(square_conv(1, 256, 256, 2, 3)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 3, 1, 48)) == "depthwise");
  CHECK(name(square_conv(32, 48, 48, 20, 3, 2, 48)) == "depthwise");
  CHECK(name(square_conv(32, 48, 48, 20, 1)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 5, 1, 48)) == "depthwise");
  rg::set_winograd_enabled(false);
  CHECK(name(square_conv(32, 48, 48, 20, 7)) == "direct");
  CHECK(name(square_conv(32, 48, 48, 20, 3)) == "direct");
  rg::set_winograd_enabled(true);
}

TEST_CASE("the planner joins as few groups as fill whole blocks") {
  on_each_isa([] {
    const std::int64_t lanes = rg::kernels::lanes_on(rg::active_isa());
    const rg::kernels::ConvPlan narrow(square_conv(8, 52, 52, 14, 3, 1, 13)),
        wide(square_conv(8, 64, 96, 14, 3, 1, 2));
    CHECK(narrow.bundles.in == std::max<std::int64_t>(lanes, 4));
    CHECK(narrow.inputs_of(narrow.bundles.count - 1).end == 52);
    CHECK(wide.bundles.count == 2);
  });
}

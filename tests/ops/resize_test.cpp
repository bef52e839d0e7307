#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/op_case.h"

using namespace rg::testing;
using Mode = rg::InterpolateMode;

namespace {

/// The weight of input `source` in output `position`, along an axis of `size` that is read every `step`.
double axis_weight(const rg::InterpolateOptions& options, double step, std::int64_t size,
                   std::int64_t position, std::int64_t source) {
  const double at = options.align_corners ? step * position : step * (position + 0.5) - 0.5;
  if (options.mode == Mode::nearest_exact) return std::floor(at + 0.5) == source ? 1 : 0;
  double weight = 0;
  for (std::int64_t tap = -3; tap < size + 3; ++tap) {
    const double x = std::abs(at - tap);
    const double cubic = x <= 1  ? 1.25 * x * x * x - 2.25 * x * x + 1
                         : x < 2 ? -0.75 * (x - 1) * (x - 2) * (x - 2)
                                 : 0;
    if (std::clamp<std::int64_t>(tap, 0, size - 1) == source)
      weight += options.mode == Mode::bicubic ? cubic : std::max(1 - x, 0.0);
  }
  return weight;
}

/// One product with a matrix of weights for each spatial dimension.
rg::Tensor naive_interpolation(rg::Tensor x, const rg::InterpolateOptions& options) {
  for (std::int64_t d = 2; d < x.dim(); ++d) {
    const std::int64_t from = x.size(d);
    const double factor = options.size.empty() ? options.scale_factor[0] : 0;
    const std::int64_t to = factor > 0 ? static_cast<std::int64_t>(factor * from) : options.size[d - 2];
    double step = factor > 0 && !options.recompute_scale_factor ? 1 / factor : 1.0 * from / to;
    if (options.align_corners) step = to > 1 ? (from - 1.0) / (to - 1.0) : 0;
    const rg::Tensor weights = tabulate(
        {from, to}, [&](const rg::Shape& i) { return axis_weight(options, step, from, i[1], i[0]); });
    x = rg::matmul(x.transpose(d, -1), weights).transpose(d, -1);
  }
  return x;
}

/// Positions are float32, as in PyTorch, so their rounding grows with the size.
OpCase interpolation_case(const rg::Shape& shape, const rg::InterpolateOptions& options) {
  return {"interpolate " + to_string(options.mode),
          [=](const Inputs& in) { return rg::interpolate(in[0], options); },
          {rg::randn(shape)},
          [=](const Inputs& in) { return naive_interpolation(in[0], options); },
          1e-5};
}

rg::Tensor naive_shuffle(const rg::Tensor& x, std::int64_t r) {
  return tabulate({x.size(0), x.size(1) / (r * r), x.size(2) * r, x.size(3) * r}, [&](const rg::Shape& i) {
    return element(x, {i[0], (i[1] * r + i[2] % r) * r + i[3] % r, i[2] / r, i[3] / r});
  });
}

}  // namespace

TEST_CASE("linear and cubic interpolation match their definitions") {
  rg::manual_seed(0);
  for (const bool corners : {false, true}) {
    check_ops({interpolation_case({2, 2, 9}, {{20}, {}, Mode::linear, corners}),
               interpolation_case({1, 2, 5, 9}, {{}, {2}, Mode::bilinear, corners}),
               interpolation_case({2, 1, 19, 23}, {{4, 9}, {}, Mode::bilinear, corners}),
               interpolation_case({1, 2, 1, 6}, {{5, 1}, {}, Mode::bilinear, corners}),
               interpolation_case({1, 1, 3, 6}, {{}, {1.7}, Mode::bicubic, corners}),
               interpolation_case({1, 2, 3, 4, 5}, {{5, 2, 11}, {}, Mode::trilinear, corners})});
  }
  check_ops({interpolation_case({1, 1, 5, 7}, {{}, {1.5}, Mode::bilinear, false, true}),
             interpolation_case({1, 1, 70, 64}, {{}, {2}, Mode::bilinear}),  // a plane is cut into tasks
             interpolation_case({1, 2, 5, 7}, {{8, 3}, {}, Mode::nearest_exact})});
  const rg::Tensor x = rg::randn({1, 2, 5, 7});
  CHECK(same_bits(rg::interpolate(x, {.size = {2, 3}, .mode = Mode::area}),
                  rg::adaptive_avg_pool2d(x, {2, 3})));
  CHECK(rg::interpolate(rg::zeros({0, 2, 3, 3}), {{4}, {}, Mode::bilinear}).shape() == rg::Shape{0, 2, 4, 4});
}

TEST_CASE("pixel shuffle moves channels into pixels, and unshuffle moves them back") {
  rg::manual_seed(0);
  for (const std::int64_t r : {2, 3, 4, 5}) {
    const rg::Tensor x = rg::randn({2, r * r, 2, r < 5 ? 19 : 3});
    check_op({"pixel_shuffle",
              [=](const Inputs& in) { return rg::pixel_shuffle(in[0], r); },
              {x},
              [=](const Inputs& in) { return naive_shuffle(in[0], r); }});
    CHECK(same_bits(rg::pixel_unshuffle(rg::pixel_shuffle(x, r), r), x));
  }
  const rg::Tensor bytes = rg::arange(4, {.dtype = rg::uint8});
  CHECK(same_bits(rg::pixel_shuffle(bytes.reshape({4, 1, 1}), 2), bytes.reshape({1, 2, 2})));
}

TEST_CASE("resizing names what does not fit") {
  const rg::Tensor x = rg::zeros({1, 6, 4, 6});
  check_error([&] { rg::interpolate(x, {{3}, {}, Mode::linear}); }, {"linear needs 1", "[1, 6, 4, 6] has 2"});
  check_error([&] { rg::interpolate(x, {{3}, {}, Mode::nearest, true}); }, {"align_corners"});
  check_error([&] { rg::interpolate(x, {{}, {0.1}, Mode::bilinear}); }, {"would become"});
  check_error([&] { rg::pixel_shuffle(x, 2); }, {"factor 2", "channels"});
  check_error([&] { rg::pixel_unshuffle(x, 4); }, {"factor 4", "height and width"});
}

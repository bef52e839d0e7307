#include <reelgrad/ops.h>

#include "tests/support/naive_conv.h"
#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

rg::kernels::WindowAxis expected_axis(std::int64_t input, std::int64_t kernel, std::int64_t stride,
                                      rg::Padding1d padding, std::int64_t dilation) {
  const std::int64_t total = dilation * (kernel - 1);
  if (padding.same) padding = {total / 2, total - total / 2};
  return window_axis(input, kernel, stride, padding.before, padding.after, dilation);
}

rg::Tensor naive_conv2d(const rg::Tensor& x, const rg::Tensor& w, const rg::Tensor& bias,
                        const rg::Conv2dOptions& o) {
  if (x.dim() == 3) return naive_conv2d(x.unsqueeze(0), w, bias, o).squeeze(0);
  const rg::kernels::ConvGeometry g = {
      x.size(0),
      x.size(1),
      w.size(0),
      o.groups,
      expected_axis(x.size(2), w.size(2), o.stride.height, o.padding.height, o.dilation.height),
      expected_axis(x.size(3), w.size(3), o.stride.width, o.padding.width, o.dilation.width)};
  return naive_conv(g, x, w, bias, rg::zeros({g.batch, g.out_channels, g.rows.output, g.columns.output})).y;
}

OpCase conv2d_case(const rg::Shape& input, const rg::Shape& weight, const rg::Conv2dOptions& options = {},
                   bool bias = true, double tolerance = 5e-6) {
  return {.name = "conv2d",
          .op = [=](const Inputs& x) { return conv2d(x[0], x[1], x[2], options); },
          .inputs = {rg::randn(input), rg::randn(weight), bias ? rg::randn({weight[0]}) : rg::Tensor()},
          .reference = [=](const Inputs& x) { return naive_conv2d(x[0], x[1], x[2], options); },
          .tolerance = tolerance};
}

OpCase conv1d_case(const rg::Shape& input, const rg::Shape& weight, const rg::Conv1dOptions& o) {
  OpCase op_case = conv2d_case(input, weight);
  op_case.op = [=](const Inputs& x) { return conv1d(x[0], x[1], x[2], o); };
  op_case.reference = [=](const Inputs& x) {  // along the height, where the op uses the width
    return naive_conv2d(x[0].unsqueeze(-1), x[1].unsqueeze(-1), x[2],
                        {{o.stride, 1}, {o.padding, 0}, {o.dilation, 1}, o.groups})
        .squeeze(-1);
  };
  return op_case;
}

OpCase transposed_case(const rg::Shape& input, const rg::Shape& weight, const rg::Shape& output,
                       const rg::ConvTranspose2dOptions& o) {
  const rg::kernels::ConvGeometry g = {
      input[0],
      output[1],
      input[1],
      o.groups,
      {output[2], input[2], weight[2], o.stride.height, o.dilation.height, o.padding.height.before},
      {output[3], input[3], weight[3], o.stride.width, o.dilation.width, o.padding.width.before}};
  return {.name = "conv_transpose2d",
          .op = [=](const Inputs& x) { return conv_transpose2d(x[0], x[1], x[2], o); },
          .inputs = {rg::randn(input), rg::randn(weight), rg::randn({output[1]})},
          .reference =
              [=](const Inputs& x) {
                return naive_conv(g, rg::zeros(output), x[1], {}, x[0]).dx + x[2].reshape({-1, 1, 1});
              },
          .tolerance = 5e-6};
}

}  // namespace

TEST_CASE("conv2d with each option") {
  rg::manual_seed(20);
  check_ops({
      conv2d_case({2, 3, 5, 6}, {4, 3, 3, 2}),
      conv2d_case({3, 5, 4}, {2, 3, 2, 3}, {.padding = 1}, false),
      conv2d_case({1, 2, 7, 8}, {3, 2, 3, 3}, {.stride = {2, 3}, .padding = {1, 2}}),
      conv2d_case({1, 2, 7, 7}, {3, 2, 2, 3}, {.padding = rg::same_padding, .dilation = {3, 2}}),
      conv2d_case({2, 2, 4, 4}, {2, 2, 3, 3}, {.stride = 2, .padding = {{0, 4}, {2, 1}}}),
      conv2d_case({2, 4, 4, 5}, {6, 2, 3, 1}, {.groups = 2}),
      conv2d_case({2, 5, 6, 5}, {5, 1, 3, 3}, {.stride = 2, .padding = 1, .groups = 5}),
      conv2d_case({1, 4, 4, 4}, {8, 1, 2, 2}, {.groups = 4}),
      conv2d_case({2, 4, 5, 5}, {8, 4, 1, 1}, {.stride = 2}),
      conv2d_case({2, 3, 3, 3}, {4, 3, 1, 1}),
      conv2d_case({3, 6, 1, 1}, {5, 6, 3, 3}, {.padding = 1}),
      conv2d_case({3, 6, 2, 1}, {5, 6, 3, 3}, {.stride = 2, .padding = 1}),
      conv2d_case({0, 3, 5, 5}, {4, 3, 3, 3}),
      conv2d_case({2, 16, 12, 12}, {16, 16, 3, 3}, {.padding = 1}, true, winograd_error_bound),
      conv2d_case({2, 16, 8, 8}, {32, 16, 5, 5}, {.padding = 2}, true, winograd_error_bound),
  });
}

TEST_CASE("a stride or dilation far beyond the image takes little memory") {
  rg::manual_seed(24);
  constexpr std::int64_t far = 20'000;
  for (const std::int64_t groups : {1, 4}) {
    for (const rg::Conv2dOptions& options : {rg::Conv2dOptions{.stride = far, .groups = groups},
                                             {.stride = far, .padding = far, .groups = groups},
                                             {.padding = far, .dilation = far, .groups = groups}}) {
      const rg::Tensor x = rg::randn({1, 4, 3, 3}, {.requires_grad = true}),
                       w = rg::randn({4, 4 / groups, 3, 3}, {.requires_grad = true});
      rg::empty_cache();
      const std::int64_t before = rg::memory_stats().allocated_bytes;
      const rg::Tensor y = conv2d(x, w, {}, options);
      sum(y).backward();
      CHECK(rg::memory_stats().peak_allocated_bytes - before < 100 << 20);
      CHECK(relative_error(y, naive_conv2d(x.detach(), w.detach(), {}, options)) < 5e-6);
    }
  }
}

TEST_CASE("conv2d on random shapes") {
  rg::manual_seed(21);
  for (int i = 0; i < 12; ++i) {
    const auto r = [](std::int64_t high) { return random_size(1, high); };
    const std::int64_t groups = r(2), channels = r(9);
    check_op(conv2d_case({r(3), groups * channels, 4 + r(9), 4 + r(15)},
                         {groups * r(9), channels, r(3), r(3)},
                         {{r(3), r(3)}, {{r(3) - 1, r(3) - 1}, {r(3) - 1, r(3) - 1}}, {r(2), r(2)}, groups}));
  }
}

TEST_CASE("conv1d and transposed conv2d") {
  rg::manual_seed(22);
  check_ops({
      conv1d_case({2, 3, 19}, {4, 3, 5}, {.stride = 2, .padding = {1, 3}}),
      conv1d_case({4, 9}, {2, 2, 2}, {.padding = rg::same_padding, .dilation = 3, .groups = 2}),
      transposed_case({2, 3, 4, 3}, {3, 2, 3, 2}, {2, 2, 6, 4}, {}),
      transposed_case({1, 2, 3, 4}, {2, 3, 3, 3}, {1, 3, 6, 7},
                      {.stride = 2, .padding = 1, .output_padding = {1, 0}}),
      transposed_case({1, 4, 3, 3}, {4, 1, 2, 2}, {1, 2, 8, 3},
                      {.padding = {0, {2, 1}}, .output_padding = {2, 1}, .groups = 2, .dilation = {3, 2}}),
      transposed_case({2, 4, 3, 3}, {4, 1, 2, 2}, {2, 4, 8, 8}, {.stride = 3, .groups = 4}),
      transposed_case({0, 2, 3, 3}, {2, 2, 2, 2}, {0, 2, 4, 4}, {}),
  });
}

TEST_CASE("input that no window reaches gets a zero gradient") {
  const rg::Tensor x = rg::ones({1, 1, 6, 6}, {.requires_grad = true});
  sum(conv2d(x, rg::ones({1, 1, 3, 3}), {}, {.stride = 2})).backward();
  const rg::Tensor line = rg::tensor({1.0, 1.0, 2.0, 1.0, 1.0, 0.0});
  CHECK(same_bits(x.grad().reshape({6, 6}), line.unsqueeze(1) * line));
}

TEST_CASE("a convolution adds to the gradient that a skip connection brought") {
  rg::manual_seed(23);
  OpCase residual = conv2d_case({2, 4, 6, 6}, {4, 4, 3, 3}, {.padding = 1});
  residual.op = [conv = residual.op](const Inputs& x) { return conv(x) + x[0] * 2; };
  residual.reference = [conv = residual.reference](const Inputs& x) { return conv(x) + x[0] * 2; };
  check_op(residual);
}

TEST_CASE("convolution errors show the values") {
  const rg::Tensor x = rg::zeros({32, 3, 28, 28}), w = rg::zeros({16, 3, 3, 3});
  check_error(
      [&] {
        conv2d(x, rg::zeros({16, 1, 3, 3}));
      },
      {"conv2d: input [32, 3, 28, 28] has 3 channels, but weight [16, 1, 3, 3] with groups=1 expects 1"});
  check_error([&] { conv2d(x, w.to(rg::float64)); }, {"float64", "float32"});
  check_error([&] { conv2d(x.to(rg::uint8), w); }, {"uint8"});
  check_error([&] { conv2d(x, w, rg::zeros({15})); }, {"[15]", "[16]"});
  check_error([&] { conv2d(x, w, {}, {.groups = 3}); }, {"groups=3", "[16, 3, 3, 3]"});
  check_error([&] { conv2d(x, w, {}, {.stride = 0}); }, {"stride is [0, 0]"});
  check_error([&] { conv2d(x, w, {}, {.padding = -1}); }, {"padding is [-1, -1, -1, -1]"});
  check_error([&] { conv2d(x, w, {}, {.dilation = INT64_MAX}); }, {"dilation", "1048576"});
  check_error([&] { conv2d(x, w, {}, {.dilation = 14}); }, {"[32, 3, 28, 28]", "smaller", "[14, 14]"});
  check_error([&] { conv2d(x, w, {}, {.stride = 2, .padding = rg::same_padding}); }, {"same", "[2, 2]"});
  check_error([&] { conv1d(x, w); }, {"conv1d", "[N, C, L]"});
  check_error(
      [&] {
        conv_transpose2d(x, rg::zeros({3, 4, 2, 2}), {}, {.output_padding = 1});
      },
      {"output padding 1"});
  check_error([&] { conv_transpose2d(x, rg::zeros({3, 4, 2, 2}), {}, {.padding = 15}); }, {"padding 15"});
}

// Code written for LibTorch means here what it means there, or does not compile.

#include <reelgrad/nn.h>
#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/testing.h"

using namespace rg::testing;

/// Whether the expression compiles, with `x` as a tensor.
#define REELGRAD_COMPILES(...)        \
  [](const auto& x) {                 \
    return requires { __VA_ARGS__; }; \
  }(rg::Tensor())

TEST_CASE("a list of strides is never taken for a stride and a padding") {
  CHECK(REELGRAD_COMPILES(rg::max_pool2d(x, {3, 3}, {.stride = 2})));
  CHECK(!REELGRAD_COMPILES(rg::max_pool2d(x, {3, 3}, {2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::max_pool2d(x, 3, {2, x.size(0)})));
  CHECK(!REELGRAD_COMPILES(rg::max_pool2d_with_indices(x, {3, 3}, {2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::avg_pool2d(x, {3, 3}, {2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::max_pool3d(x, {3, 3, 3}, {2, 2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::max_pool3d_with_indices(x, {3, 3, 3}, {2, 2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::avg_pool3d(x, {3, 3, 3}, {1, 1, 1})));
  CHECK(!REELGRAD_COMPILES(rg::conv2d(x, x, x, {1, 1})));
  CHECK(!REELGRAD_COMPILES(rg::conv3d(x, x, {}, {1, 1, 1})));
  CHECK(!REELGRAD_COMPILES(rg::conv_transpose2d(x, x, x, {2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::conv_transpose3d(x, x, x, {2, 2, 2})));

  CHECK(REELGRAD_COMPILES(rg::nn::MaxPool2d({3, x.dim()})));
  CHECK(REELGRAD_COMPILES(rg::nn::Conv2d(x.dim(), 8, {3, 3}, {.stride = {2, 2}, .bias = false})));
  CHECK(!REELGRAD_COMPILES(rg::nn::MaxPool2d({3, x.dim()}, {2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::nn::AvgPool3d(x.dim(), {1, 1, 1})));
  CHECK(!REELGRAD_COMPILES(rg::nn::Conv2d(x.dim(), 8, {3, 3}, {2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::nn::Conv3d(x.dim(), 8, 3, {2, 2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::nn::ConvTranspose2d(x.dim(), 8, 3, {2, 2})));
  CHECK(!REELGRAD_COMPILES(rg::nn::ConvTranspose3d(x.dim(), 8, 3, {2, 2, 2})));

  const rg::Tensor image = rg::ones({1, 1, 9, 9});
  CHECK(rg::max_pool2d(image, {3, 3}, {2}).shape() == rg::Shape{1, 1, 4, 4});
  CHECK(rg::max_pool2d(image, {3, 3}, {}).shape() == rg::Shape{1, 1, 3, 3});
}

TEST_CASE("other arguments of LibTorch are not taken for something else") {
  CHECK(REELGRAD_COMPILES(rg::var(x, 0), x.index({x, {}, x})));
  CHECK(!REELGRAD_COMPILES(rg::var(x, false)));
  CHECK(!REELGRAD_COMPILES(rg::std(x, true)));
  CHECK(!REELGRAD_COMPILES(x.index({2, x})));
  CHECK(!REELGRAD_COMPILES(x.index_put_({1, x}, 0)));
  CHECK(!REELGRAD_COMPILES(rg::index(x, {2, x})));

  const rg::Tensor x = rg::arange(6).reshape({2, 3});
  CHECK(same_bits(x.slice(1, 2, {}).flatten(), rg::tensor({2, 5})));
  CHECK(same_bits(rg::argmax(x, {}), rg::full({}, 5, {.dtype = rg::int64})));
  CHECK(same_bits(rg::argmin(x, {}, {.keepdim = true}), rg::zeros({1, 1}, {.dtype = rg::int64})));
}

#undef REELGRAD_COMPILES

TEST_CASE("comparisons give bool, with PyTorch's arithmetic") {
  const rg::Tensor x = rg::tensor({-1.0, 2.0}), positive = rg::tensor(std::vector{false, true});
  for (const rg::Tensor& mask : {x > 0, x >= 0, x == 2, x != -1, 0 < x, 0 <= x, x.gt(0), ~(x < 0)})
    CHECK(same_bits(mask, positive));
  CHECK((x > 0).to_vector<bool>() == std::vector{false, true});
  CHECK(((x > 0) * 2 - 1).to_vector<std::int32_t>() == std::vector{-1, 1});
  CHECK(same_bits(rg::bitwise_not(x > 0), x < 0));
  CHECK(same_bits(positive & true, positive));
  CHECK(same_bits(rg::where(x > 0, true, false), positive));
  CHECK(same_bits(x * true, x));
  CHECK(same_bits(~rg::tensor({0, 5}), rg::tensor({-1, -6})));
  check_error([&] { (x > 0) - (x < 0); }, {"sub", "bool"});

  const rg::Tensor bytes = rg::tensor({0, 7}, {.dtype = rg::uint8});
  CHECK(same_bits(bytes.any(), rg::ones({}, {.dtype = rg::uint8})));
  CHECK(same_bits(bytes.all(), rg::zeros({}, {.dtype = rg::uint8})));
}

TEST_CASE("arange and linspace give PyTorch's values") {
  CHECK(same_bits(rg::arange(2, 5), rg::tensor({2, 3, 4})));
  CHECK(same_bits(rg::arange(std::size_t{2}, {}), rg::tensor({0, 1})));
  CHECK(same_bits(rg::arange(5, 0, -2), rg::tensor({5, 3, 1})));
  CHECK(same_bits(rg::arange(2.5), rg::tensor({0.0, 1.0, 2.0})));
  CHECK(same_bits(rg::arange(0, 1, 0.25), rg::tensor({0.0, 0.25, 0.5, 0.75})));
  CHECK(rg::arange(0, 1, 0.1).numel() == 10);
  CHECK(rg::arange(3, 3).numel() == 0);
  CHECK(rg::arange(2.0, {.requires_grad = true}).requires_grad());
  CHECK(same_bits(rg::arange(-0.9, 2.1, 2, {.dtype = rg::int64}), rg::tensor({0})));
  CHECK(same_bits(rg::arange(-0.9, 2.1, 2, {.dtype = rg::int32}), rg::tensor({0, 2}, {.dtype = rg::int32})));
  CHECK(
      same_bits(rg::arange(INT64_MAX - 2, INT64_MAX), rg::tensor(std::vector{INT64_MAX - 2, INT64_MAX - 1})));
  check_error([] { rg::arange(0, 3, 0); }, {"arange", "step 0"});
  check_error([] { rg::arange(3, 0); }, {"arange", "from 3 to 0"});
  check_error([] { rg::arange(0, 1, 0.25, {.dtype = rg::int64}); }, {"arange", "0.25", "int64"});
  check_error([] { rg::arange(0, INFINITY); }, {"arange", "inf"});
  check_error([] { rg::arange(NAN); }, {"arange", "nan"});

  CHECK(same_bits(rg::linspace(-1, 1, 5), rg::tensor({-1.0, -0.5, 0.0, 0.5, 1.0})));
  CHECK(rg::linspace(0.1, 0.7, 50, {.dtype = rg::float64})[49].item() == 0.7);
  CHECK(same_bits(rg::linspace(3, 9, 1), rg::tensor({3.0})));
  CHECK(rg::linspace(3, 9, 0).numel() == 0);
  CHECK(same_bits(rg::linspace(-0.9, 5.9, 4, {.dtype = rg::int64}), rg::tensor({0, 1, 3, 5})));
  check_error([] { rg::linspace(0, 1, -1); }, {"linspace", "-1"});
}

TEST_CASE("allclose and equal") {
  const rg::Tensor a = rg::tensor({1.0, 100.0, INFINITY}, {.requires_grad = true}), nan = rg::full({1}, NAN);
  CHECK(rg::allclose(a, rg::tensor({1.0, 100.0005, INFINITY})));
  CHECK(!a.allclose(rg::tensor({1.0005, 100.0, INFINITY})));
  CHECK(a.allclose(a + 0.01, 0, 0.02));
  CHECK(!a.allclose(rg::tensor({1.0, 100.0, -INFINITY}), 1));
  CHECK(rg::allclose(rg::ones({2}), rg::full({}, 2), 0.5));  // relative to the second
  CHECK(!rg::allclose(rg::full({}, 2), rg::ones({2}), 0.5));
  CHECK(rg::allclose(rg::tensor({3}, {.dtype = rg::uint8}), rg::tensor({4}, {.dtype = rg::uint8}), 0, 1));
  CHECK(!rg::allclose(nan, nan));
  CHECK(rg::allclose(nan, nan, 0, 0, true));
  check_error([&] { rg::allclose(a, a, -1); }, {"rtol -1"});

  CHECK(rg::equal(a, a.clone()));
  CHECK(rg::equal(rg::ones({0}), rg::ones({0})));
  CHECK(!a.equal(a * 2));
  CHECK(!rg::equal(rg::ones({2}), rg::ones({1, 2})));
  CHECK(!nan.equal(nan));
}

TEST_CASE("mm multiplies matrices only") {
  const rg::Tensor a = rg::arange(4.0).reshape({2, 2});
  CHECK(same_bits(a.mm(a).flatten(), rg::tensor({2.0, 3.0, 6.0, 11.0})));
  check_error([&] { rg::mm(a, a[0]); }, {"mm", "[2, 2]", "[2]"});
}

TEST_CASE("uniform_ fills in place") {
  rg::manual_seed(0);
  const rg::Tensor x = rg::zeros({2, 4000});
  x[1].uniform_(0.8, 1);
  CHECK(x[0].abs().max().item() == 0);
  CHECK(x[1].min().item<float>() >= 0.8F);
  CHECK(x[1].max().item() <= 1);
  CHECK(std::abs(x[1].mean().item() - 0.9) < 0.005);
  CHECK(std::abs(x[1].std().item() - 0.2 / std::sqrt(12)) < 0.002);
  check_error([&] { x.uniform_(1, 0); }, {"uniform_", "1 to 0"});
  check_error([] { rg::arange(2).uniform_(); }, {"uniform_", "int64"});
  check_error([] { rg::ones({2}, {.requires_grad = true}).uniform_(); }, {"no_grad"});
}

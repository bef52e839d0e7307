#include "ops/src/norm/batch_norm.h"

#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

/// The inputs are x, running mean, running variance, weight and bias.
rg::Tensor naive_batch_norm(const Inputs& in, const rg::BatchNormOptions& o) {
  const std::int64_t channels = in[0].size(1), count = in[0].numel();
  rg::Tensor y = in[0].clone();
  double* values = y.mutable_data<double>();
  for (std::int64_t c = 0; c < channels && count > 0; ++c) {
    std::vector<double*> mine;
    for (std::int64_t i = 0, plane = count / channels / y.size(0); i < count; ++i) {
      if (i / plane % channels == c) mine.push_back(values + i);
    }
    double mean = 0, variance = 0;
    for (const double* x : mine) mean += *x / static_cast<double>(mine.size());
    for (const double* x : mine) variance += (*x - mean) * (*x - mean) / static_cast<double>(mine.size());
    if (in[1].defined() && (!o.training || o.use_global_stats))
      mean = element(in[1], {c}), variance = element(in[2], {c});
    const double scale = in[3].defined() && !o.fix_gamma ? element(in[3], {c}) : 1,
                 shift = in[4].defined() ? element(in[4], {c}) : 0;
    for (double* x : mine) {
      *x = (*x - mean) / std::sqrt(variance + o.eps) * scale + shift;
      if (o.relu) *x = std::max(*x, 0.0);
    }
  }
  return y;
}

/// `given` has r for running statistics, w for a weight and b for a bias. A scale of 1 would hide a missing
/// factor.
OpCase batch_norm_case(const rg::Shape& input, const rg::BatchNormOptions& options,
                       std::string_view given = "rwb") {
  const rg::Shape channels = {input[1]};
  const auto optional = [&](char which, const rg::Tensor& tensor) {
    return given.find(which) != std::string_view::npos ? tensor : rg::Tensor();
  };
  const rg::Tensor signs = where(rg::rand(channels) < 0.4, -1.0, 1.0);
  return {
      .name = "batch_norm",
      .op =
          [=](const Inputs& x) {
            const auto copy = [](const rg::Tensor& running) {
              return running.defined() ? running.clone() : running;
            };
            return batch_norm(x[0], copy(x[1]), copy(x[2]), x[3], x[4], options);
          },
      .inputs = {rg::randn(input) * 2 + 1, optional('r', rg::randn(channels)),
                 optional('r', rg::rand(channels) + 0.5), optional('w', signs * (rg::rand(channels) + 2.5)),
                 optional('b', rg::rand(channels) - 2.5)},
      .reference = [=](const Inputs& x) { return naive_batch_norm(x, options); },
      .tolerance = 5e-6,
      .constants = options.fix_gamma ? std::vector<std::size_t>{1, 2, 3} : std::vector<std::size_t>{1, 2}};
}

OpCase pooled_case(const rg::Shape& input, const rg::BatchNormOptions& options, rg::Size2d kernel,
                   const rg::MaxPool2dOptions& pool = {}) {
  OpCase op_case = batch_norm_case(input, options);
  op_case.op = [=](const Inputs& x) {
    return max_pool2d(batch_norm(x[0], x[1].clone(), x[2].clone(), x[3], x[4], options), kernel, pool);
  };
  op_case.reference = [=](const Inputs& x) { return max_pool2d(naive_batch_norm(x, options), kernel, pool); };
  return op_case;
}

const rg::BatchNormOptions in_training = {.training = true};

rg::Tensor normalized(const rg::Tensor& x) { return batch_norm(x, {}, {}, {}, {}, in_training); }

}  // namespace

TEST_CASE("batch norm with each option and rank") {
  rg::manual_seed(40);
  const rg::BatchNormOptions relu = {.training = true, .relu = true};
  check_ops({
      batch_norm_case({7, 3}, in_training),
      batch_norm_case({19, 18}, relu),
      batch_norm_case({3, 2, 5}, relu, "w"),
      batch_norm_case({2, 3, 4, 5}, in_training, "b"),
      batch_norm_case({2, 2, 3, 2, 3}, relu),
      batch_norm_case({1, 3, 2, 3}, {}, ""),
      batch_norm_case({2, 3, 3, 7}, {.eps = 0.1, .relu = true}),
      batch_norm_case({1, 3, 1, 1}, {}),
      batch_norm_case({2, 3, 17}, {.training = true, .use_global_stats = true}),
      batch_norm_case({2, 3, 17}, {.training = true, .fix_gamma = true}),
      batch_norm_case({0, 5, 9}, relu),
      batch_norm_case({2, 3, 4500}, in_training),
      batch_norm_case({70, 9, 65}, in_training),
      pooled_case({2, 3, 4, 6}, relu, 2),
      pooled_case({2, 9, 7, 9}, relu, 3, {.stride = 2, .padding = 1}),
      pooled_case({3, 4, 3, 3}, in_training, 2, {.ceil_mode = true}),
      pooled_case({2, 4, 5, 5}, {.relu = true}, 2),
      pooled_case({0, 4, 4, 4}, relu, 2),
  });
}

TEST_CASE("batch norm on random shapes") {
  rg::manual_seed(41);
  for (int i = 0; i < 12; ++i) {
    check_op(batch_norm_case({random_size(3, 5), random_size(1, 5), random_size(2, 70)},
                             {.training = i % 4 != 0, .relu = i % 2 == 0}));
  }
}

TEST_CASE("sums that convolutions take for batch norm give the same results") {
  rg::manual_seed(42);
  for (const bool pooled : {false, true}) {
    const rg::BatchNormOptions options = {.training = true, .relu = true};
    // Batch norm's output is used twice, so the sums are of a gradient that the second convolution adds to.
    const auto chain = [=](const Inputs& x, bool fused) {
      const rg::Tensor y = conv2d(x[0], x[1]);
      if (!fused) (void)y.data_ptr();
      const rg::Tensor a = pooled ? max_pool2d(batch_norm(y, {}, {}, x[2], x[3], options), 2)
                                  : batch_norm(y, {}, {}, x[2], x[3], options);
      const rg::Tensor earlier =
          pooled ? a * 3
                 : rg::zeros({}, {.dtype = a.dtype()});  // reaches the gradient after the sums were taken
      const rg::Tensor convolved = conv2d(a, x[4], {}, {.padding = 1});
      return convolved + a * 2 + earlier;
    };
    // Batch norm cancels a filter's gradient along the filter, so very short ones can leave mostly rounding.
    check_op({.name = "conv2d, batch_norm, conv2d",
              .op = [=](const Inputs& x) { return chain(x, true); },
              .inputs = {rg::randn({1, 8, 14, 16}), rg::randn({3, 8, 1, 1}), rg::tensor({2.0, -1.5, 0.5}),
                         rg::randn({3}), rg::randn({3, 3, 3, 3})},
              .reference = [=](const Inputs& x) { return chain(x, false); }});
  }
}

TEST_CASE("a gradient that outlives its batch norm brings no sums to a later one") {
  rg::manual_seed(45);
  const auto new_input = [] { return rg::randn({2, 4, 8, 8}, {.requires_grad = true}); };
  const rg::Tensor weight = rg::randn({4, 4, 3, 3});
  const rg::Tensor kept = [&] {
    const rg::Tensor y = normalized(new_input());
    return rg::autograd::grad({sum(conv2d(y, weight))}, {y})[0];
  }();
  std::vector<rg::Tensor> outputs;  // all alive, so that one takes the place of the first in memory
  for (int i = 0; i < 50; ++i) {
    const rg::Tensor x = new_input();
    outputs.push_back(normalized(x));
    const auto gradient = [&](const rg::Tensor& dy) {
      return rg::autograd::grad({outputs.back()}, {x}, {.grad_outputs = {dy}, .retain_graph = true})[0];
    };
    CHECK(same_bits(gradient(kept), gradient(kept.clone())));
  }
}

TEST_CASE("a large mean does not spoil the variance") {
  rg::manual_seed(43);
  on_each_isa([] {
    const rg::Tensor x = rg::randn({16, 1, 20, 20}) + 10000;
    for (const rg::Tensor& input : {x, conv2d(x, rg::ones({1, 1, 1, 1})), x.reshape({-1, 1})}) {
      const rg::Tensor y = normalized(input).to(rg::float64);
      CHECK(std::abs(mean(y).item()) < 1e-3);
      CHECK(std::abs(std::sqrt(mean(y * y).item()) - 1) < 1e-3);
    }
  });
}

TEST_CASE("a constant channel gives zeros and finite gradients") {
  const rg::Tensor x = rg::full({4, 1, 5, 5}, 100, {.requires_grad = true}), y = normalized(x);
  CHECK(max(abs(y)).item() < 1e-3);
  y.backward(rg::randn(y.shape()));
  CHECK(std::isfinite(sum(x.grad()).item()));
}

TEST_CASE("running statistics") {
  const rg::Tensor mean = rg::zeros({1}), variance = rg::ones({1}),
                   x = rg::tensor({0.0, 2.0}).reshape({2, 1});
  const auto run = [&](const rg::Tensor& input, const rg::BatchNormOptions& options) {
    return batch_norm_with_stats(input, mean, variance, {}, {}, options);
  };
  SUBCASE("take the unbiased variance, and the batch's own are returned") {
    const rg::BatchNormResult result = run(x, {.training = true, .momentum = 1, .eps = 0});
    CHECK(result.output.to_vector<float>() == std::vector<float>{-1, 1});
    CHECK(variance.item() == 2);
    CHECK(result.mean.item() == 1);
    CHECK(run(x * 4, {.training = true, .eps = 0}).invstd.item() == 0.25);
  }
  SUBCASE("or the biased one") {
    run(x * 3, {.training = true, .momentum = 1, .biased_running_var = true});
    CHECK(variance.item() == 9);
  }
  SUBCASE("move by the momentum") {
    run(x + 9, in_training);
    CHECK(mean.item() == 1);
  }
  SUBCASE("stay as they are in evaluation, when frozen, and for an empty batch") {
    run(x, {});
    run(x, {.training = true, .use_global_stats = true});
    CHECK(run(rg::zeros({0, 1, 9}), in_training).output.shape() == rg::Shape{0, 1, 9});
    CHECK(mean.item() == 0);
    CHECK(variance.item() == 1);
  }
}

TEST_CASE("gradients of scale and shift add up over passes, and a fixed scale gets none") {
  rg::manual_seed(44);
  const rg::Tensor x = rg::randn({4, 2, 3}), dy = rg::randn(x.shape());
  const rg::Tensor weight = rg::full({2}, 3, {.requires_grad = true}),
                   bias = rg::full({2}, -2, {.requires_grad = true});
  const auto once =
      rg::autograd::grad({batch_norm(x, {}, {}, weight, bias)}, {weight, bias}, {.grad_outputs = {dy}});
  for (int pass = 0; pass < 3; ++pass) batch_norm(x, {}, {}, weight, bias).backward(dy);
  CHECK(relative_error(weight.grad(), once[0] * 3) < 1e-6);
  CHECK(relative_error(bias.grad(), once[1] * 3) < 1e-6);
  weight.set_grad({});
  batch_norm(x, {}, {}, weight, bias, {.fix_gamma = true}).backward(dy);
  CHECK_FALSE(weight.grad().defined());
}

TEST_CASE("with a scale of zero, fused pooling still sends the gradient to each window's first element") {
  const rg::Tensor x = rg::tensor({1.0, 4.0, 2.0, 3.0}).reshape({1, 1, 2, 2}),
                   weight = rg::zeros({1}, {.requires_grad = true});
  max_pool2d(batch_norm(x, {}, {}, weight, {}, in_training), 2).backward();
  CHECK(weight.grad().item() == doctest::Approx(normalized(x).flatten().select(0, 0).item()));
}

TEST_CASE("batch norm errors show the values") {
  const rg::Tensor x = rg::zeros({2, 3, 4}), three = rg::ones({3});
  check_error(
      [&] {
        normalized(rg::zeros({1, 3, 1, 1}));
      },
      {"[1, 3, 1, 1]", "one value per channel", "no variance"});
  check_error([&] { normalized(three); }, {"[3]", "[N, C, ...]"});
  check_error([&] { batch_norm(x, three, three, rg::ones({4})); }, {"3 channels", "weight is [4]"});
  check_error([&] { batch_norm(x, three, three.to(rg::float64)); }, {"running_var", "float64"});
  check_error([&] { batch_norm(x, three, {}); }, {"both"});
  check_error([&] { batch_norm(x, {}, {}, {}, {}, {.use_global_stats = true}); }, {"use_global_stats"});
}

#include <reelgrad/ops.h>

#include <cmath>
#include <map>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

using RowOf = std::function<std::int64_t(std::int64_t position)>;

/// Normalises the elements that `row_of` puts together. The weight and the bias broadcast from
/// `affine_shape`.
rg::Tensor naive_row_norm(const Inputs& in, const RowOf& row_of, const rg::Shape& affine_shape, double eps) {
  const std::vector<double> x = in[0].to_vector<double>();
  std::map<std::int64_t, std::vector<double>> rows;
  for (std::int64_t i = 0; i < std::ssize(x); ++i) rows[row_of(i)].push_back(x[i]);
  std::map<std::int64_t, std::pair<double, double>> moments;
  for (const auto& [row, values] : rows) {
    auto& [mean, variance] = moments[row];
    for (const double value : values) mean += value / std::ssize(values);
    for (const double value : values) variance += (value - mean) * (value - mean) / std::ssize(values);
  }
  const rg::Tensor weight = in[1].defined() ? in[1].reshape(affine_shape) : rg::ones({});
  const rg::Tensor bias = in[2].defined() ? in[2].reshape(affine_shape) : rg::zeros({});
  std::int64_t i = -1;
  return tabulate(in[0].shape(), [&](const rg::Shape& index) {
    const auto [mean, variance] = moments[row_of(++i)];
    return (x[i] - mean) / std::sqrt(variance + eps) * element(weight, index) + element(bias, index);
  });
}

Inputs norm_inputs(const rg::Shape& shape, const rg::Shape& affine, bool weight = true, bool bias = true) {
  return {rg::randn(shape) * 2 + 1, weight ? rg::randn(affine) : rg::Tensor(),
          bias ? rg::randn(affine) : rg::Tensor()};
}

rg::Tensor naive_group_norm(const Inputs& in, std::int64_t groups, double eps) {
  rg::Shape column = {in[0].size(1)};
  while (column.size() < in[0].dim() - 1) column.push_back(1);
  return naive_row_norm(
      in, [&](std::int64_t i) { return i / (in[0].numel() / in[0].size(0) / groups); }, column, eps);
}

OpCase group_norm_case(const rg::Shape& shape, std::int64_t groups, bool weight = true, bool bias = true) {
  return {"group_norm", [=](const Inputs& in) { return rg::group_norm(in[0], groups, in[1], in[2], 1e-3); },
          norm_inputs(shape, {shape[1]}, weight, bias),
          [=](const Inputs& in) { return naive_group_norm(in, groups, 1e-3); }};
}

/// With `channels_first`, the input is [N, C, H, W] and is permuted to [N, H, W, C] first.
OpCase layer_norm_case(const rg::Shape& shape, const rg::Shape& last, bool channels_first = false,
                       bool affine = true) {
  const auto arranged = [=](const rg::Tensor& x) { return channels_first ? x.permute({0, 2, 3, 1}) : x; };
  return {"layer_norm", [=](const Inputs& in) { return rg::layer_norm(arranged(in[0]), last, in[1], in[2]); },
          norm_inputs(shape, last, affine, affine),
          [=](const Inputs& in) {
            return naive_row_norm(
                {arranged(in[0]), in[1], in[2]}, [&](std::int64_t i) { return i / last.numel(); }, last,
                1e-5);
          }};
}

OpCase normalize_case(const rg::Shape& shape, const rg::NormalizeOptions& options) {
  return {"normalize",
          [=](const Inputs& in) { return rg::normalize(in[0], options); },
          {rg::randn(shape)},
          [=](const Inputs& in) {
            return tabulate(shape, [&](const rg::Shape& index) {
              double total = 0, largest = 0;
              rg::Shape at = index;
              for (at[options.dim] = 0; at[options.dim] < shape[options.dim]; ++at[options.dim]) {
                total += std::pow(std::abs(element(in[0], at)), options.p);
                largest = std::max(largest, std::abs(element(in[0], at)));
              }
              const double norm = std::isinf(options.p) ? largest : std::pow(total, 1 / options.p);
              return element(in[0], index) / std::max(norm, options.eps);
            });
          }};
}

OpCase response_norm_case(const rg::Shape& shape, std::int64_t size) {
  return {"local_response_norm",
          [=](const Inputs& in) {
            return rg::local_response_norm(in[0], size, {0.5, 0.75, 2});
          },
          {rg::randn(shape)},
          [=](const Inputs& in) {
            return tabulate(shape, [&](const rg::Shape& index) {
              double squares = 0;
              rg::Shape at = index;
              for (at[1] = index[1] - size / 2; at[1] <= index[1] + (size - 1) / 2; ++at[1])
                squares += at[1] >= 0 && at[1] < shape[1] ? std::pow(element(in[0], at), 2) : 0;
              return element(in[0], index) / std::pow(2 + 0.5 * squares / size, 0.75);
            });
          }};
}

}  // namespace

TEST_CASE("group, layer and instance norm match their definitions") {
  rg::manual_seed(0);
  check_ops(
      {group_norm_case({2, 6, 5, 7}, 3),
       group_norm_case({3, 4, 3}, 1, false, true),
       group_norm_case({2, 4, 2, 3, 3}, 4, true, false),
       group_norm_case({5, 38}, 2),
       group_norm_case({1, 4, 90, 91}, 4),  // a sample is cut into tasks
       layer_norm_case({7}, {7}),
       layer_norm_case({2, 3, 5, 9}, {5, 9}),
       layer_norm_case({3, 40}, {40}, false, false),
       layer_norm_case({2, 19, 3, 3}, {19}, true),
       layer_norm_case({3, 35, 13, 14}, {35}, true),  // tasks and blocks end inside an image
       {"instance_norm", [](const Inputs& in) { return rg::instance_norm(in[0], {}, {}, in[1], in[2]); },
        norm_inputs({2, 3, 4, 9}, {3}), [](const Inputs& in) { return naive_group_norm(in, 3, 1e-5); }}});
}

TEST_CASE("a row far from zero keeps its variance, and an empty batch has zero gradients") {
  rg::manual_seed(0);
  const rg::Tensor x = rg::randn({2, 5000}) + 1e4;
  on_each_isa([&] {
    const rg::Tensor y = rg::layer_norm(x, {5000}).to(rg::float64),
                     centred = y - rg::mean(y, 1, {.keepdim = true});
    CHECK(relative_error(rg::mean(centred * centred, 1), rg::ones({2})) < 2e-5);
  });
  const rg::Tensor weight = rg::ones({4}, {.requires_grad = true});
  rg::sum(rg::group_norm(rg::zeros({0, 4, 3}), 2, weight)).backward();
  CHECK(same_bits(weight.grad(), rg::zeros({4})));
}

TEST_CASE("instance norm keeps running statistics, and uses them on request") {
  const rg::Tensor x = rg::tensor({1.0, 3.0, 0.0, 8.0}).reshape({2, 1, 2});
  const rg::Tensor mean = rg::zeros({1}), variance = rg::ones({1});
  rg::instance_norm(x, mean, variance, {}, {}, {.momentum = 0.5});
  CHECK(mean.item() == doctest::Approx(1.5));
  CHECK(variance.item() == doctest::Approx(9));  // halfway from 1 to the mean of 2 and 32
  const rg::Tensor y = rg::instance_norm(x, mean, variance, {}, {}, {.use_input_stats = false, .eps = 0});
  CHECK(relative_error(y, (x - 1.5) / 3) < 1e-6);
}

TEST_CASE("normalize and local response norm match their definitions") {
  rg::manual_seed(0);
  check_ops({normalize_case({3, 9}, {}), normalize_case({2, 3, 4}, {.p = 1, .dim = -1}),
             normalize_case({4, 3}, {.p = 3, .dim = 0}), normalize_case({3, 5}, {.p = INFINITY}),
             normalize_case({3, 2}, {.eps = 10}), response_norm_case({2, 7, 3, 4}, 5),
             response_norm_case({2, 3, 11}, 4), response_norm_case({1, 4, 2, 2, 2}, 1)});
  const rg::Tensor zeros = rg::zeros({1, 2}, {.requires_grad = true});
  rg::sum(rg::normalize(zeros, {.eps = 0.5})).backward();
  CHECK(same_bits(zeros.grad(), rg::full({1, 2}, 2)));
}

TEST_CASE("normalisations name what does not fit") {
  const rg::Tensor x = rg::zeros({2, 6, 4});
  check_error([&] { rg::group_norm(x, 4); }, {"num_groups=4", "6 channels"});
  check_error([&] { rg::group_norm(x, 2, rg::ones({2})); }, {"weight is [2]", "needs [6]"});
  check_error([&] { rg::layer_norm(x, {6}); }, {"normalized_shape [6]", "[2, 6, 4]"});
  check_error([&] { rg::layer_norm(x, {4}, {}, rg::ones({4}, {.dtype = rg::float64})); },
              {"bias", "float64"});
  check_error([&] { rg::instance_norm(rg::zeros({2, 6, 1})); }, {"more than one value"});
  check_error([&] { rg::instance_norm(x, {}, {}, {}, {}, {.use_input_stats = false}); },
              {"running statistics"});
  check_error([&] { rg::normalize(x, {.p = 0}); }, {"p is 0"});
  check_error([&] { rg::local_response_norm(x, 0); }, {"size is 0"});
}

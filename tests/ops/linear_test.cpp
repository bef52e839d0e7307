#include <reelgrad/ops.h>

#include <thread>

#include "core/src/tensor_impl.h"
#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

rg::Tensor naive_matmul(const rg::Tensor& a, const rg::Tensor& b) {
  const auto leading = [](const rg::Tensor& x) {
    return rg::Shape(std::span(x.shape().begin(), x.shape().end() - 2));
  };
  rg::Shape shape = rg::detail::broadcast_shapes("reference", leading(a), leading(b));
  shape.push_back(a.size(-2));
  shape.push_back(b.size(-1));
  const std::int64_t last = shape.size() - 1, depth = a.size(-1);
  return tabulate(shape, [&](const rg::Shape& index) {
    rg::Shape left = index, right = index;
    double total = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      left[last] = right[last - 1] = k;
      total += element(a, left) * element(b, right);
    }
    return total;
  });
}

OpCase linear_case(const rg::Shape& input, std::int64_t outputs, bool bias, rg::LinearOptions options = {}) {
  return {.name = "linear",
          .op = [=](const Inputs& x) { return linear(x[0], x[1], x[2], options); },
          .inputs = {rg::randn(input), rg::randn({outputs, input[input.size() - 1]}),
                     bias ? rg::randn({outputs}) : rg::Tensor()},
          .reference =
              [=](const Inputs& x) {
                const auto finish = each_element([=](const auto& e) {
                  return options.relu && e[0] + e[1] < 0 ? (e[0] + e[1]) * options.negative_slope
                                                         : e[0] + e[1];
                });
                return finish({naive_matmul(x[0].unsqueeze(-2), x[1].transpose(0, 1)).squeeze(-2),
                               bias ? x[2] : rg::zeros({})});
              },
          .tolerance = 5e-6};
}

}  // namespace

TEST_CASE("linear, at sizes that split rows, columns and depth") {
  rg::manual_seed(6);
  const rg::LinearOptions relu = {.relu = true}, leaky = {.relu = true, .negative_slope = 0.2};
  check_ops({
      linear_case({2, 3}, 4, true),
      linear_case({5}, 3, true, leaky),
      linear_case({2, 3, 4}, 5, false, relu),
      linear_case({4, 3}, 2, true, {.relu = true, .negative_slope = -1}),
      linear_case({3, 1}, 1, true),
      linear_case({0, 3}, 4, true, relu),
      linear_case({3, 0}, 4, true, relu),
      linear_case({3, 2}, 0, true),
      linear_case({1, 300}, 250, true, relu),
      linear_case({270, 15}, 260, true, leaky),
      linear_case({9, 3100}, 40, true, relu),
      linear_case({1700, 18}, 19, false),
  });
  for (int i = 0; i < 8; ++i) {
    check_op(linear_case({random_size(1, 35), random_size(1, 35)}, random_size(1, 35), i % 2 == 0,
                         {.relu = i % 3 == 0}));
  }
}

TEST_CASE("a layer used twice adds to the gradients so far") {
  rg::manual_seed(7);
  check_op({"linear twice",
            [](const Inputs& x) { return linear(linear(x[0], x[1]), x[1]) + linear(x[0], x[1]); },
            {rg::randn({3, 4}), rg::randn({4, 4})},
            [](const Inputs& x) {
              const rg::Tensor once = naive_matmul(x[0], x[1].transpose(0, 1));
              return naive_matmul(once, x[1].transpose(0, 1)) + once;
            }});
}

TEST_CASE("a transposed weight is read with no copy, and a scattered one is logged") {
  std::string log;
  rg::set_log_sink([&](rg::LogLevel, std::string_view message) { log += message; });
  rg::set_log_level(rg::LogLevel::debug);
  const rg::Tensor x = rg::randn({4, 3}, {.requires_grad = true}),
                   w = rg::randn({3, 6}, {.requires_grad = true});
  linear(x, w.transpose(0, 1)).backward(rg::ones({4, 6}));
  CHECK(log.empty());
  linear(x, w.slice(1, 0, 6, 2));
  CHECK(log.find("linear: layout copy") != std::string::npos);
  rg::set_log_level(rg::LogLevel::off);
  rg::set_log_sink({});
}

TEST_CASE("matmul") {
  rg::manual_seed(8);
  const auto product = [](const Inputs& x) { return matmul(x[0], x[1]); };
  const std::pair<rg::Shape, rg::Shape> shapes[] = {
      {{2, 3}, {3, 4}},       {{2, 3, 4}, {4, 5}},    {{3, 4}, {2, 4, 1}},       {{2, 1, 3, 4}, {3, 4, 2}},
      {{0, 2, 3}, {0, 3, 2}}, {{2, 2, 0}, {2, 0, 3}}, {{40, 33, 9}, {40, 9, 17}}};
  for (const auto& pair : shapes) {
    check_op({"matmul", product, {rg::randn(pair.first), rg::randn(pair.second)}, [](const Inputs& x) {
                return naive_matmul(x[0], x[1]);
              }});
  }
  check_ops({
      {"vector times matrices",
       product,
       {rg::randn({3}), rg::randn({2, 3, 4})},
       [](const Inputs& x) { return naive_matmul(x[0].unsqueeze(0), x[1]).squeeze(1); }},
      {"dot product",
       product,
       {rg::rand({5}), rg::rand({5})},
       [](const Inputs& x) { return naive_matmul(x[0].unsqueeze(0), x[1].unsqueeze(1)).reshape({}); }},
  });
}

TEST_CASE("host threads that multiply at once get the bits that they get alone") {
  INFO(rg::blas_info());
  const rg::Tensor x = rg::randn({128, 128}), alone = linear(x, x);
  int wrong[4] = {};
  std::vector<std::thread> threads;
  for (int& count : wrong) {
    threads.emplace_back([&, result = &count] {
      for (int i = 0; i < 200; ++i) *result += same_bits(linear(x, x), alone) ? 0 : 1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const int count : wrong) CHECK(count == 0);
}

TEST_CASE("errors of linear and matmul show the values") {
  check_error(
      [] {
        linear(rg::ones({2, 3}), rg::ones({4, 5}));
      },
      {"linear", "[2, 3] has 3 features", "expects 5"});
  check_error(
      [] {
        linear(rg::ones({2, 3}), rg::ones({4, 3}), rg::ones({3}));
      },
      {"bias is [3]", "4 outputs"});
  check_error(
      [] {
        linear(rg::ones({3}), rg::ones({4, 3}, {.dtype = rg::float64}));
      },
      {"float64", "float32"});
  check_error([] { matmul(rg::ones({2, 3}), rg::ones({2, 3})); }, {"matmul", "[2, 3]"});
  check_error([] { matmul(rg::ones({2, 1, 1}), rg::ones({3, 1, 1})); }, {"matmul", "[2]", "[3]"});
}

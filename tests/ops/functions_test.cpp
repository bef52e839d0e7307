#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

struct FunctionRow {
  const char* name;
  std::function<rg::Tensor(const rg::Tensor&)> op;
  double (*reference)(double);
  bool positive = false;
};

double naive_softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

std::vector<FunctionRow> function_table() {
  using rg::Tensor;
  return {
      {"erf", rg::erf, [](double x) { return std::erf(x); }},
      {"sin", rg::sin, [](double x) { return std::sin(x); }},
      {"cos", rg::cos, [](double x) { return std::cos(x); }},
      {"log1p", rg::log1p, [](double x) { return std::log1p(x); }, true},
      {"expm1", rg::expm1, [](double x) { return std::expm1(x); }},
      {"rsqrt", rg::rsqrt, [](double x) { return 1 / std::sqrt(x); }, true},
      {"reciprocal", rg::reciprocal, [](double x) { return 1 / x; }, true},
      {"square", rg::square, [](double x) { return x * x; }},
      {"round", rg::round, [](double x) { return std::nearbyint(x); }},
      {"floor", rg::floor, [](double x) { return std::floor(x); }},
      {"ceil", rg::ceil, [](double x) { return std::ceil(x); }},
      {"trunc", rg::trunc, [](double x) { return std::trunc(x); }},
      {"sign", rg::sign, [](double x) { return (x > 0 ? 1.0 : 0.0) - (x < 0 ? 1 : 0); }},
      {"hardtanh", [](const Tensor& x) { return rg::hardtanh(x, -0.5, 2); },
       [](double x) { return std::clamp(x, -0.5, 2.0); }},
      {"relu6 of a temporary", [](const Tensor& x) { return rg::relu6(x * 4); },
       [](double x) { return std::clamp(4 * x, 0.0, 6.0); }},
      {"hardsigmoid", rg::hardsigmoid, [](double x) { return std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {"hardswish", rg::hardswish, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
      {"elu", [](const Tensor& x) { return rg::elu(x, 0.5); },
       [](double x) { return x > 0 ? x : std::expm1(x) / 2; }},
      {"celu", [](const Tensor& x) { return rg::celu(x, 2); },
       [](double x) { return x > 0 ? x : 2 * std::expm1(x / 2); }},
      {"selu", rg::selu,
       [](double x) { return 1.0507009873554805 * (x > 0 ? x : 1.6732632423543772 * std::expm1(x)); }},
      {"softplus", [](const Tensor& x) { return rg::softplus(x, {.beta = 2, .threshold = 5}); },
       [](double x) { return 2 * x > 5 ? x : naive_softplus(2 * x) / 2; }},
      {"log_sigmoid", rg::log_sigmoid, [](double x) { return -naive_softplus(-x); }},
      {"mish", rg::mish, [](double x) { return x * std::tanh(naive_softplus(x)); }},
  };
}

double naive_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

}  // namespace

TEST_CASE("further functions and activations of one tensor") {
  rg::manual_seed(1);
  for (const FunctionRow& row : function_table()) {
    for (const rg::Shape& shape : {rg::Shape{}, {0, 3}, {3, 91}}) {
      check_op({.name = row.name,
                .op = [&](const Inputs& x) { return row.op(x[0]); },
                .inputs = {row.positive ? rg::rand(shape) * 3 + 0.1 : rg::randn(shape) * 2},
                .reference = each_element([&](const auto& x) { return row.reference(x[0]); }),
                .floor = 1});
    }
  }
}

TEST_CASE("further functions agree with the C library on NaN, infinities, halves and extremes") {
  on_each_isa([] {
    for (const FunctionRow& row : function_table()) {
      for (const float x : {NAN, INFINITY, -INFINITY, 0.0F, -1.0F, 0.5F, 0.49999997F, -2.5F, 1e-9F, -1e-3F,
                            80.0F, -80.0F, 200.0F, -200.0F, 5e4F, 1e30F, -1e30F}) {
        INFO(std::string(row.name), " of ", x);
        CHECK(relative_error(row.op(rg::full({}, x)), rg::full({}, row.reference(x)), 1e-20) <= 2e-6);
      }
    }
  });
}

TEST_CASE("gradients on the kinks are PyTorch's") {
  const auto slopes = [](const std::function<rg::Tensor(const rg::Tensor&)>& op, bool create_graph) {
    const rg::Tensor x = rg::tensor({-3.0, 0.0, 3.0, 6.0}, {.requires_grad = true});
    op(x).sum().backward({.create_graph = create_graph});
    std::vector<float> values = x.grad().to_vector<float>();
    x.set_grad({});
    return values;
  };
  using Slopes = std::vector<float>;
  for (const bool create_graph : {false, true}) {
    CHECK(slopes(rg::relu6, create_graph) == Slopes{0, 0, 1, 0});
    CHECK(slopes([](const rg::Tensor& x) { return clamp(x, 0, 6); }, create_graph) == Slopes{0, 1, 1, 1});
    CHECK(slopes(rg::hardswish, create_graph) == Slopes{0, 0.5, 1, 1});
    CHECK(slopes(rg::hardsigmoid, create_graph) == Slopes{0, 1.0F / 6, 0, 0});
  }
}

TEST_CASE("prelu") {
  rg::manual_seed(2);
  const auto naive = each_element([](const auto& x) { return x[0] > 0 ? x[0] : x[0] * x[1]; });
  for (const std::int64_t slopes : {1, 3}) {
    check_op({"prelu",
              [](const Inputs& x) { return rg::prelu(x[0], x[1]); },
              {rg::randn({2, 3, 5}), rg::randn({slopes})},
              [&](const Inputs& x) {
                return naive({x[0], x[1].unsqueeze(1)});
              }});
  }
  CHECK(same_bits(rg::prelu(rg::full({}, -2), rg::full({1}, 0.25)), rg::full({}, -0.5)));
  check_error([] { rg::prelu(rg::ones({2, 3}), rg::ones({2})); }, {"prelu", "[2]", "[2, 3]"});
}

TEST_CASE("whole quotients and what they leave") {
  struct Row {
    const char* name;
    rg::Tensor (*op)(rg::Operand, rg::Operand);
    double (*reference)(double, double);
  };
  const Row table[] = {
      {"floor_divide", rg::floor_divide, [](double a, double b) { return std::floor(a / b); }},
      {"trunc_divide", rg::trunc_divide, [](double a, double b) { return std::trunc(a / b); }},
      {"remainder", rg::remainder, naive_remainder},
      {"fmod", rg::fmod, [](double a, double b) { return std::fmod(a, b); }}};
  rg::manual_seed(3);
  for (const Row& row : table) {
    const auto reference = each_element([&](const auto& x) { return row.reference(x[0], x[1]); });
    check_op({row.name,
              [&](const Inputs& x) { return row.op(x[0], x[1]); },
              {rg::randn({2, 19}) * 5, (rg::rand({19}) + 0.5) * rg::sign(rg::randn({19}))},
              reference});
    const rg::Tensor a = rg::tensor({7, -7, 7, -7, 6}), b = rg::tensor({2, 2, -2, -2, -3});
    CHECK(same_bits(row.op(a, b), reference({a, b}).to(rg::int64)));
    check_error([&] { row.op(a, 0); }, {"division", "zero"});
    for (const int64_t limit : {int64_t{9}, int64_t{1} << 30, int64_t{1} << 31, int64_t{1} << 40}) {
      const rg::Tensor divisors = rg::randint(1, limit, {99}) * (rg::randint(0, 2, {99}) * 2 - 1);
      for (const rg::Tensor& x : {rg::randint(-limit, limit, {99}), divisors + rg::randint(-1, 2, {99})})
        on_each_isa([&] { CHECK(same_bits(row.op(x, divisors), reference({x, divisors}).to(rg::int64))); });
    }
  }
  on_each_isa([] {
    CHECK(rg::floor_divide(rg::ones({}), 0.1).item() == 9);
    CHECK(rg::floor_divide(rg::ones({}), 0).item() == INFINITY);
    CHECK(rg::floor_divide(-rg::ones({}), INFINITY).item() == -1);
    for (const float a : {1.0F, -0.3F, 123456.7F, 1e30F}) {
      for (const float b : {0.1F, -0.1F, 3.0F, INFINITY})
        CHECK(rg::fmod(rg::full({}, a), b).item<float>() == std::fmod(a, b));
    }
  });
}

TEST_CASE("pow keeps float32's precision for large results, and the C library's special cases") {
  on_each_isa([] {
    for (const float base : {0.0F, -0.0F, 1.0F, 1.0001F, 9.7F, -2.0F, 1e-30F, INFINITY, NAN}) {
      for (const float exponent : {0.0F, 0.3F, 5.0F, 37.3F, -11.0F, 1e5F, -INFINITY, NAN}) {
        INFO(base, " to the ", exponent);
        CHECK(relative_error(pow(rg::full({16}, base), rg::full({16}, exponent)),
                             rg::full({16}, std::pow(base, exponent))) <= 1.2e-7);
      }
    }
  });
}

TEST_CASE("losses of pairs of elements") {
  using rg::Reduction;
  using rg::Tensor;
  struct Row {
    const char* name;
    Tensor (*op)(const Tensor&, const Tensor&, Reduction);
    double (*reference)(double, double);
  };
  const Row table[] = {
      {"binary_cross_entropy",
       [](const Tensor& x, const Tensor& t, Reduction r) {
         return rg::binary_cross_entropy(x, t, {rg::full({7}, 2), r});
       },
       [](double x, double t) { return -2 * (t * std::log(x) + (1 - t) * std::log(1 - x)); }},
      {"l1_loss", [](const Tensor& x, const Tensor& t, Reduction r) { return rg::l1_loss(x, t, {r}); },
       [](double x, double t) { return std::abs(x - t); }},
      {"huber_loss",
       [](const Tensor& x, const Tensor& t, Reduction r) {
         return rg::huber_loss(x, t, {r, 0.25});
       },
       [](double x, double t) {
         return std::abs(x - t) < 0.25 ? (x - t) * (x - t) / 2 : (std::abs(x - t) - 0.125) / 4;
       }},
      {"smooth_l1_loss",
       [](const Tensor& x, const Tensor& t, Reduction r) {
         return rg::smooth_l1_loss(x, t, {r, 0.25});
       },
       [](double x, double t) {
         return std::abs(x - t) < 0.25 ? 2 * (x - t) * (x - t) : std::abs(x - t) - 0.125;
       }},
      {"kl_div", [](const Tensor& x, const Tensor& t, Reduction r) { return rg::kl_div(x, t, {r}); },
       [](double x, double t) { return t * (std::log(t) - x); }},
      {"kl_div of logarithms",
       [](const Tensor& x, const Tensor& t, Reduction r) {
         return rg::kl_div(x, t, {r, true});
       },
       [](double x, double t) { return std::exp(t) * (t - x); }},
  };
  rg::manual_seed(4);
  for (const Row& row : table) {
    const Inputs pair = {rg::rand({3, 7}) * 0.9 + 0.05, rg::rand({3, 7}) * 0.9 + 0.05};
    const auto naive = each_element([&](const auto& x) { return row.reference(x[0], x[1]); });
    check_op({row.name, [&](const Inputs& x) { return row.op(x[0], x[1], Reduction::none); }, pair, naive});
    for (const auto& [reduction, divisor] :
         {std::pair{Reduction::sum, 1}, {Reduction::mean, 21}, {Reduction::batchmean, 3}})
      CHECK(relative_error(row.op(pair[0], pair[1], reduction), naive(pair).sum() / divisor) <= 2e-6);
  }
}

TEST_CASE("losses at the ends of their ranges") {
  const rg::Tensor x = rg::tensor({0.0, 1.0, 0.0}, {.requires_grad = true}),
                   target = rg::tensor({1.0, 1.0, 0.0});
  const rg::Tensor losses = rg::binary_cross_entropy(x, target, {.reduction = rg::Reduction::none});
  CHECK(losses.to_vector<float>() == std::vector<float>{100, 0, 0});
  losses.sum().backward();
  CHECK(relative_error(x.grad(), rg::tensor({-1e12, 0.0, 0.0})) < 1e-6);
  CHECK(rg::kl_div(-rg::ones({3}), target, {rg::Reduction::sum}).item() == 2);
  CHECK(rg::smooth_l1_loss(x, target, {rg::Reduction::sum, 0}).item() == 1);
  check_error([&] { rg::binary_cross_entropy(x * 2, target); }, {"input", "0 to 2"});
  check_error([&] { rg::binary_cross_entropy(x, target - 1); }, {"target", "-1"});
  check_error([&] { rg::huber_loss(x, target, {.delta = 0}); }, {"huber_loss", "delta"});
  check_error([&] { rg::l1_loss(x, rg::ones({3, 1})); }, {"l1_loss", "[3]", "[3, 1]"});
}

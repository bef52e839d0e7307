#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <cmath>
#include <numbers>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

struct UnaryRow {
  const char* name;
  std::function<rg::Tensor(const rg::Tensor&)> op;
  double (*reference)(double);
  bool positive = false;
};

double naive_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<UnaryRow> unary_table() {
  using rg::Tensor;
  return {
      {"neg", rg::neg, [](double x) { return -x; }},
      {"exp", rg::exp, [](double x) { return std::exp(x); }},
      {"log", rg::log, [](double x) { return std::log(x); }, true},
      {"sqrt", rg::sqrt, [](double x) { return std::sqrt(x); }, true},
      {"abs", rg::abs, [](double x) { return std::abs(x); }},
      {"cube", [](const Tensor& x) { return pow(x, 3); }, [](double x) { return x * x * x; }},
      {"pow -2", [](const Tensor& x) { return pow(x, -2); }, [](double x) { return 1 / (x * x); }, true},
      {"pow -0.5", [](const Tensor& x) { return pow(x, -0.5); }, [](double x) { return 1 / std::sqrt(x); },
       true},
      {"pow 1.75", [](const Tensor& x) { return pow(x, 1.75); }, [](double x) { return std::pow(x, 1.75); },
       true},
      {"2 to the", [](const Tensor& x) { return rg::pow(2, x); }, [](double x) { return std::exp2(x); }},
      {"clamp", [](const Tensor& x) { return clamp(x, -0.5, 1); },
       [](double x) { return std::clamp(x, -0.5, 1.0); }},
      {"numbers", [](const Tensor& x) { return 1 - 2 * x / 4 + 3; }, [](double x) { return 4 - x / 2; }},
      {"relu", rg::relu, [](double x) { return x < 0 ? 0 : x; }},
      {"relu of a temporary", [](const Tensor& x) { return relu(x + x); },
       [](double x) { return x < 0 ? 0 : 2 * x; }},
      {"leaky_relu", [](const Tensor& x) { return leaky_relu(x); },
       [](double x) { return x < 0 ? 0.01 * x : x; }},
      {"leaky_relu, slope below 0", [](const Tensor& x) { return leaky_relu(x * 1, -2); },
       [](double x) { return x < 0 ? -2 * x : x; }},
      {"gelu", [](const Tensor& x) { return gelu(x); },
       [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; }},
      {"gelu tanh", [](const Tensor& x) { return gelu(x, {.approximate = rg::GELUApproximation::tanh}); },
       [](double x) {
         return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
       }},
      {"silu", rg::silu, [](double x) { return x * naive_sigmoid(x); }},
      {"sigmoid", rg::sigmoid, naive_sigmoid},
      {"tanh", rg::tanh, [](double x) { return std::tanh(x); }},
  };
}

}  // namespace

TEST_CASE("functions of one tensor, at sizes around vectors, chunks and tasks") {
  rg::manual_seed(1);
  for (const UnaryRow& row : unary_table()) {
    for (const rg::Shape& shape :
         {rg::Shape{}, {0, 3}, {3, 5}, {16}, {random_size(17, 70)}, {1025}, {5, 3283}}) {
      check_op({.name = row.name,
                .op = [&](const Inputs& x) { return row.op(x[0]); },
                .inputs = {row.positive ? rg::rand(shape) * 3 + 0.1 : rg::randn(shape) * 2},
                .reference = each_element([&](const auto& x) { return row.reference(x[0]); }),
                .floor = 1});
    }
  }
}

TEST_CASE("functions of one tensor agree with the C library on NaN, infinities and extremes") {
  on_each_isa([] {
    for (const UnaryRow& row : unary_table()) {
      for (const float x :
           {NAN, INFINITY, -INFINITY, 0.0F, -1.0F, 1e-9F, 80.0F, -80.0F, 200.0F, -200.0F, 1e30F, -1e30F}) {
        INFO(std::string(row.name), " of ", x);
        const rg::Tensor expected = rg::full({}, row.reference(x));
        CHECK(relative_error(row.op(rg::full({}, x)), expected, 1e-20) <= 2e-6);
      }
    }
  });
}

TEST_CASE("functions of two tensors, with every kind of broadcasting") {
  struct Row {
    const char* name;
    rg::Tensor (*op)(rg::Operand, rg::Operand);
    double (*reference)(double, double);
  };
  const Row table[] = {
      {"add", rg::add, [](double a, double b) { return a + b; }},
      {"sub", rg::sub, [](double a, double b) { return a - b; }},
      {"mul", rg::mul, [](double a, double b) { return a * b; }},
      {"div", rg::div, [](double a, double b) { return a / b; }},
      {"pow", rg::pow, [](double a, double b) { return std::pow(a, b); }},
      {"maximum", rg::maximum, [](double a, double b) { return std::max(a, b); }},
      {"minimum", rg::minimum, [](double a, double b) { return std::min(a, b); }},
      {"lt", rg::lt, [](double a, double b) -> double { return a < b; }},
      {"ge", rg::ge, [](double a, double b) -> double { return a >= b; }},
      {"where",
       [](rg::Operand a, rg::Operand b) {
         rg::Tensor mask = a > 1;
         return where(mask, std::move(a), std::move(b));
       },
       [](double a, double b) { return a > 1 ? a : b; }},
  };
  const std::pair<rg::Shape, rg::Shape> shapes[] = {{{2, 3}, {2, 3}},          {{}, {17}},
                                                    {{4, 1}, {1, 5}},          {{0, 3}, {3}},
                                                    {{3, 5, 7, 9}, {5, 1, 1}}, {{1, 33}, {500, 33}}};
  rg::manual_seed(2);
  for (const Row& row : table) {
    for (const auto& pair : shapes) {
      check_op({.name = row.name,
                .op = [&](const Inputs& x) { return row.op(x[0], x[1]); },
                .inputs = {rg::rand(pair.first) + 0.5, rg::rand(pair.second) + 0.5},
                .reference = each_element([&](const auto& x) { return row.reference(x[0], x[1]); }),
                .floor = 1});
    }
  }
}

TEST_CASE("dtypes promote as in PyTorch") {
  const rg::Tensor bytes = rg::tensor({250, 3}, {.dtype = rg::uint8}), longs = rg::tensor({7, -2});
  const rg::Tensor floats = rg::ones({2}), doubles = rg::ones({2}, {.dtype = rg::float64});
  CHECK(same_bits(bytes + 10, rg::tensor({4, 13}, {.dtype = rg::uint8})));
  CHECK(same_bits(bytes * longs, rg::tensor({1750, -6})));
  CHECK(same_bits(bytes / 2, rg::tensor({125.0, 1.5})));
  CHECK(same_bits(longs * 0.5, rg::tensor({3.5, -1.0})));
  CHECK(same_bits(pow(longs, 3), rg::tensor({343, -8})));
  CHECK(same_bits(abs(-longs), rg::tensor({7, 2})));
  CHECK(same_bits(clamp(longs, 0), rg::tensor({7, 0})));
  CHECK(same_bits(clamp(longs, 0.5), rg::tensor({7.0, 0.5})));
  CHECK(same_bits(bytes > -1, rg::ones({2}, {.dtype = rg::bool_})));
  CHECK((longs + (std::int64_t{1} << 60)).to_vector<std::int64_t>()[0] == (std::int64_t{1} << 60) + 7);
  CHECK((floats + doubles).dtype() == rg::float64);
  CHECK((floats + sum(doubles)).dtype() == rg::float32);
  CHECK((longs + sum(doubles)).dtype() == rg::float64);
  CHECK(exp(longs).dtype() == rg::float32);
  sum(floats.requires_grad_() * doubles).backward();
  CHECK(same_bits(floats.grad(), rg::ones({2})));
}

TEST_CASE("NaN compares unequal, and wins a maximum") {
  on_each_isa([] {
    const rg::Tensor a = rg::tensor({1.0, 2.0, 3.0, NAN, 2.0}), b = rg::tensor({2.0, 2.0, 2.0, 2.0, NAN});
    using Bits = std::vector<std::uint8_t>;
    CHECK((a == b).to_vector<std::uint8_t>() == Bits{0, 1, 0, 0, 0});
    CHECK((a != b).to_vector<std::uint8_t>() == Bits{1, 0, 1, 1, 1});
    CHECK((a <= b).to_vector<std::uint8_t>() == Bits{1, 1, 0, 0, 0});
    CHECK((a > b).to_vector<std::uint8_t>() == Bits{0, 0, 1, 0, 0});
    CHECK(relative_error(maximum(a, b), rg::tensor({2.0, 2.0, 3.0, NAN, NAN})) == 0);
    CHECK(relative_error(minimum(a, b), rg::tensor({1.0, 2.0, 2.0, NAN, NAN})) == 0);
  });
}

TEST_CASE("only a temporary that nothing else can see is overwritten") {
  const rg::Tensor x = rg::tensor({-1.0, 2.0}, {.requires_grad = true});
  rg::Tensor total = x + x;
  const void* memory = total.data_ptr();
  CHECK(relu(total).data_ptr() != memory);
  CHECK(relu(total.reshape({2, 1})).data_ptr() != memory);
  CHECK(relu(std::move(total) + 1).data_ptr() == memory);

  float owned_by_caller[] = {-1, 2};
  relu(rg::from_blob(owned_by_caller, {2}));
  CHECK(owned_by_caller[0] == -1);

  sum(relu(tanh(x)) + (x * 2) * (x * 3)).backward();  // tanh and mul read what they saved
  CHECK(relative_error(x.grad(), rg::tensor({-12.0, 25 - std::pow(std::tanh(2), 2)})) < 1e-6);
}

TEST_CASE("in-place updates") {
  const rg::Tensor w = rg::tensor({1.0, 2.0, 3.0, 4.0}, {.requires_grad = true});
  check_error([&] { add_(w, 1); }, {"in place", "no_grad"});
  rg::Tensor handle = w;
  check_error([&] { handle -= 1; }, {"in place", "no_grad"});

  const auto guard = rg::no_grad();
  sub_(w, rg::ones({4}), 0.5);
  handle *= 2;
  CHECK(w.to_vector<float>() == std::vector<float>{1, 3, 5, 7});
  add_(w.slice(0, 1), w.slice(0, 0, 3));  // they overlap
  CHECK(w.to_vector<float>() == std::vector<float>{1, 4, 8, 12});
  div_(w.slice(0, 1, 4, 2), 4);
  CHECK(w.to_vector<float>() == std::vector<float>{1, 1, 8, 3});
  CHECK(same_bits(add_(rg::tensor({1, 2}), 3, 2), rg::tensor({7, 8})));
  check_error([] { div_(rg::tensor({1, 2}), 2); }, {"div_", "float32", "int64"});
  check_error([] { add_(rg::ones({3}), rg::ones({2, 3})); }, {"add_", "[2, 3]", "[3]"});
}

TEST_CASE("compound assignment is in place, and recorded where a gradient is needed") {
  const rg::Tensor x = rg::tensor({1.0, 2.0}, {.requires_grad = true}), start = rg::ones({2});
  const rg::Tensor y = start;  // NOLINT(performance-unnecessary-copy-initialization): the copy is the point
  y += x;
  y *= x;
  sum(y).backward();
  CHECK(x.grad().to_vector<float>() == std::vector<float>{3, 5});
  CHECK(start.to_vector<float>() == std::vector<float>{2, 6});

  const rg::Tensor w = rg::tensor({1.0, 2.0}, {.requires_grad = true}), canvas = rg::ones({2, 2});
  rg::Tensor row = canvas[0];
  row += w;
  row *= w;
  canvas[1] -= w;
  canvas[1] /= w;
  CHECK(canvas.to_vector<float>() == std::vector<float>{2, 6, 0, -0.5});
  sum(canvas).backward();
  CHECK(w.grad().to_vector<float>() == std::vector<float>{2, 4.75});
}

TEST_CASE("changing a factor in place before the backward pass is an error that names the op") {
  const rg::Tensor x = rg::ones({2}, {.requires_grad = true}), w = rg::ones({2});
  const rg::Tensor y = sum(x * w);
  mul_(w, 2);
  check_error([&] { y.backward(); }, {"mul", "in place"});
}

TEST_CASE("errors of elementwise ops show the values") {
  check_error([] { rg::ones({2, 3}) + rg::ones({4}); }, {"add", "[2, 3]", "[4]"});
  check_error([] { rg::ones({2}) * rg::Tensor(); }, {"mul", "undefined"});
  check_error([] { relu(rg::Tensor()); }, {"relu", "undefined"});
  check_error([] { where(rg::ones({2}), 1, 0); }, {"where", "float32", "uint8"});
  check_error([] { clamp(rg::ones({2}), {}); }, {"clamp", "min"});
  check_error([] { pow(rg::arange(2), -1); }, {"pow", "int64", "-1"});
}

TEST_CASE("dropout") {
  rg::manual_seed(3);
  for (const std::int64_t size : {0, 7, 33, 40000}) {
    check_op({"dropout",
              [](const Inputs& x) { return dropout(x[0], 0.25); },
              {rg::randn({size})},
              [](const Inputs& x) {
                const auto scaled = each_element([](const auto& e) { return e[1] != 0 ? e[0] / 0.75 : 0; });
                return scaled({x[0], dropout(rg::ones(x[0].shape()), 0.25)});
              }});
  }
  const rg::Tensor x = rg::ones({200000}), kept = dropout(x, 0.3) != 0;
  CHECK(std::abs(mean(kept * 1.0).item() - 0.7) < 0.005);
  CHECK(std::abs(mean(kept * (dropout(x, 0.3) != 0) * 1.0).item() - 0.49) < 0.005);
  for (const std::int64_t lag : {1, 2, 16, 16384}) {
    CHECK(std::abs(mean(kept.slice(0, lag) * kept.slice(0, 0, -lag) * 1.0).item() - 0.49) < 0.007);
  }
  CHECK(dropout(x, 0.3, false).is_same(x));
  CHECK(sum(dropout(x, 1)).item() == 0);
  const rg::Tensor planes = dropout2d(rg::ones({8, 8, 3, 3}));
  CHECK(same_bits(amax(planes, {2, 3}), amin(planes, {2, 3})));
  CHECK(max(planes).item() - min(planes).item() == 2);
  check_error([&] { dropout(x, 1.5); }, {"dropout", "1.5"});
}

#include <reelgrad/ops.h>

#include <cmath>
#include <numeric>

#include "tests/support/op_case.h"

using namespace rg::testing;

namespace {

using Line = std::vector<double>;

/// The reference of a reduction with keepdim: `fold` of all the elements that make each result.
rg::autograd::TensorFunction folding(const rg::Dims& dims, double (*fold)(const Line&)) {
  return [=](const Inputs& x) {
    rg::Shape kept = x[0].shape();
    for (const std::int64_t d : dims) kept[d] = 1;
    std::vector<Line> lines(kept.numel());
    const rg::Tensor line_of = rg::arange(kept.numel()).reshape(kept);
    const auto line = [&](const rg::Shape& index) -> Line& {
      return lines[static_cast<std::size_t>(element(line_of, index))];
    };
    tabulate(x[0].shape(),
             [&](const rg::Shape& index) { return line(index).emplace_back(element(x[0], index)); });
    return tabulate(kept, [&](const rg::Shape& index) { return fold(line(index)); });
  };
}

double line_sum(const Line& line) { return std::accumulate(line.begin(), line.end(), 0.0); }
double line_mean(const Line& line) { return line_sum(line) / line.size(); }
double line_argmax(const Line& line) { return std::max_element(line.begin(), line.end()) - line.begin(); }
double line_argmin(const Line& line) { return std::min_element(line.begin(), line.end()) - line.begin(); }
double line_max(const Line& line) { return line[line_argmax(line)]; }
double line_min(const Line& line) { return line[line_argmin(line)]; }
double line_log_sum_exp(const Line& line) {
  return std::log(std::accumulate(line.begin(), line.end(), 0.0,
                                  [](double total, double x) { return total + std::exp(x); }));
}

/// Shapes to reduce along dimension 1, on both sides of vectors, pieces, column blocks and tasks.
std::vector<rg::Shape> line_shapes() {
  std::vector<rg::Shape> shapes = {{2, 3, 2}, {3, 1}, {0, 4}, {2, 16}, {9, 2049}, {2, 257, 3}, {2, 33, 257}};
  for (int i = 0; i < 4; ++i)
    shapes.push_back({random_size(1, 4), random_size(2, 70), i % 2 == 0 ? 1 : random_size(2, 35)});
  return shapes;
}

constexpr rg::ReduceOptions keepdim = {.keepdim = true};

}  // namespace

TEST_CASE("reductions and softmax along one dimension") {
  rg::manual_seed(4);
  const auto log_softmax = [](const Inputs& x) {
    return each_element([](const auto& e) { return e[0] - e[1]; })({x[0], folding({1}, line_log_sum_exp)(x)});
  };
  const auto softmax = [&](const Inputs& x) {
    return each_element([](const auto& e) { return std::exp(e[0]); })({log_softmax(x)});
  };
  for (const rg::Shape& shape : line_shapes()) {
    const Inputs inputs = {rg::randn(shape) + 1};
    check_ops({
        {"sum", [](const Inputs& x) { return sum(x[0], 1, keepdim); }, inputs, folding({1}, line_sum)},
        {"mean", [](const Inputs& x) { return mean(x[0], 1, keepdim); }, inputs, folding({1}, line_mean)},
        {"amax", [](const Inputs& x) { return amax(x[0], {1}, keepdim); }, inputs, folding({1}, line_max)},
        {"max", [](const Inputs& x) { return max(x[0], 1).values.unsqueeze(1); }, inputs,
         folding({1}, line_max)},
        {"min", [](const Inputs& x) { return min(x[0], 1, keepdim).values; }, inputs, folding({1}, line_min)},
        {"argmax", [](const Inputs& x) { return argmax(x[0], 1, keepdim); }, inputs,
         folding({1}, line_argmax)},
        {"argmin", [](const Inputs& x) { return argmin(x[0], 1, keepdim); }, inputs,
         folding({1}, line_argmin)},
        {"softmax", [](const Inputs& x) { return rg::softmax(x[0], 1); }, inputs, softmax, 2e-6, 0.1},
        {"log_softmax", [](const Inputs& x) { return rg::log_softmax(x[0], 1); }, inputs, log_softmax, 2e-6,
         1},
    });
  }
}

TEST_CASE("reductions over several dimensions") {
  rg::manual_seed(5);
  const Inputs inputs = {rg::randn({3, 4, 5, 7}) + 1};
  for (const rg::Dims& dims : {rg::Dims{0, 2, 3}, {3, 1}, {1, 2}, {0, 1, 2, 3}}) {
    check_ops({
        {"sum", [&](const Inputs& x) { return sum(x[0], dims, keepdim); }, inputs, folding(dims, line_sum)},
        {"mean", [&](const Inputs& x) { return mean(x[0], dims, keepdim); }, inputs,
         folding(dims, line_mean)},
        {"amin", [&](const Inputs& x) { return amin(x[0], dims, keepdim); }, inputs, folding(dims, line_min)},
    });
  }
  CHECK(sum(inputs[0], {0, -1}).shape() == rg::Shape{4, 5});
}

TEST_CASE("empty braces reduce every dimension, and a number reduces one") {
  const rg::Tensor x = rg::ones({2, 3});
  const rg::ReduceOptions keep = {.keepdim = true};
  for (const rg::Tensor& y : {sum(x, {}, keep), mean(x, {}, keep), amax(x, {}, keep), amin(x, {}, keep)})
    CHECK(y.shape() == rg::Shape{1, 1});
  for (const rg::Tensor& y : {sum(x, 0, keep), mean(x, 0, keep), amax(x, 0, keep), amin(x, -2, keep)})
    CHECK(y.shape() == rg::Shape{1, 3});
}

TEST_CASE("a long float32 sum stays accurate") {
  on_each_isa([] {
    CHECK(mean(rg::full({3000000}, 0.1)).item() == doctest::Approx(0.1).epsilon(1e-6));
    CHECK(relative_error(mean(rg::full({500000, 2}, 0.1), 0), rg::full({2}, 0.1)) < 5e-6);
  });
}

TEST_CASE("reductions of integers, of one value and of nothing") {
  const rg::Tensor logits = rg::tensor({0.0, 1.0, 3.0, 2.0, 4.0, 4.0}).reshape({3, 2});
  CHECK(same_bits(sum(eq(argmax(logits, 1), rg::tensor({1, 1, 0}))), rg::full({}, 2, {.dtype = rg::int64})));
  CHECK(sum(rg::full({300}, 255, {.dtype = rg::uint8})).item() == 76500);
  CHECK(same_bits(max(rg::tensor({3, 200}, {.dtype = rg::uint8})), rg::full({}, 200, {.dtype = rg::uint8})));
  CHECK(argmax(logits).item() == 4);
  CHECK(sum(rg::full({}, 3), 0).item() == 3);
  CHECK(same_bits(sum(rg::ones({0, 3}), 0), rg::zeros({3})));
  CHECK(std::isnan(mean(rg::ones({0})).item()));
}

TEST_CASE("NaN wins an extreme and its gradient; ties share it, or the first wins") {
  on_each_isa([] {
    for (std::int64_t position = 0; position < 70; position += 23) {
      const rg::Tensor x = rg::randn({70});
      x.select(0, position).fill_(NAN);
      CHECK(argmax(x).item() == position);
      CHECK(argmin(x.unsqueeze(1).expand({70, 3}), 0).select(0, 2).item() == position);
      max(x.requires_grad_()).backward();
      CHECK(same_bits(x.grad(), (rg::arange(70) == position).to(rg::float32)));
    }
  });
  const rg::Tensor x = rg::tensor({1.0, 5.0, 5.0}, {.requires_grad = true});
  (max(x) + 10 * max(x, 0).values).backward();
  CHECK(x.grad().to_vector<float>() == std::vector<float>{0, 10.5, 0.5});
}

TEST_CASE("softmax of large, masked and NaN scores") {
  on_each_isa([] {
    CHECK(relative_error(softmax(rg::tensor({1000.0, -INFINITY, 1000.0}), 0), rg::tensor({0.5, 0.0, 0.5})) ==
          0);
    CHECK(relative_error(log_softmax(rg::tensor({1e30, -INFINITY}), 0), rg::tensor({0.0, -INFINITY})) == 0);
    for (const double bad : {NAN, INFINITY})
      CHECK(relative_error(softmax(rg::tensor({1.0, bad, 2.0}), 0), rg::full({3}, NAN)) == 0);
  });
}

TEST_CASE("errors of reductions show the values") {
  check_error([] { sum(rg::ones({2, 3}), 2); }, {"sum", "2", "[2, 3]"});
  check_error([] { sum(rg::ones({2, 3}), {1, -1}); }, {"sum", "repeats", "[1, -1]"});
  check_error([] { mean(rg::arange(3)); }, {"mean", "int64"});
  check_error([] { argmax(rg::ones({2, 0}), 1); }, {"argmax", "[2, 0]", "no elements"});
  check_error([] { softmax(rg::ones({2}), -2); }, {"softmax", "-2", "[2]"});
}

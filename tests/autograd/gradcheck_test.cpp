#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
using rg::autograd::gradcheck;
using rg::autograd::gradgradcheck;
using Inputs = std::vector<Tensor>;

namespace {

Tensor checked_input(const rg::Shape& shape, double value) {
  return rg::full(shape, value, {.dtype = rg::float64, .requires_grad = true});
}

/// The square of the last input, with `rule(grad, x)` for its gradient.
rg::autograd::TensorFunction square_with(const std::function<Tensor(const Tensor&, const Tensor&)>& rule) {
  return [=](const Inputs& inputs) {
    const Tensor& x = inputs.back();
    return rg::autograd::record({.name = "square", .inputs = {x}, .saved = {x}}, x * x,
                                [=](const rg::autograd::BackwardContext& context) {
                                  return rg::autograd::Gradients{rule(context.grad(), context.saved(0))};
                                });
  };
}

}  // namespace

TEST_CASE("right gradients pass in both modes, with constant, strided, empty and repeated inputs") {
  rg::manual_seed(0);
  const Tensor x = rg::randn({3, 4}, {.dtype = rg::float64, .requires_grad = true});
  const Inputs inputs = {x, x, x.select(0, 1).expand({3, 4}), rg::arange(4), checked_input({0}, 1), Tensor()};
  const auto function = [](const Inputs& in) {
    return rg::exp(in[0]) * in[1] * in[2] + in[3] + rg::sum(in[4]);
  };
  for (const bool fast : {false, true}) {
    CHECK(gradcheck(function, inputs, {.fast_mode = fast}));
    CHECK(gradgradcheck(function, inputs, {.fast_mode = fast}));
  }
}

TEST_CASE("a gradient that is 1% off in one element is caught, and the error says where") {
  const Tensor slope = rg::full({4, 5}, 2, {.dtype = rg::float64});
  slope.select(0, 2).select(0, 3).fill_(2.02);
  const auto function = square_with([&](const Tensor& grad, const Tensor& x) { return grad * slope * x; });
  const Inputs inputs = {checked_input({1}, 0), checked_input({4, 5}, 1.5)};
  check_error([&] { gradcheck(function, inputs); },
              {"output 0 at [2, 3]", "input 1 at [2, 3]", "is 3.03 by the tape", "but 3 by differences"});
  CHECK_FALSE(gradcheck(function, inputs, {.raise_exception = false}));
  check_error(
      [&] {
        gradcheck(function, inputs, {.fast_mode = true, .input_names = {"a", "b"}});
      },
      {"output 0 at [2, 3]", "b at [2, 3]", "is 3.03 by the tape"});
}

TEST_CASE("fast mode finds one wrong element of a big input, which the full check refuses") {
  const Tensor slope = rg::full({200, 100}, 2, {.dtype = rg::float64});
  slope.select(0, 123).select(0, 45).fill_(-2);
  const auto function = square_with([&](const Tensor& grad, const Tensor& x) { return grad * slope * x; });
  const Inputs inputs = {checked_input({200, 100}, 1)};
  check_error([&] { gradcheck(function, inputs); }, {"20000", "fast_mode"});
  check_error([&] { gradcheck(function, inputs, {.fast_mode = true}); },
              {"input 0 at [123, 45]", "is -2 by"});
}

TEST_CASE("rules that are missing, NaN, or right only for an incoming gradient of 1 are caught") {
  const Inputs inputs = {checked_input({3}, 1.5)};
  const std::vector<rg::autograd::TensorFunction> wrong = {
      square_with([](const Tensor&, const Tensor&) { return Tensor(); }),
      square_with([](const Tensor& grad, const Tensor&) { return grad * NAN; }),
      square_with([](const Tensor& grad, const Tensor& x) { return grad * grad * 2 * x; }),
      [](const Inputs& in) { return in[0].detach() * 2; }};
  for (const auto& function : wrong) {
    for (const bool fast : {false, true})
      CHECK_FALSE(gradcheck(function, inputs, {.raise_exception = false, .fast_mode = fast}));
  }
}

TEST_CASE("a rule that hides from the tape passes gradcheck but not gradgradcheck") {
  const Inputs inputs = {checked_input({2}, 1.5)};
  const auto hides_input =
      square_with([](const Tensor& grad, const Tensor& x) { return grad * 2 * x.detach(); });
  const auto hides_grad =
      square_with([](const Tensor& grad, const Tensor& x) { return grad.detach() * 2 * x; });
  CHECK(gradcheck(hides_input, inputs));
  check_error(
      [&] { gradgradcheck(hides_input, inputs); },
      {"gradgradcheck", "the gradient of input 0 at [0] with respect to input 0", "is 0 by the tape"});
  check_error([&] { gradgradcheck(hides_grad, inputs); }, {"the incoming gradient of output 0"});
}

TEST_CASE("a check repeats random draws, and leaves inputs, gradients, graphs and the random state alone") {
  const Tensor x = checked_input({6}, 1.5), earlier = rg::sum(x * x);
  x.set_grad(rg::ones_like(x));
  const void* memory = x.data_ptr();
  const rg::RngState state = rg::get_rng_state();
  const auto noisy = [&](const Inputs&) { return x * x * rg::rand({6}); };
  {
    const auto guard = rg::no_grad();
    CHECK(gradcheck(noisy, {x}));
    CHECK(gradgradcheck(noisy, {x}));
    CHECK_FALSE(gradcheck([&](const Inputs&) { return x * x.detach(); }, {x}, {.raise_exception = false}));
    CHECK_THROWS_AS(gradcheck([](const Inputs& in) { return in[0].reshape({4}); }, {x}), rg::ArgumentError);
  }
  CHECK(rg::get_rng_state().draws == state.draws);
  CHECK(x.data_ptr() == memory);
  earlier.backward();
  CHECK(x.grad().to_vector<double>() == std::vector<double>(6, 4));
}

TEST_CASE("a check that could prove nothing is refused") {
  const auto identity = [](const Inputs& in) { return in[0]; };
  check_error([&] { gradcheck(identity, {rg::ones({1}, {.requires_grad = true})}); }, {"input 0", "float32"});
  check_error([&] { gradcheck(identity, {rg::ones({1})}); }, {"requires a gradient"});
  check_error([&] { gradcheck(identity, {checked_input({1}, 1)}, {.eps = 0}); }, {"eps 0"});
  check_error([&] { gradcheck([](const Inputs&) { return rg::arange(1); }, {checked_input({1}, 1)}); },
              {"no floating-point output"});
}

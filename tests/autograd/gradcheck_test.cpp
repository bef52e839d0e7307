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

Tensor random_input(const rg::Shape& shape, double scale = 1, rg::DType dtype = rg::float64) {
  return (rg::randn(shape, {.dtype = dtype}) * scale).requires_grad_();
}

/// `x` itself, with `factor` times the right gradient.
Tensor skewed(const Tensor& x, double factor) {
  return rg::autograd::record({.name = "skewed", .inputs = {x}}, x.detach().clone(),
                              [=](const rg::autograd::BackwardContext& context) {
                                return rg::autograd::Gradients{context.grad() * factor};
                              });
}

/// In both modes, `function` passes, and fails once the gradient of its last input is flipped, zero or 1%
/// off.
template <class Function>
void check_tells_right_from_wrong(const Function& function, const Inputs& inputs,
                                  std::initializer_list<bool> fast_modes = {false, true}) {
  for (const bool fast : fast_modes) {
    for (const double factor : {1.0, -1.0, 0.0, 1.01}) {
      INFO("fast_mode ", fast, ", factor ", factor);
      const auto altered = [&](Inputs in) {
        in.back() = skewed(in.back(), factor);
        return function(in);
      };
      CHECK(gradcheck(altered, inputs, {.raise_exception = factor == 1, .fast_mode = fast}) == (factor == 1));
    }
  }
}

/// An op whose kernel takes nothing but float32.
Tensor float_sine(const Tensor& x) {
  const Tensor y = rg::empty(x.shape()), slope = rg::empty(x.shape());
  const float *begin = x.data<float>(), *end = begin + x.numel();
  std::transform(begin, end, y.mutable_data<float>(), [](float value) { return std::sin(value); });
  std::transform(begin, end, slope.mutable_data<float>(), [](float value) { return std::cos(value); });
  return rg::autograd::record({.name = "float_sine", .inputs = {x}}, y,
                              [=](const rg::autograd::BackwardContext& context) {
                                return rg::autograd::Gradients{context.grad() * slope};
                              });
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
  int calls = 0;
  check_error([&] { gradcheck([&](const Inputs& in) { return in[0] + ++calls; }, {checked_input({1}, 1)}); },
              {"other values when it is called again"});
  check_error([&] { gradcheck(identity, {rg::ones({1})}); }, {"requires a gradient"});
  check_error([&] { gradcheck(identity, {checked_input({1}, 1)}, {.eps = 0}); }, {"eps 0"});
  check_error([&] { gradcheck([](const Inputs&) { return rg::arange(1); }, {checked_input({1}, 1)}); },
              {"no floating-point output"});
}

TEST_CASE("the default tolerance and step follow the scales of inputs, outputs and gradients") {
  rg::manual_seed(0);
  for (const rg::DType dtype : {rg::float64, rg::float32}) {
    for (const double scale : {1e-12, 1e-4, 1.0, 1e9}) {
      INFO(rg::to_string(dtype), " at a scale of ", scale);
      const Tensor x = random_input({6}, 1, dtype), scaled = random_input({6}, scale, dtype);
      check_tells_right_from_wrong([&](const Inputs& in) { return scale * rg::mean(in[0] * in[0]); }, {x});
      check_tells_right_from_wrong([&](const Inputs& in) { return rg::tanh(in[0] / scale); }, {scaled});
      check_tells_right_from_wrong([&](const Inputs& in) { return 1 / in[0]; }, {scaled});
      check_tells_right_from_wrong([&](const Inputs& in) { return rg::relu(rg::abs(in[0])); }, {scaled});
    }
  }
  check_tells_right_from_wrong([](const Inputs& in) { return rg::exp(in[0]); }, {random_input({6}, 1e-20)});
  check_tells_right_from_wrong([](const Inputs& in) { return rg::tanh(in[0] - 1e6); },
                               {random_input({6}) + 1e6});
  check_tells_right_from_wrong([](const Inputs& in) { return rg::log(in[0]); },
                               {rg::exp(random_input({6}, 6))});
}

TEST_CASE(
    "a small gradient is checked beside a large value, or a large gradient of another input or output") {
  rg::manual_seed(0);
  const Tensor x = random_input({6}), y = random_input({6});
  check_tells_right_from_wrong([](const Inputs& in) { return 1e6 + 1e-4 * in[0]; }, {x});
  check_tells_right_from_wrong([](const Inputs& in) { return 1e3 * in[0] + 1e-6 * in[1]; }, {x, y});
  for (const bool fast : {false, true}) {
    const auto two = [](const Inputs& in) { return Inputs{1e6 * in[0], 1e-9 * skewed(in[0], 1.01)}; };
    check_error([&] { gradcheck(two, {x}, {.fast_mode = fast}); }, {"output 1"});
  }
}

TEST_CASE("fast mode checks the mean of a batch of pictures") {
  rg::manual_seed(0);
  const Tensor x = random_input({4, 3, 224, 224});
  for (const double factor : {1, -1}) {
    const auto mean = [&](const Inputs& in) { return skewed(rg::mean(in[0]), factor); };
    CHECK(gradcheck(mean, {x}, {.raise_exception = false, .fast_mode = true}) == (factor == 1));
  }
}

TEST_CASE("a step and tolerances that are given keep their meaning") {
  const Inputs inputs = {checked_input({1}, 1)};
  const auto small = [](const Inputs& in) { return 1e-6 * skewed(in[0], -1); };
  CHECK(gradcheck(small, inputs, {.atol = 2.1e-6}));
  CHECK_FALSE(gradcheck(small, inputs, {.atol = 1.9e-6, .raise_exception = false}));
  CHECK_FALSE(gradcheck(small, inputs, {.eps = 1e-6, .raise_exception = false}));
  const auto off = [](const Inputs& in) { return skewed(in[0], 1.01); };
  CHECK(gradcheck(off, inputs, {.rtol = 0.011}));
  CHECK_FALSE(gradcheck(off, inputs, {.rtol = 0.009, .raise_exception = false}));
  const auto cube = [](const Inputs& in) { return rg::pow(in[0], 3); };
  check_error([&] { gradcheck(cube, inputs, {.eps = 0.5, .atol = 0.1}); }, {"but 3.25 by differences"});
}

TEST_CASE("kinks, gradients that cancel and the edge of a domain raise no false alarm") {
  rg::manual_seed(0);
  const Tensor near_zero =
      rg::tensor({0.0, 1e-7, -1e-7, 0.0, 1e-12, 1.0, -1.0, 0.0}).to(rg::float64).requires_grad_();
  const auto only_positive = [](const Inputs& in) {
    if (rg::min(in[0]).item() <= 0) throw std::domain_error("not positive");
    return in[0] * 0;
  };
  for (const bool fast : {false, true}) {
    const rg::autograd::GradcheckOptions options = {.fast_mode = fast};
    CHECK(gradcheck([](const Inputs& in) { return rg::relu(in[0]); }, {near_zero}, options));
    CHECK(gradcheck([](const Inputs& in) { return rg::max_pool2d(in[0], 2); },
                    {checked_input({1, 1, 4, 4}, 1)}, options));
    CHECK(gradcheck([](const Inputs& in) { return rg::sum(rg::softmax(in[0], 0)) - 1; }, {random_input({6})},
                    options));
    CHECK(gradcheck([](const Inputs& in) { return rg::gelu(in[0]); }, {random_input({20}, 8)}, options));
    CHECK(gradcheck(only_positive, {checked_input({2}, 0.01)}, options));
  }
}

TEST_CASE("an op that exists only in float32 is checked, also inside a float64 function") {
  rg::manual_seed(0);
  check_tells_right_from_wrong([](const Inputs& in) { return float_sine(in[0]); },
                               {random_input({20}, 1, rg::float32)});
  check_tells_right_from_wrong([](const Inputs& in) { return rg::mean(float_sine(in[0])) + 1; },
                               {random_input({5000}, 1, rg::float32)}, {true});
  check_tells_right_from_wrong([](const Inputs& in) { return in[0] + float_sine(in[0].to(rg::float32)); },
                               {random_input({20})});
}

TEST_CASE("rounding to float32 that the tape cannot see is measured as noise") {
  rg::manual_seed(0);
  const auto rounded = [](const Tensor& x) {
    return rg::autograd::record(
        {.name = "rounded", .inputs = {x}}, x.detach().to(rg::float32).to(rg::float64),
        [](const rg::autograd::BackwardContext& context) { return rg::autograd::Gradients{context.grad()}; });
  };
  const Inputs inputs = {random_input({20})};
  check_tells_right_from_wrong([&](const Inputs& in) { return rounded(rg::tanh(in[0])); }, inputs);
  check_tells_right_from_wrong([&](const Inputs& in) { return in[0] + rounded(rg::tanh(in[0])); }, inputs);
}

TEST_CASE("the error names the op at fault, and which call of it") {
  rg::manual_seed(0);
  for (const rg::DType dtype : {rg::float64, rg::float32}) {
    const Tensor x = random_input({3, 4}, 1, dtype), weight = rg::randn({4, 5}, {.dtype = dtype});
    for (const bool fast : {false, true}) {
      for (const double factor : {1.01, 0.0, double{NAN}}) {
        const auto chain = [&](const Inputs& in) {
          const Tensor hidden =
              rg::matmul(skewed(rg::log_softmax(in[0] - rg::max(in[0]).detach(), 1), 1), weight);
          hidden.select(0, 1).mul_(2);
          return skewed(rg::tanh(skewed(rg::relu(hidden), factor) / 4), 1);
        };
        check_error([&] { gradcheck(chain, {x}, {.fast_mode = fast}); },
                    {"The op at fault is skewed on [3, 5], call 2 of 3: its gradient rule is wrong"});
      }
      const auto cut = [](const Inputs& in) { return rg::exp(in[0] * 2 * in[0].detach()); };
      check_error([&] { gradcheck(cut, {x}, {.fast_mode = fast}); },
                  {"mul on [3, 4] [3, 4]", "lost its history"});
    }
  }
  const auto hooked = [](const Inputs& in) {
    const Tensor y = rg::exp(in[0]);
    y.register_hook([](const Tensor& grad) { return grad * 2; });
    return rg::tanh(y);
  };
  check_error([&] { gradcheck(hooked, {random_input({3})}); }, {"No op's rule is wrong", "hook"});
}

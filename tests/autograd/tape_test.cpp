#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <cmath>
#include <thread>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
using rg::autograd::BackwardContext;
using rg::autograd::Gradients;
using rg::autograd::record;
using Doubles = std::vector<double>;

namespace {

Tensor leaf(const Doubles& values) { return rg::tensor(values, {.requires_grad = true}); }
Doubles grad_of(const Tensor& tensor) { return tensor.grad().to_vector<double>(); }

/// The cheapest op there is: the values of `x`, with one more entry on the tape.
Tensor pass_through(const Tensor& x) {
  return record({.name = "pass_through", .inputs = {x}}, x,
                [](const BackwardContext& context) { return Gradients{context.grad()}; });
}

}  // namespace

TEST_CASE("gradients add up over paths and over passes") {
  const Tensor x = leaf({1, 2});
  CHECK_FALSE(x.grad().defined());
  for (int pass = 1; pass <= 3; ++pass) {
    const Tensor square = x * x;
    rg::sum(square + square * x + x).backward();
    CHECK(grad_of(x) == Doubles{6.0 * pass, 17.0 * pass});
  }
}

TEST_CASE("no two leaves, nor a leaf and the caller, share a gradient's memory") {
  const Tensor a = leaf({1}), b = leaf({2}), seed = rg::tensor(Doubles{5});
  for (int pass = 0; pass < 2; ++pass) (a + b).backward(seed);
  a.backward(seed);
  CHECK(grad_of(a) == Doubles{15});
  CHECK(grad_of(b) == Doubles{10});
  CHECK(seed.item() == 5);
}

TEST_CASE("no_grad stops recording on its own thread, until its scope ends") {
  const Tensor x = leaf({1});
  {
    const auto guard = rg::no_grad();
    CHECK_FALSE((x * 2).requires_grad());
    std::thread([&] { CHECK((x * 2).requires_grad()); }).join();
    const auto again = rg::enable_grad();
    CHECK((x * 2).requires_grad());
  }
  CHECK(rg::is_grad_enabled());
}

TEST_CASE("detach shares memory and passes no gradient") {
  const Tensor x = leaf({3});
  CHECK(x.detach().data_ptr() == x.data_ptr());
  (x * x.detach()).backward();
  CHECK(grad_of(x) == Doubles{3});
  check_error([&] { x.detach().backward(); }, {"requires no gradient"});
  check_error([&] { (x * 2).requires_grad_(false); }, {"detach"});
}

TEST_CASE("a second pass needs retain_graph, and a refused one changes nothing") {
  const Tensor x = leaf({3}), y = x * x + x;
  y.backward({.retain_graph = true});
  y.backward();
  check_error([&] { y.backward(); }, {"mul", "retain_graph"});
  CHECK(grad_of(x) == Doubles{14});
}

TEST_CASE("backward checks its gradient") {
  const Tensor y = leaf({1, 2}) * 2;
  check_error([&] { y.backward(); }, {"[2]", "needs a gradient"});
  check_error([&] { y.backward(rg::ones({2})); }, {"float32", "float64"});
}

TEST_CASE("changing a saved tensor in place is an error that names the op") {
  const Tensor x = leaf({1, 2}), w = leaf({3, 4});
  const Tensor y = rg::sum(x * w);
  check_error([&] { w.fill_(0); }, {"in place", "no_grad"});
  SUBCASE("under no_grad") {
    const auto guard = rg::no_grad();
    w.fill_(0);
  }
  SUBCASE("through a detached view") { w.detach().slice(0, 1).zero_(); }
  SUBCASE("through a pointer") { *w.mutable_data<double>() = 0; }
  check_error([&] { y.backward(); }, {"mul", "changed in place"});
  CHECK(rg::is_grad_enabled());
}

TEST_CASE("grad returns gradients for leaves and inner results, and stores none") {
  const Tensor x = leaf({2}), unused = leaf({1}), inner = x * x, y = inner * inner;
  const auto gradients = rg::autograd::grad({y, inner}, {x, inner}, {.retain_graph = true});
  CHECK(gradients[0].item() == 36);
  CHECK(gradients[1].item() == 9);
  CHECK_FALSE(x.grad().defined());
  CHECK(rg::autograd::grad({y}, {x}, {.grad_outputs = {rg::tensor(Doubles{-1})}, .retain_graph = true})[0]
            .item() == -32);
  check_error([&] { rg::autograd::grad({y}, {unused}); }, {"input 0", "allow_unused"});
  CHECK_FALSE(rg::autograd::grad({y}, {unused}, {.allow_unused = true})[0].defined());
}

TEST_CASE("create_graph gives derivatives of any order") {
  const Tensor x = leaf({2});
  Tensor y = x * x * x * x;
  for (const double expected : {32, 48, 48, 24}) {
    y = rg::autograd::grad({y}, {x}, {.create_graph = true})[0];
    CHECK(y.item() == expected);
  }
}

TEST_CASE("a leaf is reported once, when its gradient is final") {
  const Tensor early = leaf({2}), late = leaf({3});
  Doubles reported;
  ((early * early * late) * late).backward({.on_leaf_ready = [&](const Tensor& ready) {
    reported.push_back(ready.grad().item());
  }});
  CHECK(reported == Doubles{24, 36});
}

TEST_CASE("a custom function replaces the history of its output, and is asked only for what is needed") {
  const Tensor a = leaf({2}), b = leaf({3});
  std::vector<bool> needed;
  const Tensor y = record({.name = "custom", .inputs = {a, b, Tensor()}, .saved = {b}}, a * b,
                          [&](const BackwardContext& context) -> Gradients {
                            needed = {context.needs_grad(0), context.needs_grad(1), context.needs_grad(2)};
                            return {context.grad() * context.saved(0) * 100, {}, {}};
                          });
  CHECK(rg::autograd::grad({y}, {a})[0].item() == 300);
  CHECK(needed == std::vector{true, false, false});
}

TEST_CASE("a custom function may have several outputs, some unused or integer") {
  const auto exp_and_square = [](const std::vector<Tensor>& inputs) {
    const Tensor &x = inputs[0], power = rg::exp(x.detach());
    return record({.name = "exp_and_square", .inputs = {x}, .saved = {x, power}},
                  {power, x * x, rg::arange(2)}, [](const BackwardContext& context) -> Gradients {
                    return {context.grad(0) * context.saved(1) + context.grad(1) * 2 * context.saved(0)};
                  });
  };
  const Tensor x = leaf({0.5, -1});
  const std::vector<Tensor> outputs = exp_and_square({x});
  CHECK_FALSE(outputs[2].requires_grad());
  rg::sum(outputs[1]).backward();
  CHECK(grad_of(x) == Doubles{1, -2});
  CHECK(rg::autograd::gradcheck(exp_and_square, {x}));
  CHECK(rg::autograd::gradgradcheck(exp_and_square, {x}));
}

TEST_CASE("a rule that returns the wrong things is named") {
  const Tensor x = leaf({1});
  const auto run = [&](const Gradients& result) {
    record({.name = "sloppy", .inputs = {x}}, x, [&](const BackwardContext&) { return result; }).backward();
  };
  check_error([&] { run({}); }, {"sloppy", "0 gradients for 1 inputs"});
  check_error([&] { run({rg::ones({4})}); }, {"sloppy", "float32 [4]", "float64 [1]"});
}

TEST_CASE("anomaly detection names the first op to produce a NaN or infinity") {
  const Tensor x = leaf({0, 1});
  CHECK(std::isinf(rg::sum(rg::log(x)).item()));
  const auto guard = rg::autograd::detect_anomaly();
  check_error([&] { rg::exp(rg::log(x - 1) * 2); }, {"log produced", "[2]"});
  check_error([&] { rg::sum(rg::sqrt(x * 2)).backward(); }, {"backward pass of sqrt"});
  CHECK(rg::autograd::is_anomaly_enabled());
}

TEST_CASE("anomaly detection lets memory be filled through views") {
  const Tensor unfilled = rg::full({2, 3}, NAN);
  const auto guard = rg::autograd::detect_anomaly();
  unfilled.select(0, 0).fill_(1);
  unfilled.detach().view({6}).slice(0, 3, 6).fill_(2);
  CHECK(rg::sum(unfilled).item() == 9);
}

TEST_CASE("the tape holds nothing that no tensor can reach") {
  const Tensor x = rg::ones({1000}, {.requires_grad = true});
  const auto forward = [&] { return rg::sum(rg::exp(rg::exp(x)) * x); };
  forward().backward();  // makes the gradient, and any scratch that stays with a thread
  const std::int64_t before = rg::memory_stats().allocated_bytes;
  const auto held = [&] { return rg::memory_stats().allocated_bytes - before; };

  Tensor loss = forward();
  CHECK(held() >= 8000);
  loss.backward();
  CHECK(held() < 4000);
  loss = forward();
  loss = {};
  CHECK(held() == 0);
  {
    const Tensor other = rg::ones({1000}, {.requires_grad = true});
    rg::sum(rg::exp(other) * other).backward({.create_graph = true});  // its gradient leads back to it
  }
  CHECK(held() == 0);
}

TEST_CASE("a chain of a million ops needs no deep stack, with backward or without") {
#ifdef REELGRAD_EXACT_ALLOCATIONS
  constexpr int length = 100'000;  // under the sanitizers, each op is far slower and each frame far larger
#else
  constexpr int length = 1'000'000;
#endif
  const Tensor x = leaf({1});
  for (const bool with_backward : {true, false}) {
    Tensor y = x;
    for (int i = 0; i < length; ++i) y = pass_through(y);
    if (with_backward) y.backward();
  }
  CHECK(grad_of(x) == Doubles{1});
}

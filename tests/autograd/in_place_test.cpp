#include <reelgrad/autograd.h>
#include <reelgrad/ops.h>

#include <cmath>

#include "tests/support/testing.h"

namespace reelgrad::in_place_test {
namespace {

using autograd::apply_in_place;
using testing::check_error;
using Values = std::vector<double>;

Tensor leaf_of(const Values& values) { return tensor(values, {.requires_grad = true}); }
Values values_of(const Tensor& x) { return x.to_vector<double>(); }

Tensor in_place(const Tensor& x, Tensor (*op)(const Tensor&)) { return apply_in_place(x, op); }

}  // namespace

TEST_CASE("a view follows an in-place change of its base") {
  const Tensor w = leaf_of({1, 2}), y = w * 1, view = y.view({2, 1}), repeated = y.expand({3, 2});
  mul_(y, 3);
  CHECK(values_of(view) == Values{3, 6});
  CHECK(values_of(autograd::grad({sum(view)}, {w}, {.retain_graph = true})[0]) == Values{3, 3});
  CHECK(values_of(autograd::grad({sum(repeated)}, {w})[0]) == Values{9, 9});
}

TEST_CASE("views of one base see each other's changes after the base's handle is gone") {
  const Tensor w = leaf_of({1, 1, 1, 1});
  Tensor base = w * 1;
  const Tensor first = base.slice(0, 0, 3), second = base.slice(0, 1);
  base = {};
  mul_(first, 2);
  CHECK(values_of(second) == Values{2, 2, 1});
  sum(second).backward();
  CHECK(values_of(w.grad()) == Values{0, 2, 2, 1});
}

TEST_CASE("a tensor that needs no gradient gets one from what is written into a view of it") {
  const Tensor w = leaf_of({5, 7}), canvas = zeros({2, 2}, {.dtype = float64}), row = canvas.select(0, 1);
  canvas.select(1, 0).copy_(w);
  CHECK(row.requires_grad());
  sum(row * 3).backward();
  CHECK(values_of(w.grad()) == Values{0, 3});
}

TEST_CASE("overwriting keeps a tensor on the tape, with a gradient of zero") {
  const Tensor w = leaf_of({1, 2}), y = w * 1;
  y.fill_(4);
  sum(y).backward();
  CHECK(values_of(w.grad()) == Values{0, 0});
}

TEST_CASE("in-place ops on strided views have first and second derivatives") {
  const autograd::TensorFunction program = [](const std::vector<Tensor>& in) {
    const Tensor y = in[0] * in[0], columns = y.transpose(0, 1), old_row = y.select(0, 2);
    mul_(columns.slice(0, 1, 4, 2), in[1]);
    in_place(y.select(0, 0), silu);
    y.select(0, 1).slice(0, 0, 3).copy_(in[1] * in[1]);
    add_(y, y.select(1, 0).unsqueeze(1), 0.5);
    in_place(y, tanh);
    return columns * old_row.unsqueeze(1);
  };
  manual_seed(1);
  const TensorOptions options = {.dtype = float64, .requires_grad = true};
  const std::vector<Tensor> inputs = {randn({3, 4}, options), randn({3}, options)};
  CHECK(autograd::gradcheck(program, inputs));
  CHECK(autograd::gradgradcheck(program, inputs));
}

TEST_CASE("an in-place op keeps the address, and its saved result is the target itself") {
  const Tensor x = leaf_of({-1, 2}), y = x * 1;
  const void* address = y.data_ptr();
  in_place(y, tanh);
  CHECK(y.data_ptr() == address);
  const Tensor slope = autograd::grad({sum(y)}, {x}, {.create_graph = true})[0];
  const Values curvature = values_of(autograd::grad({sum(slope)}, {y}, {.retain_graph = true})[0]);
  CHECK(curvature[0] == doctest::Approx(-2 * std::tanh(-1.0)));
  CHECK(curvature[1] == doctest::Approx(-2 * std::tanh(2.0)));
  add_(y, 1);
  check_error([&] { sum(y).backward(); }, {"tanh", "changed in place"});
}

TEST_CASE("changes that the tape could not follow are refused, and change nothing") {
  const Tensor w = leaf_of({1, 2}), y = w * 1;
  check_error([&] { add_(w, 1); }, {"a leaf", "no_grad"});
  check_error([&] { w.select(0, 0).zero_(); }, {"a view of a leaf"});
  check_error([&] { mul_(y.expand({2, 2}), 2); }, {"share memory"});
  check_error([&] { apply_in_place(y, [](const Tensor& old) { return sum(old); }); }, {"[]", "cannot hold"});
  const Tensor untracked = [&] {
    const auto guard = no_grad();
    return y.slice(0, 0, 2);
  }();
  check_error([&] { add_(untracked, w); }, {"made under no_grad"});
  const Tensor passed = autograd::record({.name = "pass", .inputs = {y}}, y, [](const auto& context) {
    return autograd::Gradients{context.grad()};
  });
  check_error([&] { add_(passed, 1); }, {"custom function"});
  const auto guard = autograd::detect_anomaly();
  check_error([&] { div_(y, 0); }, {"div", "infinity"});
  CHECK(values_of(y) == Values{1, 2});
}

TEST_CASE("the tape does not hear of changes through variable_data") {
  const Tensor w = leaf_of({0.5}), x = leaf_of({2});
  Tensor y = x;
  for (int i = 0; i < 2; ++i) {
    apply_in_place(w.variable_data(), [](const Tensor& old) { return clamp(old, -1, 1); });
    y = y * w;
  }
  y.backward();
  CHECK(w.grad().item() == 2);
  CHECK(x.grad().item() == 0.25);
}

TEST_CASE("an alias has a gradient of its own") {
  const Tensor x = leaf_of({1}), alias = x.alias();
  CHECK(autograd::grad({x * 2 + alias * 3}, {alias})[0].item() == 3);
}

TEST_CASE("hooks see and replace whole gradients, in order, until they are removed") {
  const Tensor w = leaf_of({1}), y = w * 2;
  Values seen;
  y.retain_grad();
  y.register_hook([&](const Tensor& gradient) { seen.push_back(gradient.item()); });
  const HookHandle tenfold = y.register_hook([](const Tensor& gradient) { return gradient * 10; });
  w.register_hook([](const Tensor& gradient) { return gradient + 1; });
  const Tensor loss = y * 3 + y;
  loss.backward({.retain_graph = true});
  CHECK(y.grad().item() == 40);
  CHECK(w.grad().item() == 81);
  tenfold.remove();
  CHECK(autograd::grad({loss}, {w}, {.retain_graph = true})[0].item() == 9);
  CHECK(seen == Values{4, 4});

  y.register_hook([](const Tensor&) { return zeros({2}); });
  check_error([&] { loss.backward(); }, {"a hook returned", "[2]"});
  check_error([] { zeros({1}).retain_grad(); }, {"requires no gradient"});
}

TEST_CASE("after an in-place op, a hook is of the old values and a retained gradient of the new") {
  const Tensor y = leaf_of({1}) * 1;
  double hooked = 0;
  y.retain_grad();
  y.register_hook([&](const Tensor& gradient) { hooked = gradient.item(); });
  mul_(y, 5);
  y.backward();
  CHECK(hooked == 5);
  CHECK(y.grad().item() == 1);
}

}  // namespace reelgrad::in_place_test

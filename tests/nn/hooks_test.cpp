// Module hooks, modules with several inputs and outputs, and Grad-CAM.

#include <reelgrad/reelgrad.h>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
namespace nn = rg::nn;
using Tensors = std::vector<Tensor>;

namespace {

/// (a, b) to (gain * a * b, a + b).
struct ProductAndSum : nn::Module {
  Tensor gain = register_parameter("gain", rg::full({}, 2));
  Tensors forward_many(const Tensors& in) const override { return {gain * in[0] * in[1], in[0] + in[1]}; }
};

/// Its second output has half the gradient that it should.
struct WrongSecondOutput : nn::Module {
  Tensors forward_many(const Tensors& in) const override { return {in[0] * 2, in[1] * in[1].detach()}; }
};

}  // namespace

TEST_CASE("forward hooks see and replace a module's inputs and outputs, in order, until they are removed") {
  nn::Tanh layer;
  const Tensor x = rg::tensor({0.5, -1.0});
  const rg::HookHandle doubling = layer.register_forward_pre_hook([](Tensors& in) { in[0] = in[0] * 2; });
  layer.register_forward_hook([](const Tensors& in, Tensors& out) { out[0] = out[0] + in[0]; });
  rg::HookHandle once;
  once =
      layer.register_forward_hook([&](const Tensors&, Tensors& out) { once.remove(), out[0] = out[0] * 3; });
  CHECK(same_bits(layer(x), (rg::tanh(x * 2) + x * 2) * 3));
  doubling.remove();
  const nn::Tanh moved = std::move(layer);
  CHECK(same_bits(moved.call_many({x})[0], rg::tanh(x) + x));
  CHECK(same_bits(moved.forward(x), rg::tanh(x)));
  nn::ReLU().register_forward_pre_hook([](Tensors&) {}).remove();  // after the module is gone
}

TEST_CASE("backward hooks run when the only leaf is a temporary") {
  rg::nn::ReLU module;
  double seen = 0;
  module.register_full_backward_hook([&](Tensors& in, const Tensors&) { seen = in.at(0).item(); });
  const Tensor result = module(rg::tensor({3.0}, {.requires_grad = true})) * 2;
  result.backward();
  CHECK(seen == 2);
}

TEST_CASE("backward hooks see and replace the gradients of all inputs and outputs") {
  ProductAndSum module;
  const Tensor a = rg::tensor({3.0}, {.requires_grad = true}), b = rg::tensor({5.0});
  Tensors seen_in, seen_out;
  module.register_full_backward_pre_hook([](Tensors& out) {
    if (out[1].defined()) out[1] = out[1] * 10;
  });
  module.register_full_backward_hook([&](Tensors& in, const Tensors& out) {
    seen_in = in, seen_out = out;
    if (in[0].defined()) in[0] = -in[0];
  });
  const Tensors out = module.call_many({a, b});
  rg::mul_(out[1], 4);
  (out[0] + out[1] + a).backward();
  CHECK(seen_out.at(0).item() == 1);
  CHECK(seen_out.at(1).item() == 40);
  CHECK(seen_in.at(0).item() == 50);  // without the use of `a` outside the module
  CHECK_FALSE(seen_in.at(1).defined());
  CHECK(a.grad().item() == -49);
  CHECK(module.gain.grad().item() == 15);

  (module.call_many({b, b})[0] * 7).backward();  // no input requires a gradient
  CHECK(seen_out.at(0).item() == 7);
  CHECK_FALSE(seen_in.at(0).defined());
}

TEST_CASE("backward hooks skip unused outputs and second derivatives, and cannot invent a gradient") {
  ProductAndSum module;
  const Tensor a = rg::tensor({3.0}, {.requires_grad = true});
  std::vector<Tensors> seen;
  module.register_full_backward_hook([&](Tensors&, const Tensors& out) { seen.push_back(out); });
  const Tensor slope = rg::autograd::grad({module.call_many({a, a})[0]}, {a}, {.create_graph = true})[0];
  slope.backward();  // reaches the inputs alone
  REQUIRE(seen.size() == 1);
  CHECK_FALSE(seen[0].at(1).defined());
  CHECK(a.grad().item() == 4);

  module.register_full_backward_hook([](Tensors& in, const Tensors& out) { in[0] = out[0]; });
  check_error([&] { module.call_many({a.detach(), a.detach()})[0].backward(); }, {"no input requires"});
}

TEST_CASE("gradcheck takes modules with several inputs and outputs") {
  rg::manual_seed(0);
  const Tensor a = rg::randn({3}), b = rg::randn({3});
  ProductAndSum right;
  right.register_full_backward_hook([](Tensors&, const Tensors&) {});
  CHECK(nn::gradcheck(right, {a, b}));
  CHECK(nn::gradgradcheck(right, {a, b}));
  nn::CrossEntropyLoss loss;
  CHECK(nn::gradcheck(loss, {rg::randn({2, 3}), rg::tensor({0, 2})}));
  nn::Tanh single;
  CHECK(nn::gradcheck(single, {a}));
  WrongSecondOutput wrong;
  check_error([&] { nn::gradcheck(wrong, {a, b}); }, {"output 1", "input 1"});
  check_error([&] { single.call_many({a, b}); }, {"Tanh takes one input", "2"});
}

TEST_CASE("every layer of a model runs its hooks, and they change no result") {
  rg::manual_seed(0);
  nn::Sequential model = nn::make_model("convnet", {1, 8, 8}, 3);
  const Tensor x = rg::randn({4, 1, 8, 8}), expected = model(x);
  const Tensor gradient = rg::autograd::grad({rg::sum(expected)}, {model.parameters()[0]})[0];
  Tensors outputs;
  std::int64_t backward_calls = 0;
  for (nn::Module& layer : model) {
    layer.register_forward_hook([&](const Tensors&, const Tensors& out) { outputs.push_back(out[0]); });
    layer.register_full_backward_hook([&](const Tensors&, const Tensors&) { ++backward_calls; });
  }
  rg::sum(model(x)).backward();
  REQUIRE(std::ssize(outputs) == model.size());
  CHECK(backward_calls == model.size());
  CHECK(rg::min(outputs[1]).item() < 0);  // batch norm's, before the ReLU
  CHECK(relative_error(outputs.back(), expected) < 1e-5);
  CHECK(relative_error(model.parameters()[0].grad(), gradient) < 1e-4);
}

TEST_CASE("Grad-CAM of a pooled linear head is that class's activation map") {
  rg::manual_seed(0);
  nn::Sequential model{nn::Conv2d(1, 6, 3, {.stride = 2}), nn::Tanh(), nn::AdaptiveAvgPool2d(1),
                       nn::Flatten(), nn::Linear(6, 3)};
  const Tensor images = rg::randn({2, 1, 9, 11}), features = model[1](model[0](images)).detach();
  const Tensor weights = model.state_dict().at("4.weight").slice(0, 1).reshape({2, 6, 1, 1});
  const Tensor maps = rg::interpolate(rg::relu(rg::sum(features * weights, 1, {.keepdim = true})),
                                      {.size = {9, 11}, .mode = rg::InterpolateMode::bilinear});
  const Tensor expected = (maps / rg::amax(maps, {2, 3}, {.keepdim = true})).squeeze(1),
               classes = rg::tensor({1, 2});
  CHECK(relative_error(nn::grad_cam(model, images, {.classes = classes}).maps, expected) < 1e-5);
  CHECK_FALSE(model.parameters()[0].grad().defined());

  model.requires_grad_(false);
  const auto guard = rg::no_grad();
  CHECK(relative_error(nn::grad_cam(model, images, {classes, "1"}).maps, expected) < 1e-5);
  CHECK(same_bits(nn::grad_cam(model, images).classes, rg::argmax(model(images), 1)));
  check_error([&] { nn::grad_cam(model, images, {.layer = "3"}); }, {"\"3\" gives [2, 6]"});
  CHECK(model(images).shape() == rg::Shape{2, 3});  // the hook has gone
  check_error([&] { nn::grad_cam(model, images, {.classes = rg::tensor({0, 3})}); }, {"class 3"});
  check_error([&] { nn::grad_cam(nn::make_model("mlp", {1, 9, 11}, 3), images); }, {"no feature map"});
}

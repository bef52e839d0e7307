#include <reelgrad/reelgrad.h>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
namespace nn = rg::nn;
using Keys = std::vector<std::string>;

namespace {

struct GatedBlock : nn::Module {
  nn::Linear& second = register_module("z", nn::Linear(3, 3));
  nn::BatchNorm1d& norm = register_module("a", nn::BatchNorm1d(3));
  Tensor gain = register_parameter("gain", rg::full({3}, 2));
  Tensor mask = register_buffer("mask", rg::tensor({1.0, 0.0, 1.0}), {.persistent = false});

  Tensor forward(const Tensor& x) const override { return norm(second(x)) * gain * mask; }
};

template <class Entries>
Keys keys_of(const Entries& entries) {
  Keys keys;
  for (const auto& entry : entries) keys.push_back(entry.first);
  return keys;
}

rg::StateDict snapshot(const nn::Module& module) {
  rg::StateDict state = module.state_dict();
  for (auto& entry : state) entry.second = entry.second.clone();
  return state;
}

bool has_state(const nn::Module& module, const rg::StateDict& expected) {
  const rg::StateDict state = module.state_dict();
  return keys_of(state) == keys_of(expected) &&
         std::all_of(state.begin(), state.end(),
                     [&](const auto& entry) { return same_bits(entry.second, expected.at(entry.first)); });
}

}  // namespace

TEST_CASE("parts are listed in PyTorch's order, and shared ones once") {
  const auto shared = std::make_shared<nn::Linear>(3, 3, nn::LinearOptions{.bias = false});
  nn::Sequential model(shared, GatedBlock(), shared);
  CHECK(keys_of(model.named_parameters()) ==
        Keys{"0.weight", "1.gain", "1.z.weight", "1.z.bias", "1.a.weight", "1.a.bias"});
  CHECK(keys_of(model.named_buffers()) ==
        Keys{"1.mask", "1.a.running_mean", "1.a.running_var", "1.a.num_batches_tracked"});
  CHECK(keys_of(model.named_modules()) == Keys{"", "0", "1", "1.z", "1.a"});
  CHECK(model.state_dict().at("2.weight").data_ptr() == shared->weight().data_ptr());
  CHECK_FALSE(model.state_dict().at("2.weight").requires_grad());
  CHECK_FALSE(model.state_dict().contains("1.mask"));
  CHECK(&model[-1] == shared.get());
  CHECK(model.get_submodule("1.a").name() == "BatchNorm1d");
  check_error([&] { model.get_submodule("1.b"); }, {"\"1.b\"", "GatedBlock"});
  check_error([&] { model[3]; }, {"index 3", "3 layers"});
}

TEST_CASE("a module works after it has been moved and its old place is gone") {
  auto block = std::make_unique<GatedBlock>();
  const Tensor input = rg::randn({4, 3}), expected = (*block)(input);
  nn::Sequential first(std::move(*block));
  block.reset();
  const nn::Sequential second = std::move(first);
  CHECK(same_bits(second(input), expected));
}

TEST_CASE("modes, freezing and zero_grad reach the whole tree") {
  nn::Sequential model{GatedBlock(), nn::Linear(3, 1)};
  model.eval();
  CHECK_FALSE(model.get_submodule("0.a").is_training());
  model.train();
  CHECK(model.get_submodule("0.a").is_training());
  model[0].requires_grad_(false);
  rg::sum(model(rg::randn({4, 3}))).backward();
  CHECK_FALSE(model.parameters().front().grad().defined());
  CHECK(model.parameters().back().grad().item() == 4);
  model.zero_grad();
  CHECK_FALSE(model.parameters().back().grad().defined());
}

TEST_CASE("a change of dtype keeps handles, gradients and optimisers working") {
  GatedBlock block;
  rg::optim::Adam adam(block.parameters());
  rg::sum(rg::exp(block(rg::randn({4, 3})))).backward();
  adam.step();
  block.to(rg::float64);
  CHECK(block.gain.dtype() == rg::float64);
  CHECK(block.gain.grad().dtype() == rg::float64);
  CHECK(block.mask.dtype() == rg::float64);
  CHECK(block.norm.num_batches_tracked().dtype() == rg::int64);
  const Tensor before = block.gain.detach().clone();
  rg::sum(rg::exp(block(rg::randn({4, 3}, {.dtype = rg::float64})))).backward();
  adam.step();
  CHECK_FALSE(same_bits(block.gain, before));
  check_error([&] { block.to(rg::uint8); }, {"uint8"});
}

TEST_CASE("wrong registrations are refused") {
  const auto outer = std::make_shared<nn::Sequential>(), inner = std::make_shared<nn::Sequential>();
  outer->append(inner);
  check_error([&] { inner->append(outer); }, {"part of itself"});
  check_error([&] { inner->append(std::shared_ptr<nn::ReLU>()); }, {"null"});
  check_error([&] { outer->register_buffer("0", rg::ones({1})); }, {"already", "\"0\""});
  check_error([&] { outer->register_parameter("a.b", rg::ones({1})); }, {"\"a.b\"", "dot"});
  check_error([&] { outer->register_parameter("count", rg::arange(1)); }, {"count", "int64"});
  check_error([] { nn::MSELoss().forward(rg::ones({1})); }, {"MSELoss", "no forward"});
}

TEST_CASE("loading copies and converts the values") {
  GatedBlock source, target;
  source(rg::randn({4, 3}));
  const rg::StateDict expected = snapshot(source);
  source.to(rg::float64);
  target.load_state_dict(source.state_dict());
  source.state_dict().at("gain").zero_();
  CHECK(has_state(target, expected));
  CHECK(target.gain.requires_grad());

  rg::StateDict swapped = target.state_dict();
  std::swap(swapped["gain"], swapped["z.bias"]);
  swapped.erase("a.num_batches_tracked");
  target.load_state_dict(swapped);
  CHECK(same_bits(target.gain, expected.at("z.bias")));
  CHECK(same_bits(target.second.bias(), expected.at("gain")));
}

TEST_CASE("weights that do not fit are refused by name, and the model is untouched") {
  const auto classifier = [](std::int64_t classes) {
    return nn::Sequential(nn::Linear(2, 4), nn::Linear(4, classes));
  };
  nn::Sequential model = classifier(7);
  const rg::StateDict before = snapshot(model);
  for (const bool strict : {true, false}) {
    check_error([&] { model.load_state_dict(classifier(10).state_dict(), {.strict = strict}); },
                {"\"1.weight\" is [10, 4] in the state, but [7, 4] in the model", "\"1.bias\""});
  }
  rg::StateDict renamed = classifier(7).state_dict();
  renamed["head.bias"] = renamed.extract("1.bias").mapped();
  check_error([&] { model.load_state_dict(renamed); }, {"missing \"1.bias\"", "unexpected \"head.bias\""});
  CHECK(has_state(model, before));

  const nn::IncompatibleKeys keys = model.load_state_dict(renamed, {.strict = false});
  CHECK(keys.missing_keys == Keys{"1.bias"});
  CHECK(keys.unexpected_keys == Keys{"head.bias"});
  CHECK(same_bits(model.state_dict().at("0.weight"), renamed.at("0.weight")));
}

TEST_CASE("a buffer that cannot be written stops a load before it starts") {
  nn::Sequential model;
  const Tensor first = model.register_buffer("first", rg::zeros({1}));
  model.register_buffer("second", rg::zeros({1}).expand({2}));
  check_error(
      [&] {
        model.load_state_dict({{"first", rg::ones({1})}, {"second", rg::ones({2})}});
      },
      {"\"second\"", "broadcast"});
  CHECK(first.item() == 0);
}

TEST_CASE("a model prints as a tree with its settings") {
  const nn::Sequential model(nn::Conv2d(2, 4, {3, 5}, {.padding = {{0, 1}, 2}, .groups = 2, .bias = false}),
                             nn::MaxPool2d(2), nn::Sequential(nn::ReLU(), nn::Dropout(0.25)), GatedBlock());
  CHECK(to_string(model) == R"(Sequential(
  (0): Conv2d(2, 4, kernel_size=(3, 5), padding=((0, 1), 2), groups=2, bias=false)
  (1): MaxPool2d(kernel_size=(2, 2), stride=(2, 2))
  (2): Sequential(
    (0): ReLU()
    (1): Dropout(p=0.25)
  )
  (3): GatedBlock(
    (z): Linear(in_features=3, out_features=3)
    (a): BatchNorm1d(3, eps=1e-05, momentum=0.1)
  )
))");
}

TEST_CASE("a float32 module with dropout and batch norm is checked without a trace") {
  rg::manual_seed(0);
  nn::Sequential model{GatedBlock(), nn::Dropout(), nn::Tanh()};
  const Tensor input = rg::randn({5, 3});
  const Tensor pending = rg::sum(model(input));
  const rg::StateDict before = snapshot(model);
  const std::uint64_t draws = rg::get_rng_state().draws;
  CHECK(nn::gradcheck(model, input));
  CHECK(nn::gradgradcheck(model, input, {.fast_mode = true}));
  CHECK(has_state(model, before));
  CHECK(rg::get_rng_state().draws == draws);
  CHECK_FALSE(model.parameters()[0].grad().defined());
  CHECK_NOTHROW(pending.backward());
}

TEST_CASE("a module's wrong gradient is reported under the name of the parameter") {
  struct Leaky : nn::Module {
    Tensor scale = register_parameter("scale", rg::ones({2}));
    Tensor forward(const Tensor& x) const override { return x * scale + 0.01 * scale.detach(); }
  };
  nn::Sequential model{Leaky()};
  check_error([&] { nn::gradcheck(model, rg::ones({2})); }, {"0.scale at [0]", "is 1 by the tape", "1.01"});
  CHECK(model.parameters()[0].dtype() == rg::float32);
}

TEST_CASE("layers and optimisers follow a replaced tensor and replaced data") {
  nn::Linear dense(1, 1, {.bias = false});
  const Tensor weight = rg::full({1, 1}, 2, {.requires_grad = true});
  dense.replace_tensor("weight", weight);
  CHECK(dense.parameters()[0].is_same(weight));
  check_error([&] { dense.replace_tensor("bias", weight); }, {"Linear", "bias"});

  rg::optim::SGD sgd(dense.parameters(), {.lr = 1});
  dense(rg::ones({1})).backward();
  const Tensor values = rg::full({1, 1}, 5, {.dtype = rg::float64});
  nn::set_data(weight, values);
  sgd.step();
  CHECK(values.item() == 4);
  check_error([&] { nn::set_data(weight, rg::ones({2})); }, {"[2]", "[1, 1]"});

  nn::BatchNorm1d norm(1, {.momentum = 1});
  const Tensor mean = rg::zeros({1});
  norm.replace_tensor("running_mean", mean);
  norm(rg::tensor({2.0, 4.0}).reshape({2, 1}));
  CHECK(mean.item() == 3);
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("every use of a module that has been moved from throws, until it is assigned again") {
  const Tensor x = rg::ones({2, 2});
  nn::Sequential holder, layers{nn::ReLU()};
  nn::Dropout drop;
  nn::LayerNorm norm({2});
  holder.register_module("drop", std::move(drop));
  holder.append(std::move(layers)).append(std::move(norm));
  for (nn::Module* moved : std::vector<nn::Module*>{&drop, &layers, &norm}) {
    for (const auto& use : std::vector<std::function<void()>>{
             [&] { (*moved)(x); }, [&] { moved->forward(x); }, [&] { moved->call_many({x}); },
             [&] { moved->eval(); }, [&] { moved->is_training(); }, [&] { moved->parameters(); },
             [&] { moved->state_dict(); }, [&] { moved->load_state_dict({}); },
             [&] { moved->to(rg::float64); }, [&] { moved->get_submodule("0"); },
             [&] { nn::to_string(*moved); }, [&] { moved->register_buffer("b", x); },
             [&] { moved->register_forward_pre_hook([](std::vector<Tensor>&) {}); }})
      check_error(use, {"has been moved from"});
  }
  check_error([&] { holder.register_module("again", std::move(drop)); }, {"Dropout", "moved from"});
  check_error([&] { layers.size(); }, {"Sequential", "moved from"});
  CHECK(holder.size() == 3);
  layers = nn::Sequential{nn::Tanh()};
  CHECK(same_bits(layers(x), rg::tanh(x)));

  rg::optim::SGD sgd(holder.parameters());
  rg::optim::StepLR schedule(sgd, 1);
  const rg::optim::SGD taken = std::move(sgd);
  check_error([&] { sgd.step(); }, {"moved from"});
  check_error([&] { schedule.step(); }, {"moved from"});
}
// NOLINTEND(bugprone-use-after-move)

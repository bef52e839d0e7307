#include <reelgrad/autograd.h>
#include <reelgrad/io/safetensors.h>
#include <reelgrad/ops.h>
#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
namespace optim = rg::optim;
using Params = std::vector<Tensor>;

namespace {

/// One element as PyTorch documents its update.
struct NaiveElement {
  double p, first = 0, second = 0, third = 0;

  void step(std::string_view method, const optim::ParamGroup& o, double g, int t) {
    const double lr = o["lr"];
    if (o["maximize"] != 0) g = -g;
    if (method == "AdamW" || (method == "Adam" && o["decoupled_weight_decay"] != 0)) {
      p *= 1 - lr * o["weight_decay"];
    } else {
      g += o["weight_decay"] * p;
    }
    if (method == "SGD") {
      first = t == 1 ? g : o["momentum"] * first + (1 - o["dampening"]) * g;
      p -= lr * (o["momentum"] == 0 ? g : o["nesterov"] != 0 ? g + o["momentum"] * first : first);
    } else if (method == "Adadelta") {
      first += (1 - o["rho"]) * (g * g - first);
      const double delta = std::sqrt(second + o["eps"]) / std::sqrt(first + o["eps"]) * g;
      second += (1 - o["rho"]) * (delta * delta - second);
      p -= lr * delta;
    } else if (method == "RMSprop") {
      second += (1 - o["alpha"]) * (g * g - second);
      third += o["centered"] * (1 - o["alpha"]) * (g - third);
      first = o["momentum"] * first + g / (std::sqrt(second - third * third) + o["eps"]);
      p -= lr * first;
    } else {
      first += (1 - o["beta1"]) * (g - first);
      second += (1 - o["beta2"]) * (g * g - second);
      third = std::max(o["amsgrad"] * third, second);
      p -= lr * first / (1 - std::pow(o["beta1"], t)) /
           (std::sqrt(third / (1 - std::pow(o["beta2"], t))) + o["eps"]);
    }
  }
};

struct OptimizerCase {
  std::string method;
  std::function<std::unique_ptr<optim::Optimizer>(const Params&)> make;
};

template <class Method, class Options>
OptimizerCase case_of(const char* method, const Options& options) {
  return {method, [=](const Params& params) { return std::make_unique<Method>(params, options); }};
}

// A large eps keeps the quotient well conditioned where a gradient and its weight decay nearly cancel.
std::vector<OptimizerCase> optimizer_cases() {
  using namespace optim;
  return {case_of<SGD>("SGD", SGDOptions{.lr = 0.1, .dampening = 0.5, .maximize = true}),
          case_of<SGD>("SGD", SGDOptions{.lr = 0.1, .momentum = 0.8, .dampening = 0.3, .weight_decay = 0.1}),
          case_of<SGD>("SGD", SGDOptions{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true}),
          case_of<Adam>("Adam", AdamOptions{.lr = 0.1, .eps = 0.01, .weight_decay = 0.1, .maximize = true}),
          case_of<AdamW>("AdamW", AdamWOptions{.lr = 0.1, .betas = {0.7, 0.5}, .amsgrad = true}),
          case_of<Adam>("Adam", AdamOptions{.lr = 0.1, .weight_decay = 0.1, .decoupled_weight_decay = true}),
          case_of<Adadelta>("Adadelta", AdadeltaOptions{.rho = 0.8, .eps = 0.01, .weight_decay = 0.1}),
          case_of<RMSprop>("RMSprop", RMSpropOptions{}),
          case_of<RMSprop>("RMSprop", RMSpropOptions{.alpha = 0.8,
                                                     .eps = 0.01,
                                                     .weight_decay = 0.1,
                                                     .momentum = 0.5,
                                                     .centered = true,
                                                     .maximize = true})};
}

/// Sizes around the vector widths and the task size, both dtypes, and a strided one.
Params assorted_params() {
  rg::manual_seed(0);
  Params params = {rg::randn({}), rg::randn({0}), rg::randn({6, 10}).slice(1, 1, 9, 2).transpose(0, 1)};
  for (const std::int64_t size : {3, 8, 15, 17, 16385, 33}) params.push_back(rg::randn({size}));
  for (const std::int64_t size : {1, 7, 9, 16500})
    params.push_back(rg::randn({size}, {.dtype = rg::float64}));
  return params;
}

struct Adagrad final : optim::Optimizer {
  Adagrad(Params params, double lr) : Optimizer("Adagrad", {"sum"}) {
    add_group(std::move(params), {{"lr", lr}});
  }

  void update(std::span<const optim::ParamUpdate> updates) override {
    for (const optim::ParamUpdate& u : updates) {
      const Tensor g = u.param().grad();
      const Tensor& sum = u.buffer(0);
      sum.copy_(sum + g * g);
      u.param().copy_(u.param() - u.group()["lr"] * g / rg::sqrt(sum));
    }
  }
};

void take_step(optim::Optimizer& optimizer, int step) {
  rg::manual_seed(step);
  for (const Tensor& param : optimizer.param_groups()[0].params()) {
    const Tensor grad = rg::randn(param.shape(), {.dtype = param.dtype()});
    param.set_grad(param.numel() == 17 ? grad.slice(0, 0, 1).expand({17}) : grad);
  }
  optimizer.step();
}

Tensor weight_with_grad(double value, double grad) {
  Tensor weight = rg::full({1}, value, {.dtype = rg::float64, .requires_grad = true});
  weight.set_grad(rg::full_like(weight, grad));
  return weight;
}

}  // namespace

TEST_CASE("each update agrees with a naive float64 one, on every instruction set and thread count") {
  constexpr int steps = 3;
  for (const OptimizerCase& test : optimizer_cases()) {
    INFO(test.method);
    const Params traced = assorted_params();
    const auto tracer = test.make(traced);
    std::vector<std::vector<NaiveElement>> naive(traced.size());
    for (std::size_t i = 0; i < traced.size(); ++i) {
      for (const double value : traced[i].to_vector<double>()) naive[i].push_back({value});
    }
    std::vector<Params> grads(steps);
    Params expected(traced.size());
    for (int step = 1; step <= steps; ++step) {
      take_step(*tracer, step);
      for (std::size_t i = 0; i < traced.size(); ++i) {
        grads[step - 1].push_back(traced[i].grad());
        std::vector<double> values = traced[i].grad().to_vector<double>();
        for (std::size_t j = 0; j < values.size(); ++j) {
          naive[i][j].step(test.method, tracer->param_groups()[0], values[j], step);
          values[j] = naive[i][j].p;
        }
        expected[i] = rg::tensor(values).reshape(traced[i].shape());
      }
    }
    on_each_isa([&] {
      const Params params = same_on_any_thread_count([&] {
        Params updated = assorted_params();
        const auto optimizer = test.make(updated);
        for (const Params& step_grads : grads) {
          for (std::size_t i = 0; i < updated.size(); ++i) updated[i].set_grad(step_grads[i]);
          optimizer->step();
        }
        return updated;
      });
      for (std::size_t i = 0; i < params.size(); ++i)
        CHECK(relative_error(params[i], expected[i], 1) < (params[i].dtype() == rg::float32 ? 1e-6 : 1e-14));
    });
  }
}

TEST_CASE("weight decay goes through SGD's momentum, and Adam's first step has the size of its rate") {
  const Tensor decayed = weight_with_grad(1, 0), adapted = weight_with_grad(1, 1);
  optim::SGD sgd({decayed}, {.lr = 1, .momentum = 0.9, .weight_decay = 0.1});
  for (const double expected : {0.9, 0.72}) {
    sgd.step();
    CHECK(decayed.item() == doctest::Approx(expected).epsilon(1e-12));
  }
  optim::Adam({adapted}, {.lr = 0.1}).step();
  CHECK(adapted.item() == doctest::Approx(0.9).epsilon(1e-8));
}

TEST_CASE("a parameter with no gradient is left alone, and its steps are not counted") {
  const Tensor always = weight_with_grad(1, 1), late = weight_with_grad(1, 1);
  optim::AdamW adam({always, late}, {.lr = 0.1});
  late.set_grad({});
  adam.step();
  const double after_one_step = always.item();
  CHECK(late.item() == 1);
  late.set_grad(always.grad());
  adam.step();
  CHECK(late.item() == after_one_step);
  adam.zero_grad();
  CHECK_FALSE(always.grad().defined());
}

TEST_CASE("each group has its own options, which can change between steps") {
  const Tensor a = weight_with_grad(0, 1), b = weight_with_grad(0, 1);
  optim::SGD sgd({a}, {.lr = 1});
  sgd.add_param_group({b}, {.lr = 10});
  sgd.step();
  sgd.param_groups()[1]["lr"] = 100;
  sgd.step();
  CHECK(a.item() == -2);
  CHECK(b.item() == -110);
  check_error([&] { sgd.param_groups()[0]["rate"]; }, {"\"rate\"", "lr, maximize"});
  sgd.param_groups()[1]["lr"] = NAN;
  check_error([&] { sgd.step(); }, {"SGD", "lr is nan"});
  CHECK(a.item() == -2);
}

TEST_CASE("options by name are checked at once, and wrong ones change nothing") {
  const auto sgd = optim::make_optimizer("sgd", {weight_with_grad(0, 1)}, {{"lr", 0.5}});
  sgd->add_group({weight_with_grad(0, 1)}, {{"momentum", 0.9}});
  check_error([&] { sgd->set_option("nesterov", 1); }, {"nesterov", "momentum is 0"});
  check_error([&] { sgd->set_options({{"lr", 2}, {"momentum", -1}}); }, {"momentum is -1"});
  check_error([&] { sgd->set_option("beta1", 0); }, {"\"beta1\""});
  CHECK(sgd->param_groups()[1]["lr"] == 0.5);
  CHECK(sgd->param_groups()[1]["nesterov"] == 0);
  sgd->set_options({{"momentum", 0.5}, {"nesterov", 1}});
  CHECK(sgd->param_groups()[1]["momentum"] == 0.5);
  check_error([&] { sgd->set_option("dampening", 0.1); }, {"nesterov"});
  check_error([] { optim::make_optimizer("lbfgs", {}); }, {"lbfgs", "adadelta"});
}

TEST_CASE("an optimiser of a user's own steps, saves and loads") {
  const Tensor weight = weight_with_grad(1, 3), resumed = weight_with_grad(0.5, 4);
  Adagrad first({weight}, 0.5), second({resumed}, 100);
  first.step();
  CHECK(weight.item() == 0.5);
  second.load_state_dict(first.state_dict());
  second.step();
  CHECK(resumed.item() == doctest::Approx(0.5 - 0.5 * 4 / 5));
  CHECK(second.state_dict().at("state.0.step").item() == 2);
  check_error([&] { first.set_option("lr", -1); }, {"Adagrad", "lr is -1"});
}

TEST_CASE("parameters over one memory are updated in turn") {
  const Tensor memory = rg::ones({300, 300});
  const Params params = {memory.detach(), memory.transpose(0, 1).detach(), memory.slice(0, 100).detach()};
  for (const Tensor& param : params) param.set_grad(rg::ones_like(param));
  optim::SGD(params, {.lr = 0.5, .weight_decay = 1}).step();  // each update takes p to (p - 1) / 2
  CHECK(same_bits(memory.slice(0, 0, 100), rg::full({100, 300}, -0.5)));
  CHECK(same_bits(memory.slice(0, 100), rg::full({200, 300}, -0.75)));
}

TEST_CASE("a guarded step that overflows puts everything back") {
  for (const char* name : {"sgd", "adam"}) {
    const Tensor weight = rg::ones({3}, {.requires_grad = true}), count = rg::zeros({});
    const auto optimizer = optim::make_optimizer(name, {weight}, {{"lr", 0.25}});
    const auto step = [&](double slope, double counted = 1) {
      const auto backward = [&] {
        count.fill_(count.item() + counted);
        rg::sum(weight * slope).backward();
        return std::isnan(slope) ? slope : 7;
      };
      return optim::guarded_step(*optimizer, backward, {.buffers = {{"count", count}}});
    };
    CHECK(step(1) == 7);
    check_error([&] { step(NAN); }, {"loss is nan"});
    check_error([&] { step(INFINITY); }, {"gradient", "[3]"});
    check_error([&] { step(1, INFINITY); }, {"\"count\""});
    optimizer->set_option("lr", 1e39);
    check_error([&] { step(1); }, {"overflows float32"});
    optimizer->set_option("lr", optimizer->name() == "SGD" ? 1e30 : 0.25);
    CHECK_THROWS_AS(step(1e25), rg::DivergenceError);  // in SGD's weight, or Adam's mean square
    CHECK(count.item() == 1);
    optimizer->set_option("lr", 0.25);
    step(1);
    CHECK(relative_error(weight, rg::full({3}, 0.5), 1) < 1e-5);
    CHECK(optimizer->state_dict().at("state.0.step").item() == 2);
  }
}

TEST_CASE("a step counts as an in-place change") {
  const Tensor weight = weight_with_grad(1, 1), stale = weight * weight;
  optim::SGD({weight}).step();
  check_error([&] { stale.backward(); }, {"changed in place"});
}

TEST_CASE("wrong parameters and options are refused") {
  const Tensor w = weight_with_grad(1, 1);
  check_error([] { optim::SGD(Params{}); }, {"empty"});
  check_error([&] { optim::SGD({w, rg::arange(2)}); }, {"parameter 1", "int64"});
  check_error([&] { optim::SGD({w * 2}); }, {"result of an op"});
  check_error([&] { optim::SGD({rg::ones({1}).expand({2})}); }, {"broadcast"});
  check_error([&] { optim::SGD({w}).add_param_group({w}, {}); }, {"twice"});
  check_error([&] { optim::SGD({w}, {.nesterov = true}); }, {"nesterov", "momentum is 0"});
  check_error([&] { optim::RMSprop({w}, {.lr = -1}); }, {"RMSprop", "lr is -1"});
  check_error([&] { optim::Adam({w}, {.betas = {0.9, 1}}); }, {"beta2 is 1"});
  check_error([&] { optim::RMSprop({w}, {.alpha = 1.5}); }, {"alpha is 1.5"});
}

TEST_CASE("a run that is saved and then loaded twice ends on the bits of one that never stopped") {
  const TempFolder folder;
  for (const OptimizerCase& test : optimizer_cases()) {
    INFO(test.method);
    const Params unbroken = assorted_params();
    const auto optimizer = test.make(unbroken);
    optimizer->param_groups()[0]["lr"] = 0.0123;
    for (int step = 1; step <= 2; ++step) take_step(*optimizer, step);
    rg::save(optimizer->state_dict(), folder / "state.safetensors");
    const rg::StateDict saved = rg::load(folder / "state.safetensors");
    Params at_save;
    for (const Tensor& param : unbroken) at_save.push_back(param.clone());
    take_step(*optimizer, 3);

    const Params resumed = assorted_params();
    const auto other = test.make(resumed);
    for (int load = 0; load < 2; ++load) {
      for (std::size_t i = 0; i < resumed.size(); ++i) resumed[i].copy_(at_save[i]);
      other->load_state_dict(saved);
      take_step(*other, 3);
      for (std::size_t i = 0; i < resumed.size(); ++i) CHECK(same_bits(resumed[i], unbroken[i]));
    }
  }
}

TEST_CASE("a state that does not fit is refused, and nothing changes") {
  const Params params = {weight_with_grad(1, 1), weight_with_grad(1, 1)};
  optim::Adam source(params, {.lr = 0.5}), target(params);
  source.step();
  const auto refuse = [&](const std::string& key, const Tensor& value, std::string_view cause) {
    rg::StateDict state = source.state_dict();
    state[key] = value;
    if (!value.defined()) state.erase(key);
    check_error([&] { target.load_state_dict(state); }, {"Adam", cause});
    CHECK(target.param_groups()[0]["lr"] == 1e-3);
    CHECK_FALSE(target.state_dict().contains("state.0.exp_avg"));
  };
  refuse("state.1.exp_avg_sq", {}, "has no \"state.1.exp_avg_sq\"");
  refuse("state.1.exp_avg", rg::ones({7}), "\"state.1.exp_avg\" is [7]");
  refuse("state.1.step", rg::full({}, -1), "\"state.1.step\" is -1");
  refuse("state.2.step", rg::full({}, 1), "unexpected \"state.2.step\"");
  refuse("param_groups.0.size", rg::full({}, 3), "has 2 parameters, but 3");
  refuse("param_groups.0.beta1", rg::full({}, 2), "beta1 is 2");
  refuse("Adam.format_version", rg::full({}, 2), "format version 2");
  check_error([&] { optim::AdamW(params).load_state_dict(source.state_dict()); }, {"not saved by AdamW"});
}

TEST_CASE("a later group inherits the options that it leaves out, as the optimiser was made") {
  optim::SGD sgd({rg::zeros({1})}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.5, .nesterov = true});
  optim::ParamGroup::Options expected = sgd.param_groups()[0].options();
  const optim::LinearLR warm_up(sgd);
  sgd.add_param_group({rg::zeros({1})}, {.weight_decay = 0});
  expected["weight_decay"] = 0;
  CHECK(sgd.param_groups()[1].options() == expected);

  optim::Adam adam({rg::zeros({1})}, {.lr = 0.1, .betas = {0.5, 0.6}, .decoupled_weight_decay = true});
  adam.set_option("eps", 0.25);
  adam.add_param_group({rg::zeros({1})}, {.lr = 1e-3});
  expected = adam.param_groups()[0].options();
  expected["lr"] = 1e-3;
  CHECK(adam.param_groups()[1].options() == expected);
}

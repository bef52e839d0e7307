// Whole training steps of a small CNN: against PyTorch, and as a guest in a host program.

#include <reelgrad/reelgrad.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "tests/support/testing.h"

using namespace rg::testing;
using rg::Tensor;
namespace nn = rg::nn;
namespace optim = rg::optim;

namespace {

/// As in tests/fixtures/make_training.py.
nn::Sequential fixture_net() {
  using namespace nn;
  return Sequential(Conv2d(2, 5, 3, {.padding = 1, .bias = false}), BatchNorm2d(5), ReLU(), MaxPool2d(2),
                    Conv2d(5, 6, 3, {.bias = false}), BatchNorm2d(6, {.momentum = std::nullopt}), ReLU(),
                    Flatten(), Linear(24, 3));
}

double descend_once(const nn::Module& model, optim::Optimizer& optimizer, const Tensor& images,
                    const Tensor& labels) {
  optimizer.zero_grad();
  const Tensor loss = rg::cross_entropy(model(images), labels);
  loss.backward();
  optimizer.step();
  return loss.item();
}

template <class Method, class Options>
void check_loss_curve(const std::string& name, const Options& options) {
  const rg::StateDict fixture = rg::load(REELGRAD_FIXTURES "/training.safetensors");
  for (const rg::DType dtype : {rg::float64, rg::float32}) {
    INFO(name, " in ", dtype);
    nn::Sequential model = fixture_net();
    for (const auto& entry : model.state_dict()) entry.second.copy_(fixture.at("start." + entry.first));
    model.to(dtype);
    Method optimizer(model.parameters(), options);
    std::vector<double> losses(20);
    for (int step = 0; step < 20; ++step) {
      losses[step] = descend_once(model, optimizer, fixture.at("images").select(0, step % 3).to(dtype),
                                  fixture.at("labels").select(0, step % 3));
    }
    const double tolerance = dtype == rg::float64 ? 1e-11 : 2e-5;
    CHECK(relative_error(rg::tensor(losses), fixture.at(name + ".losses")) < tolerance);
    for (const auto& buffer : model.named_buffers())
      CHECK(relative_error(buffer.second, fixture.at(name + "." + buffer.first)) < tolerance);
  }
}

/// Large enough for its layers to be split over threads.
nn::Sequential guest_net() {
  using namespace nn;
  return Sequential(Conv2d(3, 16, 3, {.padding = 1}), BatchNorm2d(16), ReLU(), Conv2d(16, 16, 3), ReLU(),
                    AdaptiveAvgPool2d(4), Flatten(), Dropout(0.2), Linear(256, 128), ReLU(), Linear(128, 4));
}

/// The whole state after a few steps, as one tensor.
Tensor train_from_seed(std::uint64_t seed) {
  rg::manual_seed(seed);
  const nn::Sequential model = guest_net();
  optim::SGD sgd(model.parameters(), {.lr = 0.05, .momentum = 0.9});
  for (int step = 0; step < 3; ++step)
    descend_once(model, sgd, rg::randn({16, 3, 12, 12}), rg::randint(0, 4, {16}));
  std::vector<Tensor> state;
  for (const auto& entry : model.state_dict()) state.push_back(entry.second.reshape({-1}).to(rg::float32));
  return rg::cat(state);
}

/// Checks that `compute(i)` gives the same bits on four host threads at once as it does alone.
void check_alike_on_host_threads(const std::function<Tensor(int)>& compute) {
  std::vector<Tensor> together(4);
  std::vector<std::thread> hosts(4);
  for (int i = 0; i < 4; ++i) hosts[i] = std::thread([&, i] { together[i] = compute(i); });
  for (std::thread& host : hosts) host.join();
  for (int i = 0; i < 4; ++i) CHECK(same_bits(together[i], compute(i)));
}

}  // namespace

TEST_CASE("each optimiser follows PyTorch's loss curve and ends on its running statistics") {
  using namespace optim;
  check_loss_curve<SGD>("sgd", SGDOptions{.lr = 0.05});
  check_loss_curve<SGD>("sgd_dampened",
                        SGDOptions{.lr = 0.05, .momentum = 0.8, .dampening = 0.3, .weight_decay = 0.01});
  check_loss_curve<SGD>("sgd_nesterov",
                        SGDOptions{.lr = 0.02, .momentum = 0.9, .weight_decay = 5e-4, .nesterov = true});
  check_loss_curve<Adam>("adam", AdamOptions{.lr = 0.01, .weight_decay = 0.01});
  check_loss_curve<Adam>("adam_amsgrad", AdamOptions{.lr = 0.01, .betas = {0.8, 0.7}, .amsgrad = true});
  check_loss_curve<AdamW>("adamw", AdamWOptions{.lr = 0.01});
  check_loss_curve<RMSprop>("rmsprop", RMSpropOptions{.lr = 0.002});
  check_loss_curve<RMSprop>(
      "rmsprop_centered",
      RMSpropOptions{.lr = 0.001, .alpha = 0.9, .weight_decay = 0.01, .momentum = 0.5, .centered = true});
}

TEST_CASE("a seed gives one model on any thread count") {
  on_each_isa([] { same_on_any_thread_count([] { return std::vector{train_from_seed(0)}; }); });
}

TEST_CASE("host threads that each train a model get the bits that they get alone") {
  check_alike_on_host_threads(train_from_seed);
}

TEST_CASE("host threads can share a model for inference") {
  nn::Sequential model = guest_net();
  model.eval();
  const Tensor images = rg::randn({4, 8, 3, 12, 12});
  check_alike_on_host_threads([&](int i) { return model(images.select(0, i)); });
}

TEST_CASE("a forked child trains to the same result") {
  const Tensor expected = train_from_seed(0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    alarm(120);  // a hang fails the test
    _exit(same_bits(train_from_seed(0), expected) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(same_bits(train_from_seed(0), expected));
}

TEST_CASE("denormal weights count as zero, and the host's floating-point flags stay as they were") {
  const nn::Sequential model = guest_net();
  for (const Tensor& parameter : model.parameters())
    std::fill_n(parameter.mutable_data<float>(), parameter.numel(), 1e-42F);
  optim::SGD sgd(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  std::fesetround(FE_TOWARDZERO);
  descend_once(model, sgd, rg::randn({16, 3, 12, 12}), rg::randint(0, 4, {16}));
  static volatile float tiny = 1e-42F, one = 1, small = 1e-20F;
  const bool still_toward_zero = one - small<1, still_denormal = tiny * one> 0;
  std::fesetround(FE_TONEAREST);
  CHECK(still_toward_zero);
  CHECK(still_denormal);
  CHECK(model.parameters()[0].data<float>()[0] == 0);  // the step has flushed it, so it slows no later one
}

TEST_CASE("memory levels off over 10,000 steps with changing batch and image sizes") {
  rg::manual_seed(0);
  const nn::Sequential model(nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::ReLU(), nn::AdaptiveAvgPool2d(1),
                             nn::Flatten());
  optim::SGD sgd(model.parameters(), {.momentum = 0.9});
  const auto most_held_over = [&](int steps) {
    std::int64_t most = 0;
    for (int step = 0; step < steps; ++step) {
      const auto size = rg::randint(0, 12, {3}).to_vector<std::int64_t>();
      const std::int64_t batch = 1 + size[0] / 2;
      descend_once(model, sgd, rg::ones({batch, 1, 4 + size[1], 4 + size[2]}), rg::randint(0, 2, {batch}));
      most = std::max(most, rg::memory_stats().allocated_bytes + rg::memory_stats().cached_bytes);
    }
    return most;
  };
  rg::empty_cache();
  const std::int64_t early = most_held_over(3000);
  CHECK(most_held_over(7000) <= early + early / 8);
}

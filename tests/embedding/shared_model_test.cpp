// Host threads that use the library at once. `./run races` runs this under ThreadSanitizer.

#include <reelgrad/autograd.h>
#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/ops.h>
#include <reelgrad/optim/algorithms.h>

#include <thread>

#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

rg::nn::Sequential seeded_model(std::uint64_t seed) {
  rg::manual_seed(seed);
  return rg::nn::make_model(
      "Conv2d(16, 3, padding=1), BatchNorm2d(), ReLU(), Conv2d(16, 3, padding=1), BatchNorm2d(), ReLU6(), "
      "Conv2d(16, 3, groups=16), Conv2d(24, 1), SiLU(), MaxPool2d(2), Flatten(), Dropout(), Linear(4)",
      {3, 12, 12}, 4);
}

/// `compute(i)` on each of four threads at once, with helpers, must give the bits that it gives alone.
void check_same_at_once(const std::function<rg::Tensor(int)>& compute) {
  const int helpers = rg::get_num_threads();
  rg::set_num_threads(3);
  std::vector<rg::Tensor> results(4);
  std::vector<std::thread> threads(results.size());
  for (int i = 0; i < 4; ++i) threads[i] = std::thread([&, i] { results[i] = compute(i); });
  for (std::thread& thread : threads) thread.join();
  rg::set_num_threads(helpers);
  for (int i = 0; i < 4; ++i) CHECK(same_bits(results[i], compute(i)));
}

}  // namespace

TEST_CASE("threads share a model for evaluation, from its first call on") {
  rg::nn::Sequential model = seeded_model(0);
  model.eval();
  const rg::Tensor images = rg::randn({4, 3, 12, 12});
  check_same_at_once([&](int thread) {
    const auto guard = rg::no_grad();
    return model(images.slice(0, 0, thread + 1)) + model(images.slice(0, 0, thread + 1));
  });
}

TEST_CASE("threads read one result that none has read before") {
  rg::manual_seed(0);
  const auto guard = rg::no_grad();
  const rg::Tensor images = rg::randn({4, 3, 12, 12}), weight = rg::randn({8, 3, 3, 3});
  const rg::Tensor shared = rg::relu(rg::nn::BatchNorm2d(8)(rg::conv2d(images, weight)));
  check_same_at_once([&](int thread) { return rg::sum(shared * thread); });
}

TEST_CASE("threads train models of their own on one batch") {
  rg::manual_seed(0);
  const rg::Tensor images = rg::randn({8, 3, 12, 12}), labels = rg::randint(0, 4, {8});
  check_same_at_once([&](int thread) {
    const rg::nn::Sequential model = seeded_model(thread);
    rg::optim::Adam adam(model.parameters());
    rg::cross_entropy(model(images), labels).backward();
    adam.step();
    return model.parameters()[0].detach();
  });
}

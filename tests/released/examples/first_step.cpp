// One training step of a small CNN, whose weights are then saved.

#include <reelgrad/reelgrad.h>

#include <cmath>
#include <iostream>

namespace rg = reelgrad;
namespace nn = reelgrad::nn;

int main() {
  rg::manual_seed(0);
  nn::Sequential model(nn::Conv2d(1, 32, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(32), nn::ReLU(),
                       nn::MaxPool2d(2), nn::Flatten(), nn::Linear(32 * 14 * 14, 10));
  rg::optim::SGD sgd(model.parameters(), {.lr = 0.05, .momentum = 0.9});

  rg::Tensor images = rg::randn({64, 1, 28, 28});
  rg::Tensor labels = rg::randint(0, 10, {64});
  sgd.zero_grad();
  rg::Tensor loss = rg::cross_entropy(model(images), labels);
  loss.backward();
  sgd.step();
  float value = loss.item<float>();
  rg::save(model.state_dict(), "model.safetensors");

  std::cout << model << "\nloss " << value << '\n';
  return std::abs(value - std::log(10)) < 1 ? 0 : 1;  // an untrained model guesses among ten classes
}

// Trains a CNN to tell bright images from dark ones, with and without a penalty on the gradient of its
// logits for the pixels. The penalty makes the model less sensitive to small changes of an image.

#include <reelgrad/reelgrad.h>

#include <iostream>

namespace rg = reelgrad;
namespace nn = reelgrad::nn;

struct Outcome {
  double accuracy = 0;
  double sensitivity = 0;
};

Outcome train(double penalty_weight) {
  rg::manual_seed(0);
  const nn::Sequential model(nn::Conv2d(1, 8, 3, {.bias = false}), nn::BatchNorm2d(8), nn::ReLU(),
                             nn::MaxPool2d(2), nn::Flatten(), nn::Linear(8 * 3 * 3, 2));
  rg::optim::Adam adam(model.parameters(), {.lr = 0.01});
  constexpr int batch = 64;
  Outcome outcome;
  for (int step = 0; step < 100; ++step) {
    const rg::Tensor labels = rg::randint(0, 2, {batch});
    const rg::Tensor images =
        (rg::randn({batch, 1, 8, 8}) + labels.reshape({batch, 1, 1, 1})).requires_grad_();
    const rg::Tensor logits = model(images);

    // With create_graph the gradient is itself on the tape, so the loss may depend on it.
    const rg::Tensor margin = rg::sum(logits.select(1, 1) - logits.select(1, 0));
    const rg::Tensor slope = rg::autograd::grad({margin}, {images}, {.create_graph = true})[0];
    const rg::Tensor penalty = rg::sum(slope * slope) / batch;

    adam.zero_grad();
    (rg::cross_entropy(logits, labels) + penalty_weight * penalty).backward();
    adam.step();
    outcome = {rg::sum(rg::argmax(logits, 1) == labels).item() / batch, penalty.item()};
  }
  std::cout << "penalty weight " << penalty_weight << ": accuracy " << outcome.accuracy
            << ", squared gradient norm " << outcome.sensitivity << '\n';
  return outcome;
}

int main() {
  const Outcome plain = train(0), penalised = train(0.1);
  return penalised.accuracy > 0.9 && penalised.sensitivity < plain.sensitivity / 2 ? 0 : 1;
}

// Shows where a ready-made model looks. It learns to tell a ring from a cross, anywhere in a noisy image, and
// Grad-CAM then finds the shape, though the model was never told where it is.

#include <reelgrad/reelgrad.h>

#include <iostream>

namespace rg = reelgrad;
namespace nn = reelgrad::nn;

constexpr std::int64_t side = 24, shape_side = 5;

/// A ring (0) or a cross (1) with its corner at `top` and `left`.
rg::Tensor picture(std::int64_t label, std::int64_t top, std::int64_t left) {
  const rg::Tensor line = rg::abs(rg::arange(shape_side) - 2) == (label == 0 ? 2 : 0);
  const rg::Tensor shape = rg::maximum(line, line.unsqueeze(1)).to(rg::float32);
  const std::int64_t room = side - shape_side;
  return rg::pad(shape, {left, room - left, top, room - top}) + 0.1 * rg::randn({1, side, side});
}

int main() {
  rg::manual_seed(0);
  nn::Sequential model = nn::make_model("resnet20", {1, side, side}, 2);
  rg::optim::Adam optimizer(model.parameters(), {.lr = 3e-3});
  const auto anywhere = [] { return rg::randint(0, side - shape_side + 1, {}).item<std::int64_t>(); };
  for (int step = 0; step < 40; ++step) {
    const rg::Tensor labels = rg::tensor({0, 1, 0, 1, 0, 1, 0, 1});
    std::vector<rg::Tensor> images;
    for (const std::int64_t label : labels.to_vector<std::int64_t>()) {
      const std::int64_t top = anywhere();
      images.push_back(picture(label, top, anywhere()));
    }
    optimizer.zero_grad();
    rg::cross_entropy(model(rg::stack(images)), labels).backward();
    optimizer.step();
  }

  model.eval();
  const nn::GradCam cam = nn::grad_cam(model, picture(0, 2, 16).unsqueeze(0));
  std::cout << "A ring at the top right is taken for a " << (cam.classes.item() == 0 ? "ring" : "cross")
            << ":\n";
  const std::vector<float> heat = cam.maps.to_vector<float>();
  for (std::int64_t i = 0; i < side * side; ++i)
    std::cout << " .:-=+*#%@"[static_cast<int>(heat[i] * 9)] << (i % side == side - 1 ? '\n' : ' ');
  const auto hottest = rg::argmax(cam.maps).item<std::int64_t>();
  return hottest / side < side / 2 && hottest % side >= side / 2 ? 0 : 1;
}

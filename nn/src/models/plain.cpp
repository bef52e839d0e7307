// The models that are one run of layers.

#include "nn/src/models/architectures.h"

namespace reelgrad::nn::architectures {
namespace {

void add_dense_layers(Sequential& model, const std::vector<int64_t>& widths) {
  model.append(Flatten());
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) model.append(ReLU());
    model.append(Linear(widths[i - 1], widths[i]));
  }
}

}  // namespace

void build_mlp(Sequential& model, const ModelSize& size) {
  add_dense_layers(model, {size.channels * size.height * size.width, 512, 256, size.classes});
}

void build_lenet(Sequential& model, const ModelSize& size) {
  model.append(Conv2d(size.channels, 6, 5, {.padding = 2})).append(ReLU()).append(MaxPool2d(2));
  model.append(Conv2d(6, 16, 5)).append(ReLU()).append(MaxPool2d(2));
  const auto side = [](int64_t pixels) { return (pixels / 2 - 4) / 2; };
  add_dense_layers(model, {16 * side(size.height) * side(size.width), 120, 84, size.classes});
}

void build_convnet(Sequential& model, const ModelSize& size) {
  int64_t in = size.channels;
  for (const int64_t out : {32, 64}) {
    add_conv_unit(model, std::exchange(in, out), out);
    add_conv_unit(model, out, out);
    model.append(MaxPool2d(2));
  }
  add_dense_layers(model, {in * (size.height / 4) * (size.width / 4), 128, size.classes});
}

void build_dscnn(Sequential& model, const ModelSize& size) {
  int64_t in = 32;
  add_conv_unit(model, size.channels, in);
  for (const auto& [out, stride] : {std::pair{64, 1}, {128, 2}, {128, 1}, {256, 2}, {256, 1}}) {
    add_conv_unit(model, in, in, 3, stride, in);
    add_conv_unit(model, std::exchange(in, out), out, 1);
  }
  model.append(AdaptiveAvgPool2d(1));
  add_dense_layers(model, {in, size.classes});
}

}  // namespace reelgrad::nn::architectures

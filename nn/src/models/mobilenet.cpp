// torchvision's MobileNets, under its names. A block widens with a 1x1 convolution, filters each channel by
// itself, and narrows again with no activation.

#include <reelgrad/nn/dropout.h>

#include <array>

#include "nn/src/models/architectures.h"

namespace reelgrad::nn::architectures {
namespace {

BatchNormOptions v3_norm() { return {.eps = 1e-3, .momentum = 0.01}; }

/// A convolution, its batch norm, and the activation if there is one.
template <class... Activation>
Sequential normed(Conv2d conv, const BatchNormOptions& norm, Activation... activation) {
  const int64_t channels = conv.weight().size(0);
  return Sequential{std::move(conv), BatchNorm2d(channels, norm), std::move(activation)...};
}

/// Adds its input to the result of `layers` if they keep the shape.
class InvertedResidual final : public Module {
 public:
  InvertedResidual(const char* key, Sequential layers, bool keeps_shape)
      : layers_(register_module(key, std::move(layers))), keeps_shape_(keeps_shape) {}

  Tensor forward(const Tensor& x) const override { return keeps_shape_ ? layers_(x) + x : layers_(x); }
  std::string extra_repr() const override { return keeps_shape_ ? "residual=true" : "residual=false"; }

 private:
  const Module& layers_;
  bool keeps_shape_;
};

/// Scales each channel by a gate that follows from the means of all channels.
class SqueezeExcitation final : public Module {
 public:
  SqueezeExcitation(int64_t channels, int64_t squeezed)
      : fc1_(register_module("fc1", Conv2d(channels, squeezed, 1))),
        fc2_(register_module("fc2", Conv2d(squeezed, channels, 1))) {}

  Tensor forward(const Tensor& x) const override {
    return x * hardsigmoid(fc2_(relu(fc1_(global_avg_pool2d(x)))));
  }

 private:
  const Module &fc1_, &fc2_;
};

InvertedResidual v2_block(int64_t in, int64_t wide, int64_t out, int64_t stride) {
  Sequential layers;
  if (wide != in) layers.append(normed(conv_before_norm(in, wide, 1), {}, ReLU6()));
  layers.append(normed(conv_before_norm(wide, wide, 3, stride, wide), {}, ReLU6()));
  layers.append(conv_before_norm(wide, out, 1)).append(BatchNorm2d(out));
  return {"conv", std::move(layers), stride == 1 && in == out};
}

struct V3Block {
  int64_t kernel, stride, wide;
  int64_t squeezed;  // 0 for a block with no gate
  int64_t out;
};

template <class Activation>
InvertedResidual v3_block(int64_t in, const V3Block& block) {
  const auto [kernel, stride, wide, squeezed, out] = block;
  Sequential layers;
  if (wide != in) layers.append(normed(conv_before_norm(in, wide, 1), v3_norm(), Activation()));
  layers.append(normed(conv_before_norm(wide, wide, kernel, stride, wide), v3_norm(), Activation()));
  if (squeezed > 0) layers.append(SqueezeExcitation(wide, squeezed));
  layers.append(normed(conv_before_norm(wide, out, 1), v3_norm()));
  return {"block", std::move(layers), stride == 1 && in == out};
}

/// Ends the model with `classifier`, and draws torchvision's first weights.
void finish_mobilenet(Sequential& model, Sequential classifier) {
  for (const Module& layer : classifier) {
    const auto* dense = dynamic_cast<const Linear*>(&layer);
    if (dense == nullptr) continue;
    init::normal_(dense->weight(), 0, 0.01);
    init::constant_(dense->bias(), 0);
  }
  model.register_module("avgpool", AdaptiveAvgPool2d(1));
  model.register_module("flatten", Flatten());
  model.register_module("classifier", std::move(classifier));
  draw_convolutions(model);
}

}  // namespace

void build_mobilenet_v2(Sequential& model, const ModelSize& size) {
  struct Stage {
    int64_t widening, out, blocks, stride;
  };
  constexpr std::array<Stage, 7> stages = {{{1, 16, 1, 1},
                                            {6, 24, 2, 2},
                                            {6, 32, 3, 2},
                                            {6, 64, 4, 2},
                                            {6, 96, 3, 1},
                                            {6, 160, 3, 2},
                                            {6, 320, 1, 1}}};
  constexpr int64_t last = 1280;
  int64_t in = 32;
  Sequential& features = model.register_module("features", Sequential());
  features.append(normed(conv_before_norm(size.channels, in, 3, 2), {}, ReLU6()));
  for (const Stage& stage : stages) {
    for (int64_t i = 0; i < stage.blocks; ++i, in = stage.out)
      features.append(v2_block(in, in * stage.widening, stage.out, i == 0 ? stage.stride : 1));
  }
  features.append(normed(conv_before_norm(in, last, 1), {}, ReLU6()));
  finish_mobilenet(model, Sequential{Dropout(0.2), Linear(last, size.classes)});
}

void build_mobilenet_v3_small(Sequential& model, const ModelSize& size) {
  constexpr std::array<V3Block, 3> with_relu = {{{3, 2, 16, 8, 16}, {3, 2, 72, 0, 24}, {3, 1, 88, 0, 24}}};
  constexpr std::array<V3Block, 8> with_hardswish = {{{5, 2, 96, 24, 40},
                                                      {5, 1, 240, 64, 40},
                                                      {5, 1, 240, 64, 40},
                                                      {5, 1, 120, 32, 48},
                                                      {5, 1, 144, 40, 48},
                                                      {5, 2, 288, 72, 96},
                                                      {5, 1, 576, 144, 96},
                                                      {5, 1, 576, 144, 96}}};
  constexpr int64_t last = 576, hidden = 1024;
  int64_t in = 16;
  Sequential& features = model.register_module("features", Sequential());
  features.append(normed(conv_before_norm(size.channels, in, 3, 2), v3_norm(), Hardswish()));
  for (const V3Block& block : with_relu) features.append(v3_block<ReLU>(std::exchange(in, block.out), block));
  for (const V3Block& block : with_hardswish)
    features.append(v3_block<Hardswish>(std::exchange(in, block.out), block));
  features.append(normed(conv_before_norm(in, last, 1), v3_norm(), Hardswish()));
  finish_mobilenet(model,
                   Sequential{Linear(last, hidden), Hardswish(), Dropout(0.2), Linear(hidden, size.classes)});
}

}  // namespace reelgrad::nn::architectures

#pragma once

// The ready-made models, and the parts that they share.

#include <reelgrad/nn/activation.h>
#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/nn/conv.h>
#include <reelgrad/nn/init.h>
#include <reelgrad/nn/linear.h>
#include <reelgrad/nn/pool.h>
#include <reelgrad/nn/reshape.h>
#include <reelgrad/nn/sequential.h>
#include <reelgrad/ops/arithmetic.h>

#include "core/src/arithmetic.h"

namespace reelgrad::nn::architectures {

struct ModelSize {
  int64_t channels, height, width, classes;
};

// Each adds its layers to an empty model.
void build_mlp(Sequential& model, const ModelSize& size);
void build_lenet(Sequential& model, const ModelSize& size);
void build_convnet(Sequential& model, const ModelSize& size);
void build_dscnn(Sequential& model, const ModelSize& size);
void build_resnet20(Sequential& model, const ModelSize& size);
void build_resnet18(Sequential& model, const ModelSize& size);
void build_resnet34(Sequential& model, const ModelSize& size);
void build_resnet50(Sequential& model, const ModelSize& size);
void build_mobilenet_v2(Sequential& model, const ModelSize& size);
void build_mobilenet_v3_small(Sequential& model, const ModelSize& size);
void build_unet(Sequential& model, const ModelSize& size);

/// Keeps the size but for the stride, and leaves the bias to the batch norm that follows.
inline Conv2d conv_before_norm(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1,
                               int64_t groups = 1) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}};
}

inline void add_conv_unit(Sequential& model, int64_t in, int64_t out, int64_t kernel = 3, int64_t stride = 1,
                          int64_t groups = 1) {
  model.append(conv_before_norm(in, out, kernel, stride, groups)).append(BatchNorm2d(out)).append(ReLU());
}

/// torchvision's initialisation of convolutions.
inline void draw_convolutions(const Module& model) {
  for (const auto& entry : model.named_modules()) {
    const auto* conv = dynamic_cast<const Conv2d*>(entry.second);
    if (conv == nullptr) continue;
    init::kaiming_normal_(conv->weight(), {.mode = init::FanMode::fan_out});
    if (conv->bias().defined()) init::constant_(conv->bias(), 0);
  }
}

}  // namespace reelgrad::nn::architectures

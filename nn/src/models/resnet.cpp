// Residual networks: the small one for 32x32 images, and those of torchvision under its names.

#include <array>

#include "nn/src/models/architectures.h"

namespace reelgrad::nn::architectures {
namespace {

/// The path around a residual block, which is empty unless the block changes the shape.
Sequential shortcut(int64_t in, int64_t out, int64_t stride) {
  return in == out ? Sequential() : Sequential(conv_before_norm(in, out, 1, stride), BatchNorm2d(out));
}

/// The block of resnet20. One that widens also halves the image.
class Residual final : public Module {
 public:
  Residual(int64_t in, int64_t out)
      : body_(register_module("body", Sequential())), skip_(register_module("skip", shortcut(in, out, 2))) {
    add_conv_unit(body_, in, out, 3, in == out ? 1 : 2);
    body_.append(conv_before_norm(out, out, 3)).append(BatchNorm2d(out));
  }

  Tensor forward(const Tensor& x) const override {
    Tensor branch = body_(x);
    return relu(std::move(branch) + skip_(x));
  }

 private:
  Sequential& body_;
  Sequential& skip_;
};

/// The same block under torchvision's names.
class BasicBlock final : public Module {
 public:
  static constexpr int64_t expansion = 1;

  BasicBlock(int64_t in, int64_t width, int64_t stride)
      : conv1_(register_module("conv1", conv_before_norm(in, width, 3, stride))),
        bn1_(register_module("bn1", BatchNorm2d(width))),
        relu_(register_module("relu", ReLU())),
        conv2_(register_module("conv2", conv_before_norm(width, width, 3))),
        bn2_(register_module("bn2", BatchNorm2d(width))),
        downsample_(register_module("downsample", shortcut(in, width, stride))) {}

  Tensor forward(const Tensor& x) const override {
    Tensor branch = relu_(bn1_(conv1_(x)));
    branch = bn2_(conv2_(branch));
    return relu(std::move(branch) + downsample_(x));
  }

 private:
  const Module &conv1_, &bn1_, &relu_, &conv2_, &bn2_, &downsample_;
};

/// A 3x3 convolution between two 1x1 ones, which narrow to `width` and widen again.
class Bottleneck final : public Module {
 public:
  static constexpr int64_t expansion = 4;

  Bottleneck(int64_t in, int64_t width, int64_t stride)
      : conv1_(register_module("conv1", conv_before_norm(in, width, 1))),
        bn1_(register_module("bn1", BatchNorm2d(width))),
        conv2_(register_module("conv2", conv_before_norm(width, width, 3, stride))),
        bn2_(register_module("bn2", BatchNorm2d(width))),
        conv3_(register_module("conv3", conv_before_norm(width, expansion * width, 1))),
        bn3_(register_module("bn3", BatchNorm2d(expansion * width))),
        relu_(register_module("relu", ReLU())),
        downsample_(register_module("downsample", shortcut(in, expansion * width, stride))) {}

  Tensor forward(const Tensor& x) const override {
    Tensor branch = relu_(bn1_(conv1_(x)));
    branch = relu_(bn2_(conv2_(branch)));
    branch = bn3_(conv3_(branch));
    return relu(std::move(branch) + downsample_(x));
  }

 private:
  const Module &conv1_, &bn1_, &conv2_, &bn2_, &conv3_, &bn3_, &relu_, &downsample_;
};

/// `depths` counts the blocks of each stage.
template <class Block>
void build_resnet(Sequential& model, const ModelSize& size, const std::array<int, 4>& depths) {
  int64_t in = 64;
  model.register_module("conv1", conv_before_norm(size.channels, in, 7, 2));
  model.register_module("bn1", BatchNorm2d(in));
  model.register_module("relu", ReLU());
  model.register_module("maxpool", MaxPool2d(3, {.stride = 2, .padding = 1}));
  for (int stage = 0; stage < 4; ++stage) {
    const int64_t width = int64_t{64} << stage;
    Sequential& blocks = model.register_module("layer" + std::to_string(stage + 1), Sequential());
    for (int i = 0; i < depths[stage]; ++i)
      blocks.append(Block(std::exchange(in, Block::expansion * width), width, stage > 0 && i == 0 ? 2 : 1));
  }
  model.register_module("avgpool", AdaptiveAvgPool2d(1));
  model.register_module("flatten", Flatten());
  model.register_module("fc", Linear(in, size.classes));
  draw_convolutions(model);
}

}  // namespace

void build_resnet20(Sequential& model, const ModelSize& size) {
  int64_t in = 16;
  add_conv_unit(model, size.channels, in);
  for (const int64_t out : {16, 16, 16, 32, 32, 32, 64, 64, 64})
    model.append(Residual(std::exchange(in, out), out));
  model.append(AdaptiveAvgPool2d(1)).append(Flatten()).append(Linear(in, size.classes));
}

void build_resnet18(Sequential& model, const ModelSize& size) {
  build_resnet<BasicBlock>(model, size, {2, 2, 2, 2});
}

void build_resnet34(Sequential& model, const ModelSize& size) {
  build_resnet<BasicBlock>(model, size, {3, 4, 6, 3});
}

void build_resnet50(Sequential& model, const ModelSize& size) {
  build_resnet<Bottleneck>(model, size, {3, 4, 6, 3});
}

}  // namespace reelgrad::nn::architectures

// A small U-Net, with 16 to 128 channels, for images of any size.

#include <reelgrad/ops/join.h>

#include "nn/src/models/architectures.h"

namespace reelgrad::nn::architectures {
namespace {

Sequential two_conv_units(int64_t in, int64_t out) {
  Sequential layers;
  add_conv_unit(layers, in, out);
  add_conv_unit(layers, out, out);
  return layers;
}

/// Works on the image at half the size and twice the width, and merges what it finds there with its input.
class UNetLevel final : public Module {
 public:
  /// `levels` counts this one and those within it.
  UNetLevel(int64_t width, int levels)
      : down_(register_module(
            "down", Sequential(MaxPool2d(2, {.ceil_mode = true}), two_conv_units(width, 2 * width)))),
        inner_(register_module(
            "inner", levels > 1 ? AnyModule(UNetLevel(2 * width, levels - 1)) : AnyModule(Identity()))),
        up_(register_module("up", two_conv_units(3 * width, width))) {}

  Tensor forward(const Tensor& x) const override {
    const Tensor coarse = inner_(down_(x));
    return up_(cat(
        {x, interpolate(coarse, {.size = {x.size(2), x.size(3)}, .mode = InterpolateMode::bilinear})}, 1));
  }

 private:
  const Module &down_, &inner_, &up_;
};

}  // namespace

void build_unet(Sequential& model, const ModelSize& size) {
  constexpr int64_t width = 16;
  model.register_module("stem", two_conv_units(size.channels, width));
  model.register_module("levels", UNetLevel(width, 3));
  model.register_module("head", Conv2d(width, size.classes, 1));
}

}  // namespace reelgrad::nn::architectures

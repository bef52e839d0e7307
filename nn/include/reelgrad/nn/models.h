#pragma once

#include <reelgrad/nn/sequential.h>

namespace reelgrad::nn {

/// The classifiers: "mlp", "lenet", "convnet", "resnet20", "dscnn", and with torchvision's keys "resnet18",
/// "resnet34", "resnet50", "mobilenet_v2" and "mobilenet_v3_small".
const std::vector<std::string>& model_names();

/// A new classifier from batches of images of `image_shape`, [channels, height, width], to logits [N,
/// classes]. `name` is one of `model_names()`, or a list of layers without their input sizes, such as
/// "Conv2d(8, 3, padding=1), ReLU(), Flatten(), Linear(10)". The name "unet" gives a model with logits for
/// each pixel, [N, classes, height, width].
Sequential make_model(std::string_view name, const Shape& image_shape, std::int64_t classes);

/// The state-dict keys whose shapes depend on the number of classes: those of the last `Linear` in `model`,
/// or else of its last convolution.
std::vector<std::string> head_keys(const Module& model);

/// What weights expect of their input.
struct PretrainedInput {
  /// 0 if the weights do not tell.
  std::int64_t channels = 0;
  /// For each channel, of pixels from 0 to 1. Empty if unknown.
  std::vector<double> mean = {}, std = {};
  /// The side of the square images that they were trained on, or 0 if unknown.
  std::int64_t image_side = 0;
};

/// For weights of the model `name` that came with no description. Those of torchvision's models are taken to
/// be from ImageNet.
PretrainedInput pretrained_input(std::string_view name, const StateDict& weights);

}  // namespace reelgrad::nn

#pragma once

#include <reelgrad/nn/sequential.h>

namespace reelgrad::nn {

/// "mlp", "lenet", "convnet", "resnet20", "dscnn" and "resnet18", which has torchvision's keys.
const std::vector<std::string>& model_names();

/// A new classifier from batches of images of `image_shape`, [channels, height, width], to logits [N,
/// classes]. `name` is one of `model_names()`, or a list of layers without their input sizes, such as
/// "Conv2d(8, 3, padding=1), ReLU(), Flatten(), Linear(10)".
Sequential make_model(std::string_view name, const Shape& image_shape, std::int64_t classes);

/// The state-dict keys whose shapes depend on the number of classes: those of the last `Linear` in `model`,
/// or else of its last convolution.
std::vector<std::string> head_keys(const Module& model);

}  // namespace reelgrad::nn

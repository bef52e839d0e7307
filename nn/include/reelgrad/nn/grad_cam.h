#pragma once

// Grad-CAM shows which parts of an image speak for a class. It weighs each channel of a late feature map by
// the mean gradient of the class's logit, sums the channels, and keeps what is positive.

#include <reelgrad/nn/module.h>

namespace reelgrad::nn {

struct GradCamOptions {
  /// Integers [N]: the class to explain for each image. The predicted ones if left out.
  Tensor classes = {};
  /// The path of the module whose output, [N, C, h, w], is the feature map. If left out, it is the last
  /// result of that kind, with more than one pixel, that the logits depend on.
  std::string layer = {};
};

struct GradCam {
  Tensor maps;     ///< [N, H, W], as large as the images. Each peaks at 1, unless it is 0 all over.
  Tensor classes;  ///< int64 [N]
  Tensor logits;   ///< [N, classes]
};

/// For a model, best in evaluation mode, from images [N, C, H, W] to logits. Its parameters may be frozen,
/// and their gradients stay as they are. Throws an `ArgumentError` if there is no feature map.
GradCam grad_cam(const Module& model, const Tensor& images, const GradCamOptions& options = {});

}  // namespace reelgrad::nn

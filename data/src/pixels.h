#pragma once

#include <reelgrad/data/preprocessing.h>

#include <string_view>

namespace reelgrad::detail {

/// The shape is [C, H, W], not empty, and within the limits.
void check_image_shape(std::string_view op, const Shape& shape);
void check_preprocessing(std::string_view op, const Preprocessing& preprocessing);

/// With mean 0 and std 1.
Preprocessing scaling_only(const Shape& shape);

/// Where the pixels of an image land. What moves in from outside is black.
struct Placement {
  std::int64_t down = 0;
  std::int64_t right = 0;
  bool mirrored = false;
};

/// Resizes and normalises an image into `out`, [C, H, W].
void write_input(const Tensor& image, const Preprocessing& preprocessing, const Placement& placement,
                 float* out);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/data/preprocessing.h>

#include <string_view>

#include "core/src/arithmetic.h"

namespace reelgrad::detail {

/// The shape is [C, H, W], not empty, and within the limits.
void check_image_shape(std::string_view op, const Shape& shape);
void check_preprocessing(std::string_view op, const Preprocessing& preprocessing);

/// With mean 0 and std 1.
Preprocessing scaling_only(const Shape& shape);

/// The grey of a colour, by BT.601.
constexpr float luma(float red, float green, float blue) {
  return 0.299F * red + 0.587F * green + 0.114F * blue;
}

/// The part of an image that is kept, and the part of the result that it is stretched to.
struct FitWindows {
  Range from_rows, from_columns;
  Range to_rows, to_columns;
};
FitWindows fit_windows(int64_t height, int64_t width, int64_t to_height, int64_t to_width, Fit fit);

/// Where the pixels of an image land. What moves in from outside is black.
struct Placement {
  std::int64_t down = 0;
  std::int64_t right = 0;
  bool mirrored = false;
  bool upside_down = false;
};

/// Resizes and normalises an image into `out`, [C, H, W].
void write_input(const Tensor& image, const Preprocessing& preprocessing, const Placement& placement,
                 float* out);

}  // namespace reelgrad::detail

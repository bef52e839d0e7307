#pragma once

#include <cstdint>

namespace reelgrad {

/// Random changes to each image, after resizing. What moves in from outside is black.
struct Augmentation {
  /// Mirrors half the images from left to right.
  bool flip = false;
  /// Pads each side with this many black pixels, and crops back to size at a random place.
  std::int64_t crop_padding = 0;
  /// The chance that a rectangle of 2% to 33% of the image is set to the mean.
  double erase_probability = 0;
  /// Mirrors half the images from top to bottom.
  bool vertical_flip = false;
  /// Turns about the centre by up to this many degrees, either way.
  double max_rotation = 0;
  /// Magnifies about the centre by a factor within this much of 1.
  double max_scaling = 0;
  /// Multiplies brightness, contrast and saturation, each by a factor within this much of 1.
  double color_jitter = 0;

  bool operator==(const Augmentation&) const = default;
};

}  // namespace reelgrad

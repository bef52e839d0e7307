#pragma once

#include <reelgrad/data/augmentation.h>

#include <array>

#include "core/src/random_stream.h"
#include "data/src/pixels.h"

namespace reelgrad::detail {

void check_augmentation(const Augmentation& augmentation, const Shape& image_shape);

/// The random changes of one sample. Its images and masks share them, so they stay aligned.
class Changes {
 public:
  /// `shape` is that of the first image. Others may have another size, and move in proportion.
  Changes(const Augmentation& augmentation, const Shape& shape, const RandomStream& random);

  /// Resizes, changes and normalises an image into `out`, [C, H, W].
  void write_image(const Tensor& image, const Preprocessing& preprocessing, float* out) const;
  /// The same, with only the changes that move pixels.
  void write_moved(const Tensor& image, const Preprocessing& preprocessing, float* out) const;
  /// A mask [H, W] or [C, H, W] at the size of the first image.
  Tensor moved_mask(const Tensor& mask, Fit fit, double fill) const;

 private:
  double factor(int draw, double spread) const { return 1 + spread * (2 * random_.uniform(draw) - 1); }
  /// Where the centre of an output pixel comes from, as {y, x} with the image's corner at 0.
  std::array<double, 2> source(std::int64_t y, std::int64_t x, std::int64_t height, std::int64_t width) const;
  Tensor warped(const Tensor& image) const;
  Tensor recolored(const Tensor& image) const;

  const Augmentation& augmentation_;
  const Shape& shape_;
  RandomStream random_;
  Placement placement_;
  // The inverse of the rotation and scaling, which come before the placement.
  double cosine_ = 1;
  double sine_ = 0;
};

}  // namespace reelgrad::detail

// A data set from an array of images and an array of labels, in the layouts and types that people save.

#include "data/src/array_dataset.h"

#include <reelgrad/ops/arithmetic.h>

#include <algorithm>
#include <cmath>

#include "core/src/tensor_impl.h"

namespace reelgrad::detail {
namespace {

struct ImageLayout {
  Shape shape;  // [C, H, W]
  Shape strides;
};

ImageLayout find_image_layout(const ArrayFile& images) {
  const Shape& shape = images.shape;
  check_file((shape.size() == 3 || shape.size() == 4) && shape.numel() > 0, images.path,
             "has shape {}, but images must be [N, H, W], [N, H, W, C] or [N, C, H, W], and not empty",
             shape);
  if (shape.size() == 3) return {{1, shape[1], shape[2]}, {shape[1] * shape[2], shape[2], 1}};
  check_file(shape[1] != shape[3] || shape[1] == 1, images.path,
             "has shape {}, which does not show whether channels come first or last", shape);
  if (shape[3] < shape[1]) return {{shape[3], shape[1], shape[2]}, {1, shape[2] * shape[3], shape[3]}};
  return {{shape[1], shape[2], shape[3]}, {shape[2] * shape[3], shape[3], 1}};
}

/// How far a cubic filter overshoots pixels from 0 to 255.
constexpr double overshoot = 32;

struct PixelRange {
  double least = 0, largest = 0;
  bool bytes = true;

  PixelScale scale() const {
    if (bytes && largest > 1) return PixelScale::bytes;
    if (least >= -overshoot && largest > overshoot && largest <= 255 + overshoot)
      return PixelScale::resampled_bytes;
    const bool scaled = least * 255 >= -overshoot && largest * 255 <= 255 + overshoot;
    return scaled ? PixelScale::scaled : PixelScale::unknown;
  }
};

PixelRange find_pixel_range(const ArrayFile& images) {
  find_image_layout(images);
  const bool floating = is_floating_point(images.encoding.dtype());
  PixelRange range;
  images.for_each([&](int64_t at, double value) {
    range.bytes = range.bytes && value >= 0 && value <= 255 && value == static_cast<int>(value);
    range.least = std::min(range.least, value);
    range.largest = std::max(range.largest, value);
    if (floating ? std::isfinite(static_cast<float>(value)) : range.bytes) return;
    fail_file(images.path, "image {} holds {}, but pixels must be {}",
              at / (images.shape.numel() / images.shape[0]), value,
              floating ? "finite" : "integers from 0 to 255, or floats from 0 to 1");
  });
  return range;
}

}  // namespace

PixelScale find_float_scale(const std::vector<ArrayFile>& splits) {
  PixelRange all;
  const ArrayFile *of_bytes = nullptr, *of_fractions = nullptr;
  for (const ArrayFile& images : splits) {
    if (!is_floating_point(images.encoding.dtype())) continue;
    const PixelRange range = find_pixel_range(images);
    if (range.bytes && range.largest > 127) of_bytes = &images;
    if (!range.bytes && range.scale() == PixelScale::scaled) of_fractions = &images;
    all = {std::min(all.least, range.least), std::max(all.largest, range.largest), all.bytes && range.bytes};
  }
  if (of_bytes != nullptr && of_fractions != nullptr) {
    fail_file(of_fractions->path,
              "has pixels from 0 to 1, but {} has them from 0 to 255; save all splits at one scale",
              of_bytes->path.filename().string());
  }
  return all.scale();
}

DatasetParts open_arrays(const ArrayFile& images, const ArrayFile& labels, const ArrayReading& reading) {
  const ImageLayout layout = find_image_layout(images);
  const bool floating = is_floating_point(images.encoding.dtype());
  if (!floating && images.encoding.dtype() != uint8) find_pixel_range(images);  // refuses all but bytes
  const PixelScale scale = floating ? reading.float_scale : PixelScale::bytes;
  const auto image = [images, layout, scale](int64_t index) {
    const int64_t size = layout.shape.numel();
    const Tensor pixels = raw_view(images.read(index * size, {size}), layout.shape, layout.strides);
    if (scale == PixelScale::resampled_bytes) return pixels.to(float32) / 255;
    const DType dtype = scale == PixelScale::bytes ? uint8 : float32;
    return pixels.dtype() == dtype ? pixels : raw_copy(pixels, dtype);
  };
  const auto name = [file = images.path.filename().string()](int64_t index) {
    return fmt::format("{}[{}]", file, index);
  };
  DatasetParts parts = {
      .image_shape = layout.shape, .image = image, .name = name, .pixel_scale = scale != PixelScale::unknown};
  add_array_targets(parts, labels, images, reading);
  return parts;
}

}  // namespace reelgrad::detail

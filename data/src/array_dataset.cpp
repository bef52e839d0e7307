// A data set from an array of images and an array of labels, in the layouts and types that people save.

#include <reelgrad/ops/arithmetic.h>

#include <algorithm>
#include <cmath>

#include "core/src/tensor_impl.h"
#include "data/src/data_sources.h"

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

enum class PixelScale {
  bytes,            // perhaps in a wider type, as after `astype(float)`
  resampled_bytes,  // with fractions, and any overshoot of a cubic filter
  scaled,           // from 0 to 1, with the same overshoot
  unknown
};

PixelScale find_pixel_scale(const ArrayFile& images) {
  if (images.encoding.dtype() == uint8) return PixelScale::bytes;
  const bool floating = is_floating_point(images.encoding.dtype());
  const int64_t total = images.shape.numel();
  constexpr int64_t chunk = 1 << 16;
  bool bytes = true;
  double least = 0, largest = 0;
  for (int64_t first = 0; first < total; first += chunk) {
    const auto values = images.read(first, {std::min(chunk, total - first)}).to_vector<double>();
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const double value = values[i];
      bytes = bytes && value >= 0 && value <= 255 && value == static_cast<int>(value);
      least = std::min(least, value);
      largest = std::max(largest, value);
      if (floating ? std::isfinite(static_cast<float>(value)) : bytes) continue;
      fail_file(images.path, "image {} holds {}, but pixels must be {}",
                (first + i) / (total / images.shape[0]), value,
                floating ? "finite" : "integers from 0 to 255, or floats from 0 to 1");
    }
  }
  if (bytes && (!floating || largest > 1)) return PixelScale::bytes;
  constexpr double margin = 32;
  const bool near_bytes = least >= -margin && largest > margin && largest <= 255 + margin;
  if (near_bytes) return PixelScale::resampled_bytes;
  return least * 255 >= -margin && largest * 255 <= 255 + margin ? PixelScale::scaled : PixelScale::unknown;
}

/// From [N], [N, 1] or one-hot [N, classes].
std::vector<int64_t> read_labels(const ArrayFile& labels, const ArrayFile& images) {
  const int64_t count = images.shape[0];
  const Shape& shape = labels.shape;
  check_file((shape.size() == 1 || shape.size() == 2) && shape[0] == count && shape.numel() > 0, labels.path,
             "has shape {}, but the images {} of {} need labels [{}]", shape, images.shape,
             images.path.filename().string(), count);
  const int64_t width = shape.numel() / count;
  const std::vector<double> values = labels.read(0, shape).to_vector<double>();
  std::vector<int64_t> result(count);
  for (int64_t i = 0; i < count; ++i) {
    const double* row = values.data() + i * width;
    const int64_t hot = std::find(row, row + width, 1.0) - row;
    check_file(width == 1 || (hot < width && std::count(row, row + width, 0.0) == width - 1), labels.path,
               "has shape {}, but row {} is not one-hot", shape, i);
    const double label = width == 1 ? *row : static_cast<double>(hot);
    check_file(label >= 0 && label < max_classes && label == std::floor(label), labels.path,
               "label {} is {}, but must be a whole number from 0 to {}", i, label, max_classes - 1);
    result[i] = static_cast<int64_t>(label);
  }
  return result;
}

}  // namespace

DatasetParts open_arrays(const ArrayFile& images, const ArrayFile& labels) {
  const ImageLayout layout = find_image_layout(images);
  std::vector<int64_t> label_values = read_labels(labels, images);
  const PixelScale scale = find_pixel_scale(images);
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
  return {.image_shape = layout.shape,
          .labels = std::move(label_values),
          .image = image,
          .name = name,
          .pixel_scale = scale != PixelScale::unknown};
}

}  // namespace reelgrad::detail

#include "data/src/augment.h"

#include <reelgrad/core/factory.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::detail {
namespace {

/// Which number of a sample's stream decides what. Stopped runs rely on these, so add only at the end.
enum Draw { down, right, mirror, erase, upside_down, rotation, scaling, brightness, contrast, saturation };

/// Zeroes a rectangle with the areas and aspect ratios of torchvision's RandomErasing.
void erase_rectangle(float* image, const Shape& shape, const RandomStream& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const RandomStream draws = random.child(attempt);
    const double area = static_cast<double>(shape[1] * shape[2]) * std::lerp(0.02, 0.33, draws.uniform(0));
    const double aspect = std::exp(std::lerp(std::log(0.3), std::log(3.3), draws.uniform(1)));
    const int64_t height = std::llround(std::sqrt(area * aspect));
    const int64_t width = std::llround(std::sqrt(area / aspect));
    if (height >= shape[1] || width >= shape[2]) continue;
    const auto top = static_cast<int64_t>(draws.below(2, shape[1] - height + 1));
    const auto left = static_cast<int64_t>(draws.below(3, shape[2] - width + 1));
    for (int64_t c = 0; c < shape[0]; ++c) {
      for (int64_t y = top; y < top + height; ++y) {
        std::fill_n(image + (c * shape[1] + y) * shape[2] + left, width, 0.0F);
      }
    }
    return;
  }
}

/// A contiguous float32 copy, with bytes divided by 255.
Tensor scaled_copy(const Tensor& image) {
  Tensor values = empty(image.shape());
  write_input(image, scaling_only(image.shape()), {}, writable<float>(values));
  return values;
}

}  // namespace

void check_augmentation(const Augmentation& augmentation, const Shape& image_shape) {
  const auto check_range = [](const char* name, double value, double most) {
    check(value >= 0 && value <= most, "loader: {} is {}, but must be from 0 to {}", name, value, most);
  };
  check(
      augmentation.crop_padding >= 0 && augmentation.crop_padding <= std::min(image_shape[1], image_shape[2]),
      "loader: crop_padding is {}, but must be from 0 to the shorter side of images {}",
      augmentation.crop_padding, image_shape);
  check_range("erase_probability", augmentation.erase_probability, 1);
  check_range("max_rotation", augmentation.max_rotation, 180);
  check_range("max_scaling", augmentation.max_scaling, 0.9);
  check_range("color_jitter", augmentation.color_jitter, 1);
}

Changes::Changes(const Augmentation& augmentation, const Shape& shape, const RandomStream& random)
    : augmentation_(augmentation), shape_(shape), random_(random) {
  const int64_t padding = augmentation.crop_padding;
  const auto shift = [&](Draw draw) {
    return static_cast<int64_t>(random.below(draw, 2 * padding + 1)) - padding;
  };
  placement_ = {.down = shift(Draw::down),
                .right = shift(Draw::right),
                .mirrored = augmentation.flip && random.below(Draw::mirror, 2) == 1,
                .upside_down = augmentation.vertical_flip && random.below(Draw::upside_down, 2) == 1};
  const double angle = (factor(Draw::rotation, augmentation.max_rotation) - 1) * std::numbers::pi / 180;
  const double scale = factor(Draw::scaling, augmentation.max_scaling);
  cosine_ = std::cos(angle) / scale;
  sine_ = std::sin(angle) / scale;
}

std::array<double, 2> Changes::source(int64_t y, int64_t x, int64_t height, int64_t width) const {
  // From the centre, in pixels of the first image.
  const double y_unit = static_cast<double>(shape_[1]) / static_cast<double>(height);
  const double x_unit = static_cast<double>(shape_[2]) / static_cast<double>(width);
  const double v = static_cast<double>(2 * y + 1 - height) * (placement_.upside_down ? -0.5 : 0.5) * y_unit -
                   static_cast<double>(placement_.down);
  const double u = static_cast<double>(2 * x + 1 - width) * (placement_.mirrored ? -0.5 : 0.5) * x_unit -
                   static_cast<double>(placement_.right);
  return {(cosine_ * v + sine_ * u) / y_unit + 0.5 * static_cast<double>(height),
          (cosine_ * u - sine_ * v) / x_unit + 0.5 * static_cast<double>(width)};
}

Tensor Changes::warped(const Tensor& image) const {
  const Tensor values = scaled_copy(image);
  const int64_t channels = image.size(0), height = image.size(1), width = image.size(2);
  Tensor result = zeros(image.shape());
  const auto* in = values.data<float>();
  auto* out = writable<float>(result);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const std::array<double, 2> from = source(y, x, height, width);
      const double top = std::floor(from[0] - 0.5), left = std::floor(from[1] - 0.5);
      const double lower_share = from[0] - 0.5 - top, right_share = from[1] - 0.5 - left;
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t row = static_cast<int64_t>(top) + corner / 2;
        const int64_t column = static_cast<int64_t>(left) + corner % 2;
        if (row < 0 || row >= height || column < 0 || column >= width) continue;
        const auto weight = static_cast<float>((corner / 2 == 1 ? lower_share : 1 - lower_share) *
                                               (corner % 2 == 1 ? right_share : 1 - right_share));
        for (int64_t c = 0; c < channels; ++c) {
          out[(c * height + y) * width + x] += weight * in[(c * height + row) * width + column];
        }
      }
    }
  }
  return result;
}

Tensor Changes::recolored(const Tensor& image) const {
  Tensor result = scaled_copy(image);
  auto* values = writable<float>(result);
  const int64_t count = result.numel();
  const int64_t pixels = image.size(1) * image.size(2);
  const auto drawn = [&](Draw draw) { return static_cast<float>(factor(draw, augmentation_.color_jitter)); };
  if (image.size(0) == 3) {
    const float vividness = drawn(Draw::saturation);
    for (float* pixel = values; pixel != values + pixels; ++pixel) {
      const float grey = luma(pixel[0], pixel[pixels], pixel[2 * pixels]);
      for (int64_t c = 0; c < 3; ++c) pixel[c * pixels] = grey + vividness * (pixel[c * pixels] - grey);
    }
  }
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += values[i];
  const auto mean = static_cast<float>(sum / static_cast<double>(count));
  const float gain = drawn(Draw::brightness), spread = drawn(Draw::contrast);
  const bool bounded = image.dtype() == uint8;  // floats may have any range
  for (int64_t i = 0; i < count; ++i) {
    const float value = gain * (mean + spread * (values[i] - mean));
    values[i] = bounded ? std::clamp(value, 0.0F, 1.0F) : value;
  }
  return result;
}

void Changes::write_moved(const Tensor& image, const Preprocessing& preprocessing, float* out) const {
  const Shape& shape = preprocessing.image_shape;
  const bool whole_pixels = cosine_ == 1 && sine_ == 0 && shape[1] == shape_[1] && shape[2] == shape_[2];
  if (whole_pixels) return write_input(image, preprocessing, placement_, out);
  write_input(warped(fit_image(image, shape, preprocessing.fit)), preprocessing, {}, out);
}

void Changes::write_image(const Tensor& image, const Preprocessing& preprocessing, float* out) const {
  const Shape& shape = preprocessing.image_shape;
  const bool recolor = augmentation_.color_jitter > 0;
  write_moved(recolor ? recolored(fit_image(image, shape, preprocessing.fit)) : image, preprocessing, out);
  if (random_.uniform(Draw::erase) < augmentation_.erase_probability) erase_rectangle(out, shape, random_);
}

Tensor Changes::moved_mask(const Tensor& mask, Fit fit, double fill) const {
  check((mask.dim() == 2 || mask.dim() == 3) && mask.numel() > 0,
        "loader: a mask is [H, W] or [C, H, W] and not empty, but the shape is {}", mask.shape());
  const int64_t height = shape_[1], width = shape_[2];
  const bool planes = mask.dim() == 3;
  Tensor result =
      full(planes ? Shape{mask.size(0), height, width} : Shape{height, width}, fill, {.dtype = mask.dtype()});
  const FitWindows windows = fit_windows(mask.size(-2), mask.size(-1), height, width, fit);
  // The nearest position in the mask, or -1 outside it.
  const auto nearest = [](double at, Range from, Range to) {
    const double share = (at - static_cast<double>(to.begin)) / static_cast<double>(to.size());
    if (share < 0 || share >= 1) return int64_t{-1};
    return from.begin +
           std::min(static_cast<int64_t>(share * static_cast<double>(from.size())), from.size() - 1);
  };
  const Shape& strides = mask.strides();
  const int64_t bytes = element_size(mask.dtype());
  const auto* in = static_cast<const char*>(mask.data_ptr());
  auto* out = static_cast<char*>(writable_bytes(result));
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const std::array<double, 2> from = source(y, x, height, width);
      const int64_t row = nearest(from[0], windows.from_rows, windows.to_rows);
      const int64_t column = nearest(from[1], windows.from_columns, windows.to_columns);
      if (row < 0 || column < 0) continue;
      const int64_t offset = row * strides[planes ? 1 : 0] + column * strides[planes ? 2 : 1];
      for (int64_t c = 0; c < (planes ? mask.shape()[0] : 1); ++c) {
        std::memcpy(out + ((c * height + y) * width + x) * bytes, in + (c * strides[0] + offset) * bytes,
                    bytes);
      }
    }
  }
  return result;
}

}  // namespace reelgrad::detail

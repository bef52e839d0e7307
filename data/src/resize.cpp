#include <reelgrad/core/factory.h>

#include <algorithm>
#include <cmath>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"
#include "data/src/pixels.h"

namespace reelgrad {
namespace {

/// The input positions, from `first` on, that make one output position.
struct ResizeTaps {
  int64_t first = 0;
  std::vector<float> weights;
};

/// A triangle filter, widened when shrinking so that every input pixel counts.
std::vector<ResizeTaps> triangle_taps(int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(scale, 1.0);
  std::vector<ResizeTaps> all(to);
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * scale;
    ResizeTaps& taps = all[i];
    taps.first = std::max<int64_t>(std::llround(centre - radius), 0);
    double total = 0;
    for (int64_t j = taps.first; j < std::min<int64_t>(std::llround(centre + radius), from); ++j) {
      taps.weights.push_back(std::max(0.0, 1 - std::abs(static_cast<double>(j) + 0.5 - centre) / radius));
      total += taps.weights.back();
    }
    for (float& weight : taps.weights) weight = static_cast<float>(weight / total);
  }
  return all;
}

/// sum = the weighted sum of rows of `count` values, which are `pitch` apart.
template <class T>
void blend_rows(const T* rows, int64_t pitch, const ResizeTaps& taps, int64_t count, float* __restrict sum) {
  std::fill_n(sum, count, 0.0F);
  const T* __restrict row = rows + taps.first * pitch;
  for (int64_t k = 0; k < std::ssize(taps.weights); ++k) {
    const float weight = taps.weights[k];
    for (int64_t x = 0; x < count; ++x) sum[x] += weight * static_cast<float>(row[k * pitch + x]);
  }
}

/// Rows first: that pass reads the whole image, and runs along memory in either layout.
template <class T>
Tensor resized(const Tensor& source, const Shape& shape) {
  const int64_t channels = source.size(0);
  const int64_t width = source.size(2);
  const bool interleaved = source.strides()[0] == 1 && source.strides()[2] == channels;
  const Tensor image = interleaved || source.strides()[2] == 1 ? source : detail::raw_copy(source);
  const std::vector<ResizeTaps> rows = triangle_taps(image.size(1), shape[1]);
  const std::vector<ResizeTaps> columns = triangle_taps(width, shape[2]);

  std::vector<float> line(channels * width);
  const auto sample = [&](int64_t channel, int64_t x) {
    const int64_t step = interleaved ? channels : 1;
    const float* values = line.data() + (interleaved ? channel : channel * width) + columns[x].first * step;
    float sum = 0;
    for (int64_t k = 0; k < std::ssize(columns[x].weights); ++k)
      sum += columns[x].weights[k] * values[k * step];
    return sum;
  };
  const auto pixel = [&](int64_t channel, int64_t x) {
    if (channels <= shape[0]) return sample(channels == 1 ? 0 : channel, x);
    return detail::luma(sample(0, x), sample(1, x), sample(2, x));
  };

  Tensor result = empty(shape, {.dtype = dtype_of<T>});
  T* out = detail::writable<T>(result);
  for (int64_t y = 0; y < shape[1]; ++y) {
    for (int64_t plane = 0; plane < (interleaved ? 1 : channels); ++plane) {
      blend_rows(image.data<T>() + plane * image.strides()[0], image.strides()[1], rows[y],
                 interleaved ? channels * width : width, line.data() + plane * width);
    }
    for (int64_t c = 0; c < shape[0]; ++c) {
      for (int64_t x = 0; x < shape[2]; ++x) {
        const float value = pixel(c, x);
        out[(c * shape[1] + y) * shape[2] + x] =
            static_cast<T>(std::is_integral_v<T> ? std::min(std::round(value), 255.0F) : value);
      }
    }
  }
  return result;
}

Tensor window_of(const Tensor& image, detail::Range rows, detail::Range columns) {
  const Shape& strides = image.strides();
  return detail::raw_view(image, {image.size(0), rows.size(), columns.size()}, strides,
                          rows.begin * strides[1] + columns.begin * strides[2]);
}

}  // namespace

void detail::check_image_shape(std::string_view op, const Shape& shape) {
  check(shape.size() == 3 && *std::min_element(shape.begin(), shape.end()) > 0,
        "{}: an image is [C, H, W] and not empty, but the shape is {}", op, shape);
  check(shape[1] <= max_image_pixels / shape[2] && shape[0] <= 4 * max_image_pixels / (shape[1] * shape[2]),
        "{}: an image of shape {} is over the limit of {} pixels", op, shape, max_image_pixels);
}

Tensor resize_image(const Tensor& image, const Shape& shape) {
  detail::check_image_shape("resize_image", image.shape());
  detail::check_image_shape("resize_image", shape);
  detail::check(image.dtype() == uint8 || is_floating_point(image.dtype()),
                "resize_image: the image is {}, but must be uint8 or floating-point", image.dtype());
  if (image.dtype() == float64) return resize_image(detail::raw_copy(image, float32), shape);
  if (image.shape() == shape) return image;
  detail::check(image.size(0) == shape[0] || image.size(0) * shape[0] == 3,
                "resize_image: an image {} cannot become {}: only 1 and 3 channels convert to each other",
                image.shape(), shape);
  return image.dtype() == uint8 ? resized<std::uint8_t>(image, shape) : resized<float>(image, shape);
}

std::string to_string(Fit fit) { return fit == Fit::pad ? "pad" : fit == Fit::crop ? "crop" : "stretch"; }

Fit parse_fit(const std::string& name) {
  for (const Fit fit : {Fit::stretch, Fit::pad, Fit::crop}) {
    if (to_string(fit) == name) return fit;
  }
  detail::fail("the fit is \"{:.40}\", but must be stretch, pad or crop", name);
}

detail::FitWindows detail::fit_windows(int64_t height, int64_t width, int64_t to_height, int64_t to_width,
                                       Fit fit) {
  // The middle of a side that is `across` * `numerator` / `denominator` long, or all of it.
  const auto middle = [](int64_t side, int64_t across, int64_t numerator, int64_t denominator) {
    const int64_t length =
        std::clamp<int64_t>((2 * across * numerator + denominator) / (2 * denominator), 1, side);
    return Range{(side - length) / 2, (side - length) / 2 + length};
  };
  FitWindows windows = {{0, height}, {0, width}, {0, to_height}, {0, to_width}};
  if (fit == Fit::crop) {
    windows.from_rows = middle(height, width, to_height, to_width);
    windows.from_columns = middle(width, height, to_width, to_height);
  } else if (fit == Fit::pad) {
    windows.to_rows = middle(to_height, to_width, height, width);
    windows.to_columns = middle(to_width, to_height, width, height);
  }
  return windows;
}

Tensor fit_image(const Tensor& image, const Shape& shape, Fit fit) {
  if (fit == Fit::stretch || image.shape() == shape) return resize_image(image, shape);
  detail::check_image_shape("fit_image", image.shape());
  detail::check_image_shape("fit_image", shape);
  const auto windows = detail::fit_windows(image.size(1), image.size(2), shape[1], shape[2], fit);
  const Tensor inner = resize_image(window_of(image, windows.from_rows, windows.from_columns),
                                    {shape[0], windows.to_rows.size(), windows.to_columns.size()});
  Tensor result = zeros(shape, {.dtype = inner.dtype()});
  detail::copy_into(window_of(result, windows.to_rows, windows.to_columns), inner);
  return result;
}

}  // namespace reelgrad

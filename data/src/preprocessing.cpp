#include <reelgrad/core/factory.h>

#include <algorithm>
#include <cmath>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "data/src/data_stream.h"
#include "data/src/pixels.h"

namespace reelgrad {
namespace detail {
namespace {

template <class T>
void write_normalized(const Tensor& image, const Preprocessing& preprocessing, const Placement& placement,
                      float* out) {
  const int64_t height = image.size(1);
  const int64_t width = image.size(2);
  const Shape& strides = image.strides();
  const int64_t x_begin = std::clamp<int64_t>(placement.right, 0, width);
  const int64_t x_end = std::clamp<int64_t>(width + placement.right, 0, width);
  for (int64_t c = 0; c < image.size(0); ++c) {
    const auto scale = static_cast<float>((std::is_integral_v<T> ? 1.0 / 255 : 1.0) / preprocessing.std[c]);
    const auto black = static_cast<float>(-preprocessing.mean[c] / preprocessing.std[c]);
    const T* plane = image.data<T>() + c * strides[0];
    for (int64_t y = 0; y < height; ++y) {
      float* line = out + (c * height + (placement.upside_down ? height - 1 - y : y)) * width;
      std::fill_n(line, width, black);
      if (y < placement.down || y >= height + placement.down) continue;
      const T* row = plane + (y - placement.down) * strides[1];
      const int64_t step = strides[2];
      for (int64_t x = x_begin; x < x_end; ++x) line[x] += scale * row[(x - placement.right) * step];
      if (placement.mirrored) std::reverse(line, line + width);
    }
  }
}

}  // namespace

Preprocessing scaling_only(const Shape& shape) {
  return {shape, std::vector(shape[0], 0.0), std::vector(shape[0], 1.0)};
}

void check_preprocessing(std::string_view op, const Preprocessing& preprocessing) {
  check_image_shape(op, preprocessing.image_shape);
  const int64_t channels = preprocessing.image_shape[0];
  check(std::ssize(preprocessing.mean) == channels && std::ssize(preprocessing.std) == channels,
        "{}: images {} need a mean and a std for each channel, but there are {} and {}", op,
        preprocessing.image_shape, preprocessing.mean.size(), preprocessing.std.size());
  for (int64_t c = 0; c < channels; ++c) {
    check(std::isfinite(preprocessing.mean[c] + preprocessing.std[c]) && preprocessing.std[c] > 0,
          "{}: channel {} has mean {} and std {}, which must be finite, with a positive std", op, c,
          preprocessing.mean[c], preprocessing.std[c]);
  }
}

void write_input(const Tensor& image, const Preprocessing& preprocessing, const Placement& placement,
                 float* out) {
  const Tensor fitted = fit_image(image, preprocessing.image_shape, preprocessing.fit);
  if (fitted.dtype() == uint8) return write_normalized<std::uint8_t>(fitted, preprocessing, placement, out);
  write_normalized<float>(fitted, preprocessing, placement, out);
}

}  // namespace detail

Tensor preprocess(const Tensor& image, const Preprocessing& preprocessing) {
  detail::check_preprocessing("preprocess", preprocessing);
  Shape shape = preprocessing.image_shape;
  shape.insert(0, 1);
  Tensor input = empty(shape);
  detail::write_input(image, preprocessing, {}, detail::writable<float>(input));
  return input;
}

Preprocessing fit_preprocessing(const Dataset& dataset, const Shape& image_shape, Fit fit) {
  detail::check_image_shape("fit_preprocessing", image_shape);
  detail::check(dataset.size() > 0, "fit_preprocessing: the data set is empty");
  std::vector<int64_t> order(dataset.size());
  detail::fill_permutation(detail::data_stream(0, detail::RandomUse::sample), order.data(), dataset.size());
  const int64_t count = std::min<int64_t>(dataset.size(), 8192);
  const int64_t channels = image_shape[0];
  const int64_t pixels = image_shape[1] * image_shape[2];

  Preprocessing result = detail::scaling_only(image_shape);
  result.fit = fit;
  result.pixel_scale = dataset.has_pixel_scale();
  std::vector<double> sums(count * channels);
  std::vector<double> squares(count * channels);
  detail::parallel_for(count, [&](int64_t i) {
    const Tensor input = preprocess(dataset.image(order[i]), result);
    for (int64_t c = 0; c < channels; ++c) {
      for (const double value : std::span(input.data<float>() + c * pixels, pixels)) {
        sums[i * channels + c] += value;
        squares[i * channels + c] += value * value;
      }
    }
  });
  for (int64_t c = 0; c < channels; ++c) {
    double mean = 0;
    double mean_square = 0;
    for (int64_t i = 0; i < count; ++i) {
      mean += sums[i * channels + c] / static_cast<double>(count * pixels);
      mean_square += squares[i * channels + c] / static_cast<double>(count * pixels);
    }
    const double variance = mean_square - mean * mean;
    result.mean[c] = mean;
    result.std[c] = variance > 1e-10 * mean_square ? std::sqrt(variance) : 1;  // 1 for a constant channel
  }
  return result;
}

}  // namespace reelgrad

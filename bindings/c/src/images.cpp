// From the host's pixels to images.

#include <reelgrad/core/factory.h>

#include <cmath>
#include <cstring>

#include "bindings/c/src/boundary.h"

namespace reelgrad::c_api {
namespace {

struct PixelLayout {
  std::int64_t samples, colors;
  bool blue_first;
};

template <class Sample, class Value>
Tensor copy_region(const rg_frame& frame, const PixelLayout& layout) {
  const rg_region& region = frame.region;
  const unsigned white = (1U << frame.bits) - 1;
  const Tensor image = empty({region.height, region.width, layout.colors}, {.dtype = dtype_of<Value>});
  auto* out = image.mutable_data<Value>();
  for (std::int64_t y = region.y; y < region.y + region.height; ++y) {
    const char* row = static_cast<const char*>(frame.pixels) + y * frame.stride;
    unsigned used_bits = 0;
    for (std::int64_t x = region.x; x < region.x + region.width; ++x) {
      for (std::int64_t c = 0; c < layout.colors; ++c) {
        Sample sample = 0;
        std::memcpy(&sample, row + (x * layout.samples + (layout.blue_first ? 2 - c : c)) * sizeof sample,
                    sizeof sample);
        used_bits |= sample;
        *out++ = std::is_integral_v<Value> ? sample : static_cast<Value>(sample) / static_cast<Value>(white);
      }
    }
    require(used_bits <= white, "row {} of a frame has samples of more than {} bits", y, frame.bits);
  }
  return image.permute({2, 0, 1});
}

Tensor image_of_frame(rg_frame frame) {
  constexpr PixelLayout layouts[] = {{1, 1, false}, {3, 3, false}, {3, 3, true}, {4, 3, false}, {4, 3, true}};
  given(frame.pixels, "a frame's pixels");
  require(frame.order >= RG_GRAY && frame.order <= RG_BGRA, "there is no order of colours {}", frame.order);
  require(frame.width > 0 && frame.height > 0 && frame.width <= max_image_pixels / frame.height,
          "a frame has {}x{} pixels, and the limits are 1 and {} in all", frame.width, frame.height,
          max_image_pixels);
  if (frame.bits == 0) frame.bits = 8;
  require(frame.bits >= 8 && frame.bits <= 16, "a frame has {} bits, but must have from 8 to 16", frame.bits);
  const PixelLayout& layout = layouts[frame.order - RG_GRAY];
  const std::int64_t row_bytes = frame.width * layout.samples * (frame.bits > 8 ? 2 : 1);
  if (frame.stride == 0) frame.stride = row_bytes;
  require(frame.stride >= row_bytes && frame.stride <= INT32_MAX,
          "a frame's stride is {} bytes, but its rows have {}", frame.stride, row_bytes);
  rg_region& part = frame.region;
  if ((part.x | part.y | part.width | part.height) == 0) part = {0, 0, frame.width, frame.height};
  require(part.x >= 0 && part.y >= 0 && part.width > 0 && part.height > 0 &&
              part.width <= frame.width - part.x && part.height <= frame.height - part.y,
          "the region of {}x{} at ({}, {}) does not lie within its frame of {}x{}", part.width, part.height,
          part.x, part.y, frame.width, frame.height);
  return frame.bits > 8 ? copy_region<std::uint16_t, float>(frame, layout)
                        : copy_region<std::uint8_t, std::uint8_t>(frame, layout);
}

void check_floats(const Preprocessing& input, const rg_images& images, std::span<const float> values) {
  constexpr float overshoot = 0.125;  // of a cubic filter
  const bool is_signal = input.image_shape[1] == 1;
  require(!is_signal || (images.shape.height == 1 && images.shape.width == input.image_shape[2]),
          "the model takes signals of length {}, as one row, but these are {}x{}", input.image_shape[2],
          images.shape.height, images.shape.width);
  const bool are_pixels = input.pixel_scale && !is_signal;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (are_pixels ? values[i] >= -overshoot && values[i] <= 1 + overshoot : std::isfinite(values[i]))
      continue;
    require(false, "image {} holds {}, but {}", i / (values.size() / images.count), values[i],
            are_pixels ? "floats must go from 0 to 1" : "its values must be finite");
  }
}

}  // namespace

std::vector<Tensor> images_for(const nn::Classifier& classifier, const rg_images* images) {
  require(classifier.input_question.empty(),
          "the ONNX file does not show which pixels it takes, so call "
          "rg_model_set_normalization first: {}",
          classifier.input_question.substr(0, classifier.input_question.find('.')));
  const rg_pixel_format format = given(images, "images")->format;
  require(format >= RG_UINT8_CHW && format <= RG_FRAMES, "there is no pixel format {}", format);
  const std::int64_t count = images->count;
  const auto [channels, height, width] = images->shape;
  require(count >= 0 && (format == RG_FRAMES || (channels > 0 && height > 0 && width > 0)),
          "there cannot be {} images with {} channels of {}x{} pixels", count, channels, height, width);
  std::vector<Tensor> views;
  if (count == 0) return views;

  void* pixels = const_cast<void*>(given(images->pixels, "pixels"));
  if (format == RG_FRAMES) {
    for (const rg_frame& frame : std::span(static_cast<const rg_frame*>(pixels), count))
      views.push_back(image_of_frame(frame));
    return views;
  }
  const DType dtype = format == RG_UINT8_CHW || format == RG_UINT8_HWC ? uint8 : float32;
  const Tensor batch = format == RG_UINT8_CHW || format == RG_FLOAT32_CHW
                           ? from_blob(pixels, dtype, {count, channels, height, width})
                           : from_blob(pixels, dtype, {count, height, width, channels}).permute({0, 3, 1, 2});
  if (dtype == float32)
    check_floats(classifier.preprocessing, *images,
                 std::span(static_cast<const float*>(pixels), batch.numel()));
  for (std::int64_t i = 0; i < count; ++i) views.push_back(batch.select(0, i));
  return views;
}

extern "C" rg_images rg_frames(const rg_frame* frames, int64_t count) {
  return {frames, RG_FRAMES, count, {}};
}

}  // namespace reelgrad::c_api

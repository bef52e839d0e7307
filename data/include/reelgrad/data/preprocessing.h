#pragma once

#include <reelgrad/data/dataset.h>

#include <vector>

// An image is [C, H, W]: uint8, or floating-point and already divided by 255.
namespace reelgrad {

/// The most pixels that an image can have.
inline constexpr std::int64_t max_image_pixels = std::int64_t{1} << 27;

/// Stretches an image to `shape`, [C, H, W], to within one level of Pillow's bilinear filter, and converts
/// between grey and RGB. The result is uint8 if the image is, or else float32. It is the image itself if
/// nothing has to change.
Tensor resize_image(const Tensor& image, const Shape& shape);

/// What happens to an image whose sides have another ratio than the model's input.
enum class Fit : std::uint8_t {
  stretch,
  pad,   ///< all of it shows, centred between black bars
  crop,  ///< its centre fills the input
};

std::string to_string(Fit fit);
/// From "stretch", "pad" or "crop".
Fit parse_fit(const std::string& name);

/// `resize_image` that may keep the ratio of the sides.
Tensor fit_image(const Tensor& image, const Shape& shape, Fit fit);

/// How an image becomes the input of a model: resized, scaled to [0, 1], and then (x - mean) / std.
struct Preprocessing {
  Shape image_shape;
  /// One per channel.
  std::vector<double> mean;
  std::vector<double> std;
  Fit fit = Fit::stretch;
  /// `Dataset::has_pixel_scale` of the training images. Without it, nothing says how to scale a picture file.
  bool pixel_scale = true;
};

/// One image as a float32 batch of one, [1, C, H, W].
Tensor preprocess(const Tensor& image, const Preprocessing& preprocessing);

/// The mean and standard deviation at `image_shape`, over all images or a fixed sample of 8192.
Preprocessing fit_preprocessing(const Dataset& dataset, const Shape& image_shape, Fit fit = Fit::stretch);

}  // namespace reelgrad

#include <reelgrad/core/factory.h>
#include <reelgrad/data/image.h>

#include <algorithm>

#include "data/src/images/decoders.h"

namespace reelgrad {
namespace detail {
namespace {

/// How far lossy compression may move a sample from black, from white or from its pixel's other channels.
constexpr int lossy_noise = 64;

/// One channel of bytes, with the same numbers.
template <class Sample>
DecodedImage mask_numbers(const DecodedImage& image, const std::filesystem::path& path) {
  DecodedImage mask = {.height = image.height, .width = image.width, .channels = 1};
  mask.allocate(path);
  const std::span samples(reinterpret_cast<const Sample*>(image.pixels.get()),
                          image.height * image.width * image.channels);
  const int largest = *std::max_element(samples.begin(), samples.end());
  check_file(largest <= 255 ||
                 std::all_of(samples.begin(), samples.end(), [](int value) { return value % 65535 == 0; }),
             path, "is a mask with the value {}, but classes are numbered up to 255", largest);
  for (int64_t i = 0; i < mask.height * mask.width; ++i) {
    const Sample* pixel = &samples[i * image.channels];
    const auto range = std::minmax_element(pixel, pixel + image.channels);
    if (*range.second - *range.first > (image.lossy ? lossy_noise : 0)) {
      fail_file(path,
                "is a mask in true colour, with ({}, {}, {}), and nothing says which class a colour is; save "
                "it as a palette PNG, or with each class's number as its grey",
                pixel[0], pixel[1], pixel[2]);
    }
    mask.pixels[i] = static_cast<std::uint8_t>(pixel[image.channels / 2]);
  }
  return mask;
}

/// Whether grey fills 3 by 3 pixels somewhere, which the edge between black and white does not.
bool has_grey_area(const DecodedImage& mask) {
  std::vector<int> grey_rows(mask.width);  // how many rows on end have three greys that end in each column
  for (int64_t y = 0; y < mask.height; ++y) {
    for (int64_t x = 0, run = 0; x < mask.width; ++x) {
      const int value = mask.row(y)[x];
      run = value >= lossy_noise / 2 && value <= 255 - lossy_noise / 2 ? run + 1 : 0;
      grey_rows[x] = run >= 3 ? grey_rows[x] + 1 : 0;
      if (grey_rows[x] == 3) return true;
    }
  }
  return false;
}

void restore_black_and_white(const DecodedImage& mask, const std::filesystem::path& path) {
  const std::span values(mask.pixels.get(), mask.height * mask.width);
  const auto range = std::minmax_element(values.begin(), values.end());
  const bool has_white = *range.second >= 128, is_plain = *range.first == *range.second;
  check_file((has_white || is_plain) && !has_grey_area(mask), path,
             "is a mask with greys, whose numbers lossy compression such as JPEG's has changed; save the "
             "original as a PNG");
  for (std::uint8_t& value : values) value = value >= 128 ? 255 : 0;
}

}  // namespace
}  // namespace detail

Tensor decode_mask(const std::filesystem::path& path) {
  const detail::DecodedImage image =
      detail::read_picture_file({.path = path, .full_depth = true, .is_mask = true});
  detail::check_file(!image.had_transparency, path,
                     "is a mask with transparent pixels, whose class is unknown; save it without alpha");
  const detail::DecodedImage mask = image.sample_bytes == 1
                                        ? detail::mask_numbers<std::uint8_t>(image, path)
                                        : detail::mask_numbers<std::uint16_t>(image, path);
  if (image.lossy) detail::restore_black_and_white(mask, path);
  return from_blob(mask.pixels.get(), {mask.height, mask.width}, {.owner = mask.pixels});
}

}  // namespace reelgrad

#include <libexif/exif-data.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/data/image.h>
#include <reelgrad/data/preprocessing.h>

#include <algorithm>

#include "data/src/images/decoders.h"
#include "data/src/picture_format.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr int64_t max_image_file_bytes = int64_t{1} << 30;

/// From 1, which is upright, to 8.
int exif_orientation(const std::string& exif) {
  if (exif.empty()) return 1;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

DecodedImage turn_upright(const DecodedImage& stored, const std::filesystem::path& path) {
  const int orientation = exif_orientation(stored.exif);
  if (orientation == 1) return stored;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  DecodedImage upright = stored;
  if (transposed) std::swap(upright.height, upright.width);
  upright.allocate(path);
  for (int64_t y = 0; y < stored.height; ++y) {
    const int64_t down = from_bottom ? stored.height - 1 - y : y;
    for (int64_t x = 0; x < stored.width; ++x) {
      const int64_t across = from_right ? stored.width - 1 - x : x;
      std::copy_n(stored.row(y) + x * stored.channels, stored.channels,
                  upright.row(transposed ? across : down) + (transposed ? down : across) * stored.channels);
    }
  }
  return upright;
}

}  // namespace

// Not from the tensor allocator, whose cache would fill with blocks of sizes that never come again.
void DecodedImage::allocate(const std::filesystem::path& path) {
  check_file(height * width <= max_image_pixels, path, "has {} x {} pixels, and the limit is {} in all",
             width, height, max_image_pixels);
  pixels.reset(new (std::nothrow) std::uint8_t[height * width * channels]);
  check<OutOfMemoryError>(pixels != nullptr, "{}: no memory for {} x {} pixels", path.string(), width,
                          height);
}

}  // namespace detail

Tensor read_image(const std::filesystem::path& path) {
  const detail::InputFile file(path);
  detail::check_file(file.size() > 0, path, "is empty");
  const auto format = detail::picture_format(file.read(0, std::min<int64_t>(file.size(), 8)));
  detail::check_file(format != detail::PictureFormat::unknown, path, "is not a PNG or JPEG image");
  detail::check_file(file.size() <= detail::max_image_file_bytes, path, "has {} bytes, and the limit is {}",
                     file.size(), detail::max_image_file_bytes);
  const auto decode = format == detail::PictureFormat::png ? detail::decode_png : detail::decode_jpeg;
  const detail::DecodedImage image = detail::turn_upright(decode(file.read(0, file.size()), path), path);
  return from_blob(
      image.pixels.get(), {image.channels, image.height, image.width},
      {.strides = Shape{1, image.width * image.channels, image.channels}, .owner = image.pixels});
}

}  // namespace reelgrad

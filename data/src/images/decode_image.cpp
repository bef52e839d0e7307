#include <libexif/exif-data.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/data/image.h>

#include <algorithm>
#include <limits>

#include "data/src/images/decoders.h"
#include "data/src/picture_format.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr int64_t max_image_file_bytes = int64_t{1} << 30;

DecodedImage turn_upright(const DecodedImage& stored, const std::filesystem::path& path) {
  const int orientation = stored.orientation;
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  DecodedImage upright = stored;
  if (transposed) std::swap(upright.height, upright.width);
  upright.allocate(path);
  const int64_t bytes = stored.pixel_bytes();
  for (int64_t y = 0; y < stored.height; ++y) {
    const int64_t down = from_bottom ? stored.height - 1 - y : y;
    for (int64_t x = 0; x < stored.width; ++x) {
      const int64_t across = from_right ? stored.width - 1 - x : x;
      std::copy_n(stored.row(y) + x * bytes, bytes,
                  upright.row(transposed ? across : down) + (transposed ? down : across) * bytes);
    }
  }
  return upright;
}

template <class Sample>
void blend_with_white(DecodedImage& image, bool premultiplied) {
  constexpr std::uint32_t white = std::numeric_limits<Sample>::max();
  std::uint32_t least_alpha = white;
  image.fold_last_channel<Sample>([&](std::uint32_t value, std::uint32_t alpha) {
    least_alpha = std::min(least_alpha, alpha);
    return premultiplied ? std::min(value + white - alpha, white)
                         : white - ((white - value) * alpha + white / 2) / white;
  });
  image.had_transparency = least_alpha < white;
}

/// Samples of 16 bits become floats from 0 to 1, or else bytes.
Tensor tensor_of(const DecodedImage& image, bool full_depth, const std::filesystem::path& path) {
  const Shape shape = {image.channels, image.height, image.width};
  const Shape strides = {1, image.width * image.channels, image.channels};
  if (image.sample_bytes == 1)
    return from_blob(image.pixels.get(), shape, {.strides = strides, .owner = image.pixels});
  DecodedImage converted = image;
  converted.sample_bytes = full_depth ? 4 : 1;
  converted.allocate(path);
  const auto* in = reinterpret_cast<const std::uint16_t*>(image.pixels.get());
  std::uint8_t* out = converted.pixels.get();
  if (full_depth) {
    std::transform(in, in + shape.numel(), reinterpret_cast<float*>(out),
                   [](float value) { return value / 65535; });
  } else {
    std::transform(in, in + shape.numel(), out,
                   [](int value) { return static_cast<std::uint8_t>((value + 128) / 257); });
  }
  return from_blob(out, full_depth ? float32 : uint8, shape, {.strides = strides, .owner = converted.pixels});
}

using Decoder = DecodedImage (*)(const EncodedImage& file);

Decoder choose_decoder(const InputFile& file) {
  const std::string start = file.read(0, std::min<int64_t>(file.size(), picture_signature_bytes));
  switch (picture_format(start)) {
    case PictureFormat::png: return decode_png;
    case PictureFormat::jpeg: return decode_jpeg;
    case PictureFormat::bmp: return decode_bmp;
    case PictureFormat::gif: return decode_gif;
    case PictureFormat::webp: return decode_webp;
    case PictureFormat::tiff: return decode_tiff;
    case PictureFormat::heif: return decode_heif;
    case PictureFormat::netpbm: return decode_netpbm;
    case PictureFormat::unread:
      fail_file(file.path(), "is in the format {}, which is not read; convert it to PNG",
                unread_picture_kind(start));
    case PictureFormat::unknown: break;
  }
  fail_file(file.path(),
            "is not a PNG or JPEG image, nor a BMP, GIF, WebP, TIFF, HEIC, AVIF, PBM, PGM or PPM");
}

}  // namespace

DecodedImage read_picture_file(EncodedImage request) {
  const std::filesystem::path& path = request.path;
  const InputFile file(path);
  check_file(file.size() > 0, path, "is empty");
  check_file(!is_camera_raw(path), path,
             "is a camera's raw file, which is not read; convert it to JPEG or PNG");
  const Decoder decode = choose_decoder(file);
  check_file(file.size() <= max_image_file_bytes, path, "has {} bytes, and the limit is {}", file.size(),
             max_image_file_bytes);
  const std::string bytes = file.read(0, file.size());
  request.bytes = bytes;
  return turn_upright(decode(request), path);
}

int exif_orientation(std::string_view exif) {
  const std::string block = std::string(exif.starts_with(exif_signature) ? "" : exif_signature).append(exif);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(block.data()), block.size()),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

void check_pixel_count(const std::filesystem::path& path, int64_t height, int64_t width) {
  check_file(height > 0 && width > 0, path, "has no pixels");
  check_file(height <= max_image_pixels / width, path, "has {} x {} pixels, and the limit is {} in all",
             width, height, max_image_pixels);
}

// Not from the tensor allocator, whose cache would fill with blocks of sizes that never come again.
void DecodedImage::allocate(const std::filesystem::path& path) {
  check_pixel_count(path, height, width);
  pixels.reset(new (std::nothrow) std::uint8_t[height * width * pixel_bytes()]);
  check<OutOfMemoryError>(pixels != nullptr, "{}: no memory for {} x {} pixels", path.string(), width,
                          height);
}

void DecodedImage::put_on_white(bool premultiplied) {
  if (channels % 2 != 0) return;
  (sample_bytes == 1 ? blend_with_white<std::uint8_t> : blend_with_white<std::uint16_t>)(*this,
                                                                                         premultiplied);
}

void DecodedImage::look_up(const Palette& palette, const EncodedImage& file) {
  const DecodedImage stored = *this;
  const std::span indices(stored.pixels.get(), height * width);
  const size_t last = *std::max_element(indices.begin(), indices.end());
  check_file(last < palette.size(), file.path, "is damaged: it uses colour {} of a palette of {}", last,
             palette.size());
  const auto is_grey = [](const auto& color) { return color[0] == color[1] && color[1] == color[2]; };
  if (file.is_mask && !std::all_of(palette.begin(), palette.end(), is_grey)) return;
  channels = 3;
  allocate(file.path);
  std::uint8_t* out = pixels.get();
  for (const std::uint8_t index : indices) out = std::copy_n(palette[index].begin(), 3, out);
}

}  // namespace detail

Tensor decode_image(const std::filesystem::path& path, const DecodeOptions& options) {
  const int64_t min_side = 2 * std::clamp<int64_t>(options.target_side, 0, max_image_pixels);
  return detail::tensor_of(
      detail::read_picture_file({.path = path, .full_depth = options.full_depth, .min_side = min_side}),
      options.full_depth, path);
}

DataOptions picture_options() {
  return {.decode_image = [](const auto& path, int64_t side) { return decode_image(path, {side}); },
          .read_csv = read_csv,
          .decode_mask = decode_mask};
}

}  // namespace reelgrad

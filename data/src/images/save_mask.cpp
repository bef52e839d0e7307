#include <png.h>
#include <reelgrad/data/image.h>

#include <algorithm>

#include "data/src/images/decoders.h"

namespace reelgrad {
namespace detail {
namespace {

/// A whole text chunk, with its length and checksum. It follows the signature and the header chunk.
constexpr std::string_view own_mask_chunk = {"\0\0\0\x16tEXtSoftware\0reelgrad mask\xc1\xbb\xac\x03", 34};
constexpr int64_t png_header_bytes = 33;

bool is_own_mask(const std::filesystem::path& path) {
  const InputFile file(path);
  return file.size() >= png_header_bytes + std::ssize(own_mask_chunk) &&
         file.read(png_header_bytes, std::ssize(own_mask_chunk)) == own_mask_chunk;
}

/// PASCAL VOC's colours: an index's bits are dealt to red, green and blue, from their highest bits down.
std::array<std::uint8_t, 768> mask_palette() {
  std::array<std::uint8_t, 768> colors = {};
  for (int index = 0; index < 256; ++index) {
    for (int bit = 0; bit < 8; ++bit) colors[3 * index + bit % 3] |= ((index >> bit) & 1) << (7 - bit / 3);
  }
  return colors;
}

std::string encode_mask(const Tensor& mask, const std::filesystem::path& path) {
  png_image image = {};
  image.version = PNG_IMAGE_VERSION;
  image.height = mask.size(0);
  image.width = mask.size(1);
  image.format = PNG_FORMAT_RGB_COLORMAP;
  image.colormap_entries = 256;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  const int done = png_image_write_to_memory(&image, bytes.data(), &size, 0,
                                             mask.to_vector<std::uint8_t>().data(), 0, mask_palette().data());
  check_file(done != 0, path, "cannot be encoded: {}", std::string_view(image.message));
  bytes.resize(size);
  return bytes.insert(png_header_bytes, own_mask_chunk);
}

}  // namespace
}  // namespace detail

void save_mask(const Tensor& mask, const std::filesystem::path& path) {
  detail::check(mask.dtype() == uint8 && mask.dim() == 2,
                "save_mask: the mask must be uint8 [H, W], not {} {}", mask.dtype(), mask.shape());
  detail::check_pixel_count(path, mask.size(0), mask.size(1));
  std::error_code ignored;
  detail::check_file(!std::filesystem::exists(path, ignored) || detail::is_own_mask(path), path,
                     "is not a mask that reelgrad wrote, so it is not replaced");
  detail::write_file(path, detail::encode_mask(mask, path));
}

}  // namespace reelgrad

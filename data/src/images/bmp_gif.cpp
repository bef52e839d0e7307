#include <stb_image.h>

#include <algorithm>
#include <cstdlib>

#include "data/src/images/decoders.h"

namespace reelgrad::detail {
namespace {

/// stb_image makes up zeros past the end of a file, so this notices when it asks for them.
struct WatchedBytes {
  std::string_view rest;
  bool ran_out = false;

  static int read(void* self, char* out, int count) {
    auto& bytes = *static_cast<WatchedBytes*>(self);
    const size_t copied = bytes.rest.copy(out, count);
    bytes.rest.remove_prefix(copied);
    bytes.ran_out = bytes.ran_out || copied == 0;
    return static_cast<int>(copied);
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<WatchedBytes*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int at_end(void* self) { return static_cast<WatchedBytes*>(self)->rest.empty() ? 1 : 0; }
};

}  // namespace

DecodedImage decode_bmp_or_gif(const EncodedImage& file) {
  const char* kind = file.bytes.starts_with("BM") ? "BMP" : "GIF";
  const stbi_io_callbacks callbacks = {WatchedBytes::read, WatchedBytes::skip, WatchedBytes::at_end};
  int width = 0, height = 0, channels = 0;
  WatchedBytes bytes = {file.bytes};
  if (stbi_info_from_callbacks(&callbacks, &bytes, &width, &height, &channels) != 0) {
    check_pixel_count(file.path, std::abs(int64_t{height}), width);  // negative for rows from the top down
  }
  bytes = {file.bytes};
  const std::shared_ptr<std::uint8_t[]> pixels(
      stbi_load_from_callbacks(&callbacks, &bytes, &width, &height, &channels, 0), stbi_image_free);
  check_file(!bytes.ran_out, file.path, "is a damaged {} image: the file is truncated", kind);
  const char* reason = stbi_failure_reason();
  check_file(pixels != nullptr, file.path, "is a damaged or unsupported {} image: {}", kind,
             reason != nullptr ? reason : "it has no picture");
  check_pixel_count(file.path, height, width);
  DecodedImage image = {.height = height, .width = width, .channels = channels, .pixels = pixels};
  image.put_on_white();
  return image;
}

}  // namespace reelgrad::detail

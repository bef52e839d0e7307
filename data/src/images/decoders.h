#pragma once

#include <memory>
#include <string>

#include "core/src/arithmetic.h"
#include "io/src/file.h"

namespace reelgrad::detail {

/// Pixels as a file stores them, [H, W, C].
struct DecodedImage {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  std::shared_ptr<std::uint8_t[]> pixels;
  std::string exif;  // from "Exif\0\0" on, or empty

  /// Checks the size against the limit first.
  void allocate(const std::filesystem::path& path);
  std::uint8_t* row(int64_t y) const { return pixels.get() + y * width * channels; }

  /// Removes the last channel, and makes each other one `combine(value, last)`.
  template <class Combine>
  void fold_last_channel(const Combine& combine) {
    std::uint8_t* out = pixels.get();
    for (const std::uint8_t* in = out; in != row(height); in += channels) {
      const int last = in[channels - 1];
      for (int64_t c = 0; c + 1 < channels; ++c) *out++ = static_cast<std::uint8_t>(combine(in[c], last));
    }
    --channels;
  }
};

inline constexpr std::string_view exif_signature = {"Exif\0\0", 6};

// Both give 1 or 3 channels.
DecodedImage decode_png(std::string_view bytes, const std::filesystem::path& path);
DecodedImage decode_jpeg(std::string_view bytes, const std::filesystem::path& path);

}  // namespace reelgrad::detail

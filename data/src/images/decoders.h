#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "core/src/arithmetic.h"
#include "io/src/file.h"

namespace reelgrad::detail {

struct EncodedImage {
  const std::filesystem::path& path;
  std::string_view bytes = {};
  /// Whether samples of 16 bits may stay so.
  bool full_depth = false;
  /// If positive, the picture may come out smaller, as long as both sides have this many pixels.
  int64_t min_side = 0;
  /// Whether samples are a mask's numbers. A palette is then not looked up, nor are deep samples scaled.
  bool is_mask = false;
};

using Palette = std::vector<std::array<std::uint8_t, 3>>;

/// Pixels as a file stores them, [H, W, C].
struct DecodedImage {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t sample_bytes = 1;  // or 2, in the machine's order
  int orientation = 1;       // as EXIF numbers them, where 1 is upright
  bool lossy = false;
  bool had_transparency = false;
  std::shared_ptr<std::uint8_t[]> pixels = {};

  /// Checks the size against the limit first.
  void allocate(const std::filesystem::path& path);
  int64_t pixel_bytes() const { return channels * sample_bytes; }
  std::uint8_t* row(int64_t y) const { return pixels.get() + y * width * pixel_bytes(); }
  /// Number `index` in row `y`.
  void set_sample(int64_t y, int64_t index, std::uint32_t value) const {
    if (sample_bytes == 1) {
      row(y)[index] = value;
    } else {
      reinterpret_cast<std::uint16_t*>(row(y))[index] = value;
    }
  }

  /// Removes the last channel, and makes each other one `combine(value, last)`.
  template <class Sample, class Combine>
  void fold_last_channel(const Combine& combine) {
    auto* out = reinterpret_cast<Sample*>(pixels.get());
    for (const Sample* in = out, *end = in + height * width * channels; in != end; in += channels) {
      const std::uint32_t last = in[channels - 1];
      for (int64_t c = 0; c + 1 < channels; ++c) *out++ = static_cast<Sample>(combine(in[c], last));
    }
    --channels;
  }
  /// Removes the alpha of 2 or 4 channels.
  void put_on_white(bool premultiplied = false);
  /// Turns indices into colours. A mask keeps them, unless the palette is a format's only way to store greys.
  void look_up(const Palette& palette, const EncodedImage& file);
};

void check_pixel_count(const std::filesystem::path& path, int64_t height, int64_t width);

inline constexpr std::string_view exif_signature = {"Exif\0\0", 6};
/// From EXIF data, with or without its signature.
int exif_orientation(std::string_view exif);

/// A file of any format, upright. Its content takes the place of `request.bytes`.
DecodedImage read_picture_file(EncodedImage request);

// All give 1 or 3 channels.
DecodedImage decode_png(const EncodedImage& file);
DecodedImage decode_jpeg(const EncodedImage& file);
DecodedImage decode_bmp(const EncodedImage& file);
DecodedImage decode_gif(const EncodedImage& file);
DecodedImage decode_webp(const EncodedImage& file);
DecodedImage decode_tiff(const EncodedImage& file);
DecodedImage decode_heif(const EncodedImage& file);
DecodedImage decode_netpbm(const EncodedImage& file);

}  // namespace reelgrad::detail

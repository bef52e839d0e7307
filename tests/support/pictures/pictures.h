#pragma once

// Encoders, so that tests can make the picture files that they read.

#include <cstdint>
#include <string>
#include <vector>

namespace reelgrad::testing {

/// Rows of interleaved samples, one per byte, or big-endian in two bytes for a depth of 16.
struct RawPicture {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> samples;
};

struct PngOptions {
  int channels = 3;
  int depth = 8;
  bool interlaced = false;
  /// RGB triples. The samples are then positions in it.
  std::vector<std::uint8_t> palette = {};
  std::vector<std::uint8_t> palette_alpha = {};
  int orientation = 0;
};

struct JpegOptions {
  /// 4 is inverted CMYK.
  int channels = 3;
  bool progressive = false;
  int orientation = 0;
};

std::string png_bytes(const RawPicture& picture, const PngOptions& options = {});
std::string jpeg_bytes(const RawPicture& picture, const JpegOptions& options = {});

/// Every pixel has the samples of `color`.
RawPicture plain_picture(int width, int height, const std::vector<std::uint8_t>& color);

}  // namespace reelgrad::testing

#pragma once

// Needs the optional library reelgrad::images, which links the decoders.

#include <reelgrad/data/data_files.h>

namespace reelgrad {

struct DecodeOptions {
  /// If the picture is going to shrink to at most this, a JPEG decodes at a reduced scale that leaves both
  /// its sides at least twice as long.
  std::int64_t target_side = 0;
  /// Whether a picture of more than 8 bits gives float32 from 0 to 1, rather than uint8.
  bool full_depth = true;
};

/// A PNG, JPEG, BMP, GIF, WebP, TIFF, HEIC, AVIF, PBM, PGM or PPM file, whatever its extension, as uint8
/// [C, H, W] with 1 or 3 channels. It looks as a viewer shows it: upright by its orientation tag, and on
/// white where it is transparent. Of several frames or pages, it is the first.
Tensor decode_image(const std::filesystem::path& path, const DecodeOptions& options = {});

/// The numbers in a mask's picture, upright, as uint8 [H, W]: a palette's indices, or else its greys, so that
/// white is 255. Colours and transparency are refused. So is lossy compression, unless the mask is black and
/// white.
Tensor decode_mask(const std::filesystem::path& path);

/// Writes uint8 [H, W] as the indices of a PNG with a colour for each. It replaces a file only if it wrote
/// that one too, and then all at once.
void save_mask(const Tensor& mask, const std::filesystem::path& path);

/// The defaults, with this library's `decode_image`, `decode_mask` and `read_csv`.
DataOptions picture_options();

}  // namespace reelgrad

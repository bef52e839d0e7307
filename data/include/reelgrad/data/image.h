#pragma once

// Needs the optional library reelgrad::images, which links the decoders.

#include <reelgrad/data/data_files.h>

namespace reelgrad {

struct DecodeOptions {
  /// If the picture is going to shrink to at most this, a JPEG decodes at a reduced scale that leaves both
  /// its sides at least twice as long.
  std::int64_t target_side = 0;
  /// Whether a picture of 16 bits gives float32 from 0 to 1, rather than uint8.
  bool full_depth = true;
};

/// A PNG, JPEG, BMP, GIF, WebP or TIFF file, whatever its extension, as uint8 [C, H, W] with 1 or 3 channels.
/// It looks as a viewer shows it: upright by its orientation tag, and on white where it is transparent. Of
/// several frames or pages, it is the first.
Tensor decode_image(const std::filesystem::path& path, const DecodeOptions& options = {});

/// The defaults, with this library's `decode_image` and `read_csv`.
DataOptions picture_options();

}  // namespace reelgrad

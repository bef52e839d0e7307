#pragma once

// Needs the optional library reelgrad::images, which links the decoders.

#include <reelgrad/data/data_files.h>

namespace reelgrad {

/// A PNG, JPEG, BMP, GIF, WebP or TIFF file, whatever its extension, as uint8 [C, H, W] with 1 or 3 channels.
/// It looks as a viewer shows it: upright by its orientation tag, and on white where it is transparent. Of
/// several frames or pages, it is the first.
Tensor read_image(const std::filesystem::path& path);

/// `read_image` for a picture that a model will see. One of 16 bits keeps its depth, as float32 from 0 to 1.
/// If it is going to shrink to at most `target_side`, a JPEG decodes at a reduced scale that leaves both its
/// sides at least twice that.
Tensor decode_image(const std::filesystem::path& path, std::int64_t target_side = 0);

/// The defaults, with this library's `decode_image` and `read_csv`.
DataOptions picture_options();

}  // namespace reelgrad

#pragma once

// Needs the optional library reelgrad::images, which links libpng, libjpeg and libexif.

#include <reelgrad/core/tensor.h>

#include <filesystem>

namespace reelgrad {

/// A PNG or JPEG file, whatever its extension, as uint8 [C, H, W] with 1 or 3 channels. It looks as a viewer
/// shows it: upright by its EXIF orientation, and on white where it is transparent.
Tensor read_image(const std::filesystem::path& path);

}  // namespace reelgrad

#pragma once

// How a mask's name leads to its picture.

#include "data/src/data_sources.h"

namespace reelgrad::detail {

/// What a picture and its mask have in common: their folders, and the name without its extension.
std::string pairing_name(std::filesystem::path file);
/// "7_mask" and "mask_7" give "7".
std::string without_mask_word(const std::string& name);

struct MixedFiles {
  Paths pictures, masks;
};
/// The pictures under a folder, apart from those that lie beside another as "7_mask.png" does beside "7.jpg".
MixedFiles find_pictures_and_masks(const std::filesystem::path& folder);

}  // namespace reelgrad::detail

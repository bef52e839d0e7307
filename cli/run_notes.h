#pragma once

// What the program keeps in a checkpoint's notes, beside the flags under their own names.

#include <reelgrad/train/train.h>

namespace reelgrad::cli {

// Of the images that the run trains on, and of those that it validates on.
inline constexpr const char* trained_note = "training fingerprints";
inline constexpr const char* held_out_note = "validation fingerprints";
std::string fingerprints_text(const Dataset& dataset);
std::vector<std::uint64_t> noted_fingerprints(const Metadata& notes, const char* note);

/// Runs that version 0.1 began lack it. They go on seeing their pictures as it did.
inline constexpr const char* decoding_note = "decoding";
/// `read_image`, but only for the files that version 0.1 could read.
Tensor read_image_as_first_release(const std::filesystem::path& path);

}  // namespace reelgrad::cli

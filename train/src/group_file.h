#pragma once

// The groups that a run's model has trained on. They stay out of the model file, which users hand on, as a
// patient's number can be guessed from its hash.

#include <reelgrad/data/split.h>

#include <filesystem>

namespace reelgrad::detail {

inline constexpr const char* group_file_name = "groups.safetensors";

/// Does nothing if the history knows no group.
void write_group_file(const ImageHistory& history, const std::filesystem::path& folder);
/// Makes the unknown groups known, if the file beside `model` is for that history.
void read_group_file(ImageHistory& history, const std::filesystem::path& model);

}  // namespace reelgrad::detail

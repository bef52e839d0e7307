#pragma once

// The names of the groups that a run's model has trained on. They stay out of the model file, which users
// hand on, as a patient's number can be guessed from its hash.

#include <reelgrad/data/split.h>

#include <filesystem>

namespace reelgrad::detail {

inline constexpr const char* group_file_name = "groups.safetensors";

/// Does nothing if no group has a name.
void write_group_file(const GroupHistory& groups, const std::filesystem::path& folder);
/// Names those of the groups that the file beside `model` has.
void read_group_file(GroupHistory& groups, const std::filesystem::path& model);

}  // namespace reelgrad::detail

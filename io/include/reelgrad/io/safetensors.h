#pragma once

#include <reelgrad/core/state_dict.h>

#include <filesystem>
#include <map>
#include <string>

namespace reelgrad {

/// Text that a safetensors file holds beside its tensors, in UTF-8.
using Metadata = std::map<std::string, std::string>;

/// Writes a safetensors file, creating missing folders. A crash or a full disk leaves the old file whole.
void save(const StateDict& tensors, const std::filesystem::path& path, const Metadata& metadata = {});

/// Reads a safetensors file. Each tensor comes back as `save` got it. Of the types that tensors lack, F16 and
/// BF16 become float32, and integers int64.
StateDict load(const std::filesystem::path& path);
/// The same, and sets `metadata`.
StateDict load(const std::filesystem::path& path, Metadata& metadata);

// The same for the content of such a file.
std::string save_to_bytes(const StateDict& tensors, const Metadata& metadata = {});
StateDict load_from_bytes(std::string_view bytes, Metadata& metadata);

}  // namespace reelgrad

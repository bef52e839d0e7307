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

struct LoadOptions {
  /// Keep BOOL as bool and I32 as int32, so that every tensor comes back as `save` got it.
  bool exact_dtypes = false;
};

/// Reads a safetensors file. F16 and BF16 become float32, BOOL uint8, and the other integers but U8 int64.
StateDict load(const std::filesystem::path& path, const LoadOptions& options = {});
/// The same, and sets `metadata`.
StateDict load(const std::filesystem::path& path, Metadata& metadata, const LoadOptions& options = {});

}  // namespace reelgrad

#pragma once

// The kinds of data on disk, and how a path leads to them.

#include <reelgrad/data/data_files.h>

#include <map>

#include "data/src/array_file.h"

namespace reelgrad::detail {

using Paths = std::vector<std::filesystem::path>;

struct DataSource {
  enum Kind { arrays, cifar, class_folders };

  Kind kind = arrays;
  Paths paths;  // the images and the labels; the batches; or the one folder
};

/// Never empty.
std::map<Split, DataSource> find_sources(const std::filesystem::path& path);

/// What a folder holds, sorted, without hidden files and those that desktops leave behind.
Paths list_folder(const std::filesystem::path& folder);
/// Whether its extension or its content says so.
bool is_picture(const std::filesystem::path& file);
bool is_folder(const std::filesystem::path& path);
std::string lower_case(std::string text);

DatasetParts open_arrays(const ArrayFile& images, const ArrayFile& labels);
DatasetParts open_cifar(const Paths& batches);
/// Takes what it keeps in memory from `options.cache_bytes`.
DatasetParts open_class_folders(const std::filesystem::path& root, DataOptions& options);

}  // namespace reelgrad::detail

#pragma once

// The kinds of data on disk, and how a path leads to them.

#include <reelgrad/data/data_files.h>

#include <map>

#include "data/src/array_file.h"

namespace reelgrad::detail {

using Paths = std::vector<std::filesystem::path>;

struct LabelledPicture {
  std::string name;  // under the root
  std::string class_name;
};

struct DataSource {
  enum Kind { arrays, cifar, class_folders, listed_pictures };

  Kind kind = arrays;
  /// The images and the labels; the batches; or the root of the pictures. An array in an archive is
  /// "ARCHIVE.npz/NAME.npy".
  Paths paths = {};
  // From a table: its pictures, the rows that cannot be used, and how it was understood or that it is unused.
  std::vector<LabelledPicture> pictures = {};
  std::vector<FileError> faults = {};
  std::string note = {};
};
using Sources = std::map<Split, DataSource>;

// Never empty.
Sources find_sources(const std::filesystem::path& path, const DataOptions& options);
Sources find_table_sources(const std::filesystem::path& root, const Paths& tables,
                           const DataOptions& options);

/// From a word in lower case.
std::optional<Split> split_named(std::string_view word);
std::optional<Split> split_in_name(const std::filesystem::path& path);

/// What a folder holds, sorted, without hidden files and those that desktops leave behind.
Paths list_folder(const std::filesystem::path& folder);
/// Whether its extension or its content says so.
bool is_picture(const std::filesystem::path& file);
bool has_picture_extension(const std::filesystem::path& file);
bool is_table(const std::filesystem::path& file);
bool is_npz(const std::filesystem::path& file);
bool is_folder(const std::filesystem::path& path);
std::string lower_case(std::string text);
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices);

Dataset marked_part(const Dataset& dataset, const std::vector<bool>& marks);
/// `stratified_split` as versions 0.1 and 0.2 drew it, with no regard to copies.
TrainingData earlier_split(const Dataset& dataset, double fraction, std::uint64_t seed);

DatasetParts open_arrays(const ArrayFile& images, const ArrayFile& labels);
DatasetParts open_cifar(const Paths& batches);
/// Takes what it keeps in memory from `options.cache_bytes`.
DatasetParts open_pictures(const DataSource& source, DataOptions& options);

}  // namespace reelgrad::detail

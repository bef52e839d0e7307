#pragma once

// Files that list the pictures of a split, such as "val.txt".

#include "data/src/picture_index.h"

namespace reelgrad::detail {

/// Whether a table's or text file's name says only that it lists splits, unlike "test_errors.csv".
bool is_split_list(const std::filesystem::path& file);
/// Adds those at any depth.
Paths with_split_lists(const std::filesystem::path& root, Paths tables);
/// The split that a table's name or folder gives all its rows. There is none for "train.csv", which often
/// lists all the pictures, or for a name with two splits.
std::optional<Split> split_of_list(const std::filesystem::path& table, const std::filesystem::path& root);
/// The rows of a table. In a text file, numbers or a split may follow a picture's name after a space.
CsvTable read_list(const std::filesystem::path& path, const PictureIndex& pictures,
                   const DataOptions& options);
/// Whether its name, or any cell that can be read, is that of a split.
bool mentions_splits(const std::filesystem::path& table, const DataOptions& options);

}  // namespace reelgrad::detail

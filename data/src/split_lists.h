#pragma once

// Files that list the pictures of a split, such as "val.txt".

#include "data/src/picture_index.h"

namespace reelgrad::detail {

/// Adds the tables and text files at any depth whose names say only that they list splits.
Paths with_split_lists(const std::filesystem::path& root, Paths tables);
/// The split that a table's name or folder gives all its rows. There is none for "train.csv", which often
/// lists all the pictures, or for a name with two splits.
std::optional<Split> split_of_list(const std::filesystem::path& table, const std::filesystem::path& root);
/// The rows of a table. Those of a text file lose what follows a picture's name after a space.
CsvTable read_list(const std::filesystem::path& path, const PictureIndex& pictures,
                   const DataOptions& options);
/// Whether its name, or any cell that can be read, is that of a split.
bool mentions_splits(const std::filesystem::path& table, const DataOptions& options);

}  // namespace reelgrad::detail

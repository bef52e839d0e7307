#pragma once

// Pictures whose labels and splits come from tables.

#include <unordered_set>

#include "data/src/data_sources.h"

namespace reelgrad::detail {

struct TableSources {
  Sources sources;
  /// The pictures under the root that any row names.
  std::unordered_set<std::string> named;
  /// Whether their names or titles say that the tables hold labels.
  bool says_so = false;
};

/// That which its name marks, or else the name of its folder under the root.
std::optional<Split> split_of_table(const std::filesystem::path& table, const std::filesystem::path& root);
void check_can_read(const std::filesystem::path& table, const DataOptions& options);

/// Of several tables for a split, the one whose name says most counts. The sources are never empty.
TableSources read_label_tables(const std::filesystem::path& root, const Paths& tables,
                               const DataOptions& options);
inline Sources find_table_sources(const std::filesystem::path& root, const Paths& tables,
                                  const DataOptions& options) {
  return read_label_tables(root, tables, options).sources;
}

/// Those that name pictures under the root, and have more to say about them.
Paths tables_about_pictures(const std::filesystem::path& root, Paths tables, const DataOptions& options);

/// For pictures in folders that could be classes. Each split that a table labels goes by the table.
Sources weigh_tables_against_folders(const std::filesystem::path& root, const Paths& tables,
                                     Sources by_folders, const DataOptions& options);
/// Throws if a table labels the images that have masks.
void check_no_rival_to_masks(const std::filesystem::path& root, const Paths& tables,
                             const DataOptions& options);

/// Whether the table gives the pictures under `root` groups or splits, but no labels.
bool is_side_table(const std::filesystem::path& root, const std::filesystem::path& path,
                   const DataOptions& options);
/// Takes the pictures' groups and splits from those of the tables that have some, and are not in use yet.
Sources apply_side_tables(const std::filesystem::path& root, Paths tables, Sources sources,
                          DataOptions options);

}  // namespace reelgrad::detail

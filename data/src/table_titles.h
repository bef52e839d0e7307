#pragma once

// The titles that say what a table's column holds.

#include <reelgrad/data/csv.h>

#include "data/src/data_sources.h"
#include "io/src/text.h"

namespace reelgrad::detail {

// As `column_key` spells them. Runs of versions 0.1 and 0.2 depend on their order.
inline constexpr std::string_view titles_of_files[] = {
    "filepath",  "filepaths", "imagepath", "path",    "filename", "file",    "fname",
    "imagename", "image",     "img",       "picture", "name",     "imageid", "id"};
inline constexpr std::string_view titles_of_labels[] = {
    "label", "labels", "class", "classname", "category", "target", "choice", "diagnosis", "species", "breed"};
inline constexpr std::string_view titles_of_splits[] = {"split",     "set",   "subset",
                                                        "partition", "usage", "isvalid"};

inline std::string column_key(const std::string& title) {
  std::string key = lower_case(composed(title));
  std::erase_if(key, [](char c) { return c == ' ' || c == '_' || c == '-' || c == '.'; });
  return key;
}

inline const std::string& cell_of(const CsvRow& row, size_t column) {
  static const std::string none;
  return column < row.cells.size() ? row.cells[column] : none;
}

}  // namespace reelgrad::detail

#include "data/src/split_lists.h"

#include <algorithm>
#include <set>

#include "data/src/labelled_pictures.h"

namespace reelgrad::detail {
namespace {

bool is_text_file(const std::filesystem::path& file) {
  return lower_case(file.extension().string()) == ".txt";
}

bool speaks_of_splits(const std::string& word) {
  return split_named(word) || is_one_of(word, {"dev", "split", "splits"});
}

/// "cat/7.png 0" gives the cell "cat/7.png", and "7.png val" gives two.
void divide_line(std::vector<std::string>& cells, const PictureIndex& pictures) {
  constexpr int most_words = 8;
  for (int i = 0; i < most_words && cells[0].find(' ') != std::string::npos && !pictures.knows(cells[0]);
       ++i) {
    const size_t space = cells[0].rfind(' ');
    const std::string word = cells[0].substr(space + 1);
    if (split_named(lower_case(word))) {
      cells.push_back(word);
    } else if (word.find_first_not_of("-0123456789") != std::string::npos) {
      return;
    }
    cells[0].resize(space);
  }
}

}  // namespace

bool is_split_list(const std::filesystem::path& file) {
  if (!is_table(file) && !is_text_file(file)) return false;
  const std::vector<std::string> words = words_in_name(file.stem());
  return std::ranges::any_of(words, speaks_of_splits) &&
         std::ranges::all_of(words, [](const std::string& word) {
           return speaks_of_splits(word) ||
                  is_one_of(word, {"list", "files", "ids", "names", "images", "set", "data"});
         });
}

Paths with_split_lists(const std::filesystem::path& root, Paths tables) {
  const std::set<std::filesystem::path> known(tables.begin(), tables.end());
  for (const std::filesystem::path& name : find_files(root, is_split_list)) {
    if (!known.contains(root / name)) tables.push_back(root / name);
  }
  return tables;
}

std::optional<Split> split_of_list(const std::filesystem::path& table, const std::filesystem::path& root) {
  const std::optional<Split> split = split_of_table(table, root);
  const bool has_another = std::ranges::any_of(words_in_name(table), [&](const std::string& word) {
    return split_named(word) && split_named(word) != split;
  });
  return split == Split::train || has_another ? std::nullopt : split;
}

CsvTable read_list(const std::filesystem::path& path, const PictureIndex& pictures,
                   const DataOptions& options) {
  CsvTable rows = options.read_csv(path);
  if (!is_text_file(path)) return rows;
  CsvTable names;
  for (CsvRow row : rows) {
    if (row.cells.size() == 1) divide_line(row.cells, pictures);
    names.add(row);
  }
  return names;
}

bool mentions_splits(const std::filesystem::path& table, const DataOptions& options) {
  if (std::ranges::any_of(words_in_name(table), speaks_of_splits)) return true;
  try {
    for (const CsvRow& row : options.read_csv(table)) {
      if (std::ranges::any_of(row.cells,
                              [](const auto& cell) { return split_named(lower_case(cell)).has_value(); }))
        return true;
    }
    return false;
  } catch (const FileError&) {
    return false;
  }
}

}  // namespace reelgrad::detail

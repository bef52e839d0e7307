// Which row of a table is its header, and which column is which.

#include <algorithm>
#include <cmath>
#include <set>

#include "data/src/cells.h"
#include "data/src/label_table.h"
#include "data/src/table_titles.h"

namespace reelgrad::detail {
namespace {

std::vector<CsvRow> first_rows(const CsvTable& table, const std::function<bool(const CsvRow&)>& wanted) {
  constexpr size_t most_rows = 1000, most_cells = 1 << 20;
  std::vector<CsvRow> rows;
  size_t cells = 0;
  for (const CsvRow& row : table) {
    if (wanted(row)) rows.push_back(row), cells += row.cells.size();
    if (rows.size() == most_rows || cells > most_cells) break;
  }
  return rows;
}

/// Keeps those that pass the test, if any does.
void narrow(std::vector<size_t>& columns, const std::function<bool(size_t)>& test) {
  if (std::ranges::any_of(columns, test)) std::erase_if(columns, std::not_fn(test));
}

/// Whether the model has trained on groups from a column of this title.
bool knows_groups_of(const std::string& title, const DataOptions& options) {
  return std::ranges::any_of(options.history.groups.titles, [&](const std::string& known) {
    return !known.empty() && column_key(known) == column_key(title);
  });
}

}  // namespace

LabelTable::LabelTable(std::filesystem::path path, const PictureIndex& pictures, const DataOptions& options,
                       const LabelTable* first, Use use)
    : path_(std::move(path)), rows_(options.read_csv(path_)) {
  const LabelOptions& wanted = options.labels;
  const std::vector<CsvRow> sample = take_header(pictures, options);
  if (sample.empty()) return;
  first_row_ = sample[0];
  if (first != nullptr && !header_.empty() && first->has_beside_labels(header_)) return;  // to be predicted
  if (width_ > 1 && use == for_labels && !wanted.label_column.empty())
    label_columns_ = columns_called(wanted.label_column);
  if (width_ > 1) group_column_ = find_group_column(options);
  if (!wanted.file_column.empty())
    file_column_ = use == for_labels ? column_called(wanted.file_column) : find_column(wanted.file_column);
  const auto names_picture = [&](const CsvRow& row) { return pictures.knows(cell_of(row, *file_column_)); };
  if (!file_column_ || (use == beside_labels && std::ranges::none_of(sample, names_picture)))
    file_column_ = find_file_column(pictures, sample, options);
  if (!file_column_) label_columns_.clear();
  if ((!file_column_ && use == for_labels) || width_ == 1) return;
  if (file_column_) check_known_groups_count(options);
  const std::vector<Content> content = survey();
  split_column_ = find_split_column(content, options, use);
  if (use == for_labels && label_columns_.empty())
    label_columns_ = find_label_columns(content, pictures, sample, options);

  const bool one_tag = options.task == Task::tags && label_columns_.size() == 1 && !header_.empty() &&
                       content[label_columns_[0]].marks &&
                       (options.classes.size() < 2 || match_classes(label_titles(), options.classes)[0] >= 0);
  const bool only_marks = std::ranges::all_of(label_columns_, [&](size_t c) { return content[c].marks; });
  has_marks_ =
      one_tag || (label_columns_.size() > 1 && (options.task ? options.task != Task::values : only_marks));
}

/// The header is the fullest row above the first that names a picture. Titles may stand above it, and rows
/// of missing pictures below it.
std::vector<CsvRow> LabelTable::take_header(const PictureIndex& pictures, const DataOptions& options) {
  const LabelOptions& wanted = options.labels;
  const auto is_title = [&](const std::string& cell) {
    const std::string key = column_key(cell);
    const bool asked = key.find_first_not_of("0123456789") != std::string::npos &&
                       (key == column_key(wanted.file_column) || key == column_key(wanted.label_column) ||
                        key == column_key(wanted.group_column));
    return asked || std::ranges::count(titles_of_files, key) + std::ranges::count(titles_of_labels, key) > 0;
  };
  const std::vector<CsvRow> top = first_rows(rows_, [](const CsvRow&) { return true; });
  const auto count = [](const CsvRow& row, const auto& test) {
    return std::count_if(row.cells.begin(), row.cells.end(), test);
  };
  const auto body = std::find_if(top.begin(), top.end(), [&](const CsvRow& row) {
    return count(row, is_title) == 0 &&
           count(row, [&](const std::string& cell) { return pictures.knows(cell); }) > 0;
  });
  std::unordered_set<std::string> values;
  for (auto row = body; row != top.end(); ++row) {
    const auto is_it = [&](const CsvRow& above) { return above.cells == row->cells; };
    if (std::none_of(top.begin(), body, is_it)) values.insert(row->cells.begin(), row->cells.end());
  }
  const auto is_value = [&](const std::string& cell) {
    return !cell.empty() && (values.contains(cell) || has_picture_extension(cell) ||
                             (!options.earlier_run && std::fmod(number_in(cell).value_or(0), 1) != 0));
  };
  int64_t fullest = 1;
  for (auto row = top.begin(); row != body; ++row) {
    if (count(*row, is_title) == 0 && count(*row, is_value) > 0) continue;
    const int64_t fullness =
        2 * count(*row, is_title) + count(*row, std::not_fn(std::mem_fn(&std::string::empty)));
    if (fullness > fullest) header_ = row->cells, header_row_ = row->number, fullest = fullness;
  }
  width_ = header_.empty() && !top.empty() ? std::min(body, top.end() - 1)->cells.size() : header_.size();
  return first_rows(rows_,
                    [&](const CsvRow& row) { return row.number > header_row_ && row.cells != header_; });
}

bool LabelTable::has_beside_labels(const std::vector<std::string>& titles) const {
  std::unordered_set<std::string> others;
  for (const std::string& title : header_) others.insert(column_key(title));
  for (const std::string& title : label_titles()) others.erase(column_key(title));
  return std::all_of(titles.begin(), titles.end(),
                     [&](const std::string& title) { return others.contains(column_key(title)); });
}

std::vector<LabelTable::Content> LabelTable::survey() const {
  std::vector<Content> content(width_);
  size_t shortest = width_;
  for_each_row([&](const CsvRow& row) {
    shortest = std::min(shortest, row.cells.size());
    for (size_t c = 0; c < std::min(width_, row.cells.size()); ++c) {
      const std::string& cell = row.cells[c];
      content[c].empty = content[c].empty && cell.empty();
      content[c].marks = content[c].marks && truth_of(cell).has_value();
      content[c].splits = content[c].splits && split_named(lower_case(cell));
    }
  });
  for (size_t c = shortest; c < width_; ++c) content[c].splits = false;
  return content;
}

std::optional<size_t> LabelTable::find_file_column(const PictureIndex& pictures,
                                                   std::span<const CsvRow> sample,
                                                   const DataOptions& options) const {
  std::vector<size_t> named(width_);  // different pictures, as labels such as "1" may name one too
  for (size_t c = 0; c < width_; ++c) {
    std::unordered_set<std::string> cells;
    for (const CsvRow& row : sample) cells.insert(cell_of(row, c));
    named[c] = std::ranges::count_if(cells, [&](const std::string& cell) { return pictures.knows(cell); });
  }
  const size_t most = *std::max_element(named.begin(), named.end());
  if (most == 0) return {};
  Columns columns = all_columns();
  std::erase_if(columns, [&](size_t c) { return 2 * named[c] <= most; });
  columns = options.earlier_run ? earlier_file_columns(columns, named, sample[0])
                                : possible_file_columns(columns, named, pictures, sample);
  check_file(columns.size() == 1, path_,
             "any of the columns {} may name the pictures; choose one with --file-column", titles(columns));
  return columns[0];
}

LabelTable::Columns LabelTable::possible_file_columns(Columns columns, const std::vector<size_t>& named,
                                                      const PictureIndex& pictures,
                                                      std::span<const CsvRow> sample) const {
  const auto has_file_names = [&](size_t c) {
    return std::ranges::any_of(sample, [&](const CsvRow& row) {
      const std::string& cell = cell_of(row, c);
      return has_picture_extension(cell) || has_picture_extension(cell.substr(0, cell.find('?')));
    });
  };
  const auto has_numbers = [&](size_t c) { return number_in(cell_of(sample[0], c)).has_value(); };
  narrow(columns, [&](size_t c) { return std::ranges::count(label_columns_, c) == 0 && c != group_column_; });
  narrow(columns, has_file_names);
  narrow(columns, [&](size_t c) { return !numbers_rows(c) && !has_title(c, titles_of_labels); });
  // Labels repeat where the pictures do not.
  size_t most = 0;
  for (const size_t c : columns) most = std::max(most, named[c]);
  narrow(columns, [&](size_t c) {
    std::set<std::string_view> cells;
    for (const CsvRow& row : sample) cells.insert(cell_of(row, c));
    return has_title(c, titles_of_files) || cells.size() >= most;
  });
  // Columns that agree are one.
  const size_t first = columns[0];
  std::erase_if(columns, [&](size_t c) {
    return c != first && std::ranges::all_of(sample, [&](const CsvRow& row) {
             return pictures.find(cell_of(row, c), Split::train) ==
                    pictures.find(cell_of(row, first), Split::train);
           });
  });
  // Numbers may fit by chance, while the files that the table means are not there.
  for (size_t c = 0; c < width_ && columns.size() == 1 && has_numbers(first); ++c) {
    if (c != first && has_file_names(c)) columns.push_back(c);
  }
  return columns;
}

/// Versions 0.1 and 0.2 went by the titles' order, by extensions and then by the number of pictures.
LabelTable::Columns LabelTable::earlier_file_columns(Columns columns, const std::vector<size_t>& named,
                                                     const CsvRow& first) const {
  if (const Columns titled = with_first_name(columns, titles_of_files); !titled.empty()) columns = titled;
  narrow(columns, [&](size_t c) { return has_picture_extension(cell_of(first, c)); });
  narrow(columns, [&](size_t c) { return named[c] == *std::max_element(named.begin(), named.end()); });
  return columns;
}

std::optional<size_t> LabelTable::find_split_column(const std::vector<Content>& content,
                                                    const DataOptions& options, Use use) const {
  const std::string& wanted = options.labels.split_column;
  if (!wanted.empty()) return wanted == "none" ? std::nullopt : find_column(wanted);
  Columns columns = all_columns();
  std::erase_if(columns, [&](size_t c) {
    return c == file_column_ || c == group_column_ || std::ranges::count(label_columns_, c) > 0;
  });
  const bool leaves_labels = columns.size() + label_columns_.size() > 1 || use == beside_labels;
  const Columns titled = with_first_name(columns, titles_of_splits);
  std::erase_if(columns, [&](size_t c) {  // under any title, if it holds nothing else
    return !(file_column_ && has_title(c, titles_of_splits)) && !(leaves_labels && content[c].splits);
  });
  if (columns.empty()) return {};
  if (options.earlier_run) return titled.empty() ? columns[0] : titled[0];
  check_file(columns.size() == 1, path_,
             "any of the columns {} may hold the splits; choose one with --split-column", titles(columns));
  return columns[0];
}

LabelTable::Columns LabelTable::find_label_columns(const std::vector<Content>& content,
                                                   const PictureIndex& pictures,
                                                   std::span<const CsvRow> sample,
                                                   const DataOptions& options) const {
  const bool values = options.task == Task::values, tags = options.task == Task::tags;
  if ((values || tags) && !options.classes.empty()) {  // those that the model has
    const std::vector<int64_t> found = match_classes(options.classes, header_);
    const auto is_filled = [&](int64_t c) { return !content[c].empty; };
    if (std::ranges::count(found, -1) == 0)
      return std::ranges::any_of(found, is_filled) ? Columns(found.begin(), found.end()) : Columns();
  }
  Columns columns = all_columns();
  std::erase_if(columns, [&](size_t c) {
    return c == file_column_ || c == split_column_ || c == group_column_ || numbers_rows(c) ||
           content[c].empty || (content[c].splits && has_title(c, titles_of_splits) && !options.earlier_run);
  });
  const size_t others = columns.size();
  if (values) {
    narrow(columns, [&](size_t c) {
      return std::ranges::any_of(sample,
                                 [&](const CsvRow& row) { return number_in(cell_of(row, c)).has_value(); });
    });
  }
  const bool only_numbers = values && columns.size() == others;
  Columns titled = columns;
  std::erase_if(titled, [&](size_t c) {
    const bool has_tags =
        options.task.value_or(Task::tags) == Task::tags && has_title(c, std::array{std::string_view("tags")});
    return !has_title(c, titles_of_labels) && !has_tags;
  });
  if (titled.size() == 1) return titled;
  std::erase_if(columns, [&](size_t c) {  // the pictures' names once more
    return has_title(c, titles_of_files) && pictures.knows(cell_of(sample[0], c));
  });
  const auto identifies = [&](size_t c) {
    return !header_.empty() && (column_key(header_[c]) == "id" || lower_case(header_[c]).ends_with("_id"));
  };
  const bool belong_together =
      values ? only_numbers && std::ranges::none_of(columns, identifies)
             : !header_.empty() && std::ranges::all_of(columns, [&](size_t c) { return content[c].marks; });
  check_file(columns.size() < 2 || belong_together, path_,
             "any of the columns {} may hold the labels; choose one with --label-column, or for --task tags "
             "or --task values several, with commas between them",
             titles(titled.empty() ? columns : titled));
  return columns;
}

std::optional<size_t> LabelTable::find_group_column(const DataOptions& options) const {
  if (!wants_groups(options)) return {};
  if (names_groups(options)) return find_column(options.labels.group_column);
  const Columns columns = columns_of_known_groups(options);
  check_file(columns.size() < 2, path_,
             "the model has trained on groups from the columns {}; choose one with --group-column",
             titles(columns));
  return columns.empty() ? std::nullopt : std::optional(columns[0]);
}

LabelTable::Columns LabelTable::columns_of_known_groups(const DataOptions& options) const {
  Columns columns = all_columns();
  std::erase_if(columns, [&](size_t c) {
    return header_.empty() || !knows_groups_of(header_[c], options) ||
           std::ranges::count(label_columns_, c) > 0;
  });
  return columns;
}

void LabelTable::check_known_groups_count(const DataOptions& options) const {
  const GroupHistory& known = options.history.groups;
  const Columns columns = columns_of_known_groups(options);
  if (!names_groups(options) || columns.empty() || (known.named.empty() && known.unnamed.empty())) return;
  check(knows_groups_of(group_column_ ? header_[*group_column_] : options.labels.group_column, options),
        "{}: the model has trained on groups from the column {}, and another column does not show which "
        "pictures are of those. Name that one with --group-column, or add --new-groups if none is",
        path_.string(), titles(columns));
}

}  // namespace reelgrad::detail

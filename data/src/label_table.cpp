#include "data/src/label_table.h"

#include <algorithm>
#include <numeric>

#include "data/src/cells.h"
#include "data/src/table_titles.h"

namespace reelgrad::detail {

void LabelTable::require_labels() const {
  check_file(first_row_.has_value(), path_, "has no rows");
  check_file(file_column_.has_value(), path_,
             "no column names pictures that are there; row {} starts with \"{:.60}\"", first_row_->number,
             first_row_->cells[0]);
  check_file(has_labels(), path_, "has no column of labels beside the pictures' names");
}

std::string LabelTable::description(Task task) const {
  std::string text =
      fmt::format("{}: pictures in column {}", path_.filename().string(), titles({file_column_.value_or(0)}));
  if (has_labels())
    text +=
        fmt::format(", {} in {}", task == Task::classes ? "labels" : to_string(task), titles(label_columns_));
  if (split_column_) text += ", splits in " + titles({*split_column_});
  if (group_column_) text += ", groups in " + titles({*group_column_});
  return text;
}

GroupSource LabelTable::group_source() const {
  return {path_, header_.empty() ? "" : header_[group_column_.value_or(0)]};
}

bool LabelTable::has_titled_labels() const {
  return std::ranges::any_of(label_columns_, [&](size_t c) { return has_title(c, titles_of_labels); });
}

std::vector<std::string> LabelTable::label_titles() const {
  std::vector<std::string> all;
  for (const size_t c : header_.empty() ? Columns() : label_columns_) all.push_back(header_[c]);
  return all;
}

char LabelTable::decimal_mark() const {
  struct Example {
    int64_t row = 0;
    std::string cell = {};
  } needs_point, needs_comma, unclear, unmarked;
  for_each_row([&](const CsvRow& row) {
    file(row);  // refuses a row that a decimal comma has divided
    for (const size_t c : label_columns_) {
      const std::string& cell = cell_of(row, c);
      if (is_missing(cell)) continue;
      const std::optional<double> point = number_in(cell, '.'), comma = number_in(cell, ',');
      if (!point && !comma) {
        fail_file(path_, "row {} has \"{:.40}\" in column {}, but --task values needs a plain number",
                  row.number, cell, titles({c}));
      }
      Example& kind = !comma ? needs_point : !point ? needs_comma : point != comma ? unclear : unmarked;
      if (kind.row == 0) kind = {row.number, cell};
    }
  });
  check_file(needs_point.row == 0 || needs_comma.row == 0, path_,
             "row {} has \"{:.40}\", but row {} has \"{:.40}\"; write all decimals with a point, or all with "
             "a comma",
             needs_point.row, needs_point.cell, needs_comma.row, needs_comma.cell);
  if (needs_point.row > 0 || needs_comma.row > 0 || unclear.row == 0) return needs_comma.row > 0 ? ',' : '.';
  // All have three digits after their mark. Spreadsheets divide cells by semicolons where decimals follow a
  // comma.
  const char mark = rows_.delimiter == ';' ? ',' : '.';
  const bool is_usual = unclear.cell.find(mark) != std::string::npos;
  check_file(is_usual && (unmarked.row == 0 || rows_.delimiter == ','), path_,
             "\"{:.40}\" in row {} may have decimals or thousands; save the numbers without separators of "
             "thousands, and any decimals with two or four digits",
             unclear.cell, unclear.row);
  return mark;
}

void LabelTable::for_each_row(const std::function<void(const CsvRow&)>& visit) const {
  for (const CsvRow& row : rows_) {
    if (row.number > header_row_ && row.cells != header_) visit(row);  // files that were joined repeat it
  }
}

const std::string& LabelTable::file(const CsvRow& row) const {
  check_file(
      row.cells.size() <= width_, path_,
      "row {} has {} cells, but the table has {} columns; put a cell that holds the separator in quotes",
      row.number, row.cells.size(), width_);
  return cell_of(row, file_column_.value_or(0));
}

std::vector<std::string> LabelTable::labels(const CsvRow& row) const {
  std::vector<std::string> found;
  for (const size_t c : label_columns_) {
    const std::string& cell = cell_of(row, c);
    const std::optional<bool> marked = has_marks_ ? truth_of(cell) : true;
    if (!marked) {
      fail_file(path_, "row {} has \"{:.40}\" in column {}, but a column for a tag or a class holds 0 or 1",
                row.number, cell, titles({c}));
    }
    if (*marked) found.push_back(!has_marks_ ? cell : header_.empty() ? std::to_string(c + 1) : header_[c]);
  }
  return found;
}

bool LabelTable::is_blank(const CsvRow& row) const {
  return std::ranges::all_of(label_columns_, [&](size_t c) { return cell_of(row, c).empty(); });
}

std::optional<std::uint64_t> LabelTable::group(const CsvRow& row) const {
  if (!group_column_ || is_missing(cell_of(row, *group_column_))) return {};
  std::string key = name_key(cell_of(row, *group_column_));
  // A spreadsheet saves "007" as "7".
  if (key.find_first_not_of("0123456789") == key.npos) key.erase(0, key.find_first_not_of('0'));
  return hash_of_text(key);
}

std::optional<Split> LabelTable::split(const CsvRow& row) const {
  if (!split_column_) return {};
  const std::string& cell = cell_of(row, *split_column_);
  const std::optional<bool> held_out = truth_of(cell);
  if (held_out && !header_.empty() && column_key(header_[*split_column_]) == "isvalid") {
    return *held_out ? Split::validation : Split::train;
  }
  const std::optional<Split> split =
      lower_case(cell) == "dev" ? Split::validation : split_named(lower_case(cell));
  check_file(split.has_value(), path_,
             "row {} has the split \"{:.40}\", which is not train, val or test; --split-column none ignores "
             "the column",
             row.number, cell);
  return split;
}

std::optional<size_t> LabelTable::find_column(const std::string& name) const {
  const std::string key = column_key(name);
  Columns found = with_first_name(all_columns(), std::array{std::string_view(key)});
  if (found.size() > 1) std::erase_if(found, [&](size_t c) { return header_[c] != name; });
  if (found.size() == 1) return found[0];
  for (size_t c = 0; c < width_; ++c) {
    if (name == std::to_string(c + 1)) return c;
  }
  return {};
}

size_t LabelTable::column_called(const std::string& name) const {
  if (const std::optional<size_t> column = find_column(name)) return *column;
  usage().fail_for_lack_of(name);
}

LabelTable::Columns LabelTable::columns_called(const std::string& names) const {
  const std::string key = column_key(names);
  const bool is_one = !with_first_name(all_columns(), std::array{std::string_view(key)}).empty();
  if (is_one || names.find(',') == names.npos) return {column_called(names)};
  Columns columns;
  for (const std::string& name : list_in(names, ',')) columns.push_back(column_called(name));
  return columns;
}

LabelTable::Columns LabelTable::with_first_name(const Columns& columns,
                                                std::span<const std::string_view> names) const {
  for (const std::string_view name : names) {
    Columns found = columns;
    std::erase_if(found, [&](size_t c) { return header_.empty() || column_key(header_[c]) != name; });
    if (!found.empty()) return found;
  }
  return {};
}

bool LabelTable::has_title(size_t column, std::span<const std::string_view> names) const {
  return !header_.empty() && std::ranges::count(names, column_key(header_[column])) > 0;
}

/// As pandas and R write them.
bool LabelTable::numbers_rows(size_t column) const {
  return !header_.empty() && column == 0 && (header_[0].empty() || header_[0] == "Unnamed: 0");
}

LabelTable::Columns LabelTable::all_columns() const {
  Columns columns(width_);
  std::iota(columns.begin(), columns.end(), size_t{0});
  return columns;
}

std::string LabelTable::titles(const Columns& columns) const {
  constexpr size_t most = 12;
  std::string text;
  for (const size_t c : std::span(columns.data(), std::min(columns.size(), most))) {
    text += text.empty() ? "" : ", ";
    text += header_.empty() ? std::to_string(c + 1) : fmt::format("\"{:.40}\"", header_[c]);
  }
  return columns.size() > most ? text + ", ..." : text;
}

}  // namespace reelgrad::detail

#include "data/src/label_table.h"

#include <algorithm>
#include <numeric>

#include "io/src/text.h"

namespace reelgrad::detail {
namespace {

// As `column_key` spells them, and the likeliest first.
constexpr std::string_view file_titles[] = {"filepath", "filepaths", "imagepath", "path",  "filename",
                                            "file",     "fname",     "imagename", "image", "img",
                                            "picture",  "name",      "imageid",   "id"};
constexpr std::string_view label_titles[] = {"label",  "labels", "class",     "classname", "category",
                                             "target", "choice", "diagnosis", "species",   "breed"};
constexpr std::string_view split_titles[] = {"split", "set", "subset", "partition", "usage", "isvalid"};

/// Rows that decide which column is which.
constexpr size_t sampled_rows = 1000;

std::string column_key(const std::string& title) {
  std::string key = lower_case(composed(title));
  std::erase_if(key, [](char c) { return c == ' ' || c == '_' || c == '-' || c == '.'; });
  return key;
}

bool is_among(std::span<const std::string_view> keys, const std::string& key) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

const std::string& cell_of(const CsvRow& row, size_t column) {
  static const std::string none;
  return column < row.cells.size() ? row.cells[column] : none;
}

std::optional<bool> truth_of(const std::string& cell) {
  const std::string text = lower_case(cell);
  if (text == "1" || text == "1.0" || text == "true") return true;
  if (text == "0" || text == "0.0" || text == "false" || text.empty()) return false;
  return {};
}

}  // namespace

LabelTable::LabelTable(std::filesystem::path path, const PictureIndex& pictures, const DataOptions& options,
                       const LabelTable* first)
    : path_(std::move(path)), rows_(options.read_csv(path_)) {
  const LabelOptions& wanted = options.labels;
  take_header(pictures, wanted);
  if (first != nullptr && !header_.empty() && first->has_beside_labels(header_)) return;  // to be predicted
  file_column_ = wanted.file_column.empty() ? find_file_column(pictures) : column_called(wanted.file_column);
  if (!file_column_ || width_ == 1) return;
  if (!wanted.label_column.empty()) label_columns_ = {column_called(wanted.label_column)};
  if (wanted.split_column.empty()) {
    Columns others = all_columns();
    std::erase_if(others, [&](size_t c) { return c == file_column_ || label_columns_ == Columns{c}; });
    Columns found = with_first_name(others, split_titles);
    for (const size_t c : others) {  // under any title, if it holds nothing else
      const auto names_split = [&](const CsvRow& row) {
        return split_named(lower_case(cell_of(row, c))).has_value();
      };
      if (others.size() + label_columns_.size() > 1 && std::all_of(rows_.begin(), rows_.end(), names_split))
        found.push_back(c);
    }
    if (!found.empty()) split_column_ = found[0];
  } else if (wanted.split_column != "none") {
    split_column_ = column_called(wanted.split_column);
  }
  if (wanted.label_column.empty()) label_columns_ = find_label_columns(pictures);
}

/// The header is the fullest row above the first that names a picture. Titles may stand above it, and rows
/// of missing pictures below it.
void LabelTable::take_header(const PictureIndex& pictures, const LabelOptions& wanted) {
  const auto is_title = [&](const std::string& cell) {
    const std::string key = column_key(cell);
    const bool asked = key.find_first_not_of("0123456789") != std::string::npos &&
                       (key == column_key(wanted.file_column) || key == column_key(wanted.label_column));
    return asked || is_among(file_titles, key) || is_among(label_titles, key);
  };
  const auto end = rows_.begin() + static_cast<int64_t>(std::min(rows_.size(), sampled_rows));
  const auto count = [](const CsvRow& row, const auto& test) {
    return std::count_if(row.cells.begin(), row.cells.end(), test);
  };
  const auto body = std::find_if(rows_.begin(), end, [&](const CsvRow& row) {
    return count(row, is_title) == 0 &&
           count(row, [&](const std::string& cell) { return pictures.knows(cell); }) > 0;
  });
  std::unordered_set<std::string> values;
  for (auto row = body; row != end; ++row) {
    const auto is_it = [&](const CsvRow& above) { return above.cells == row->cells; };
    if (std::none_of(rows_.begin(), body, is_it)) values.insert(row->cells.begin(), row->cells.end());
  }
  const auto is_value = [&](const std::string& cell) {
    return !cell.empty() && (values.contains(cell) || has_picture_extension(cell));
  };
  auto header = rows_.end();
  int64_t best = 1;
  for (auto row = rows_.begin(); row != body; ++row) {
    if (count(*row, is_title) == 0 && count(*row, is_value) > 0) continue;
    const int64_t score =
        2 * count(*row, is_title) + count(*row, std::not_fn(std::mem_fn(&std::string::empty)));
    if (score > best) header = row;
    best = std::max(best, score);
  }
  if (header != rows_.end()) {
    header_ = header->cells;
    rows_.erase(rows_.begin(), header + 1);
    std::erase_if(rows_,
                  [&](const CsvRow& row) { return row.cells == header_; });  // of files that were joined
  }
  width_ = header_.empty() && !rows_.empty()
               ? rows_[std::min<size_t>(body - rows_.begin(), rows_.size() - 1)].cells.size()
               : header_.size();
}

bool LabelTable::has_beside_labels(const std::vector<std::string>& titles) const {
  std::unordered_set<std::string> others;
  for (const std::string& title : header_) others.insert(column_key(title));
  for (const size_t c : label_columns_) {
    if (c < header_.size()) others.erase(column_key(header_[c]));
  }
  return std::all_of(titles.begin(), titles.end(),
                     [&](const std::string& title) { return others.contains(column_key(title)); });
}

std::optional<size_t> LabelTable::find_file_column(const PictureIndex& pictures) const {
  const std::span sample(rows_.data(), std::min(rows_.size(), sampled_rows));
  std::vector<size_t> named(width_);  // different pictures, as labels such as "1" may name one too
  for (size_t c = 0; c < width_; ++c) {
    std::unordered_set<std::string> cells;
    for (const CsvRow& row : sample) {
      if (pictures.knows(cell_of(row, c))) cells.insert(cell_of(row, c));
    }
    named[c] = cells.size();
  }
  const size_t most = named.empty() ? 0 : *std::max_element(named.begin(), named.end());
  if (most == 0) return {};
  Columns columns = all_columns();
  std::erase_if(columns, [&](size_t c) { return 2 * named[c] <= most; });
  if (const Columns titled = with_first_name(columns, file_titles); !titled.empty()) columns = titled;
  Columns with_extension = columns;
  std::erase_if(with_extension, [&](size_t c) { return !has_picture_extension(cell_of(sample[0], c)); });
  if (!with_extension.empty()) columns = with_extension;
  if (columns.size() > 1 &&
      std::count_if(columns.begin(), columns.end(), [&](size_t c) { return named[c] == most; }) == 1)
    std::erase_if(columns, [&](size_t c) { return named[c] < most; });
  check_file(columns.size() == 1, path_, "the columns {} all name pictures; choose one with --file-column",
             titles(columns));
  return columns[0];
}

LabelTable::Columns LabelTable::find_label_columns(const PictureIndex& pictures) const {
  const auto in_all_rows = [&](const auto& test) { return std::all_of(rows_.begin(), rows_.end(), test); };
  Columns columns = all_columns();
  std::erase_if(columns, [&](size_t c) {
    const bool row_numbers = !header_.empty() && c == 0 && (header_[0].empty() || header_[0] == "Unnamed: 0");
    return c == file_column_ || c == split_column_ || row_numbers ||
           in_all_rows([&](const CsvRow& row) { return cell_of(row, c).empty(); });
  });
  Columns titled = columns;
  std::erase_if(titled,
                [&](size_t c) { return header_.empty() || !is_among(label_titles, column_key(header_[c])); });
  if (titled.size() == 1) return titled;
  std::erase_if(columns, [&](size_t c) {  // the pictures' names once more
    return !header_.empty() && is_among(file_titles, column_key(header_[c])) &&
           pictures.knows(cell_of(rows_[0], c));
  });
  const bool one_hot = !header_.empty() && in_all_rows([&](const CsvRow& row) {
    return std::all_of(columns.begin(), columns.end(),
                       [&](size_t c) { return truth_of(cell_of(row, c)).has_value(); });
  });
  check_file(columns.size() < 2 || one_hot, path_,
             "any of the columns {} may hold the labels; choose one with --label-column",
             titles(titled.empty() ? columns : titled));
  return columns;
}

void LabelTable::require_labels() const {
  check_file(!rows_.empty(), path_, "has no rows");
  check_file(file_column_.has_value(), path_,
             "no column names pictures that are there; row {} starts with \"{:.60}\"", rows_[0].number,
             rows_[0].cells[0]);
  check_file(has_labels(), path_, "has no column of labels beside the pictures' names");
}

std::string LabelTable::description() const {
  return fmt::format("{}: pictures in column {}, labels in {}{}", path_.filename().string(),
                     titles({file_column_.value_or(0)}), titles(label_columns_),
                     split_column_ ? ", splits in " + titles({*split_column_}) : "");
}

const std::string& LabelTable::file(const CsvRow& row) const {
  check_file(
      row.cells.size() <= width_, path_,
      "row {} has {} cells, but the table has {} columns; put a cell that holds the separator in quotes",
      row.number, row.cells.size(), width_);
  return cell_of(row, file_column_.value_or(0));
}

std::string LabelTable::label(const CsvRow& row) const {
  if (label_columns_.size() == 1) return cell_of(row, label_columns_[0]);
  Columns marked = label_columns_;
  std::erase_if(marked, [&](size_t c) { return truth_of(cell_of(row, c)) != true; });
  check_file(marked.size() < 2, path_, "row {} has the labels {}, but a picture can have only one",
             row.number, titles(marked));
  return marked.empty() ? "" : header_[marked[0]];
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

size_t LabelTable::column_called(const std::string& name) const {
  const std::string key = column_key(name);
  Columns found = with_first_name(all_columns(), std::array{std::string_view(key)});
  if (found.size() > 1) std::erase_if(found, [&](size_t c) { return header_[c] != name; });
  if (found.size() == 1) return found[0];
  for (size_t c = 0; c < width_; ++c) {
    if (name == std::to_string(c + 1)) return c;
  }
  fail_file(path_, "has no single column \"{}\"; name one of {}, or give its number", name,
            titles(all_columns()));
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

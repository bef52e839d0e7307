#pragma once

#include <span>

#include "data/src/picture_index.h"

namespace reelgrad::detail {

/// A CSV or TSV file that labels pictures, with its header and columns worked out.
class LabelTable {
 public:
  /// A table that is read beside other labels has only groups and splits, whatever its columns hold.
  enum Use { for_labels, beside_labels };

  /// `first` is the table of an earlier split, or null. A column of groups or splits that `options` names may
  /// be absent, as another table may have it.
  LabelTable(std::filesystem::path path, const PictureIndex& pictures, const DataOptions& options,
             const LabelTable* first, Use use = for_labels);

  const std::filesystem::path& path() const { return path_; }
  /// False for a list of pictures to predict, or a table about something else.
  bool has_labels() const { return !label_columns_.empty(); }
  /// Throws an error that says what is missing, unless it has them.
  void require_labels() const;
  /// Says which columns are used.
  std::string description(Task task) const;
  bool names_pictures() const { return file_column_.has_value(); }
  bool has_splits() const { return split_column_.has_value(); }
  bool has_groups() const { return file_column_ && group_column_; }
  UsedTable usage() const { return {path_, titles(all_columns()), has_splits()}; }
  /// For a table that has them.
  GroupSource group_source() const;
  /// Whether each column of labels stands for a class or a tag, and holds 0 or 1.
  bool has_marks() const { return has_marks_; }
  /// Whether a title says that its column holds labels.
  bool has_titled_labels() const;
  /// Of the columns of labels. Empty without a header.
  std::vector<std::string> label_titles() const;
  size_t label_count() const { return label_columns_.size(); }
  /// What the decimals of the labels follow. Throws unless all are numbers, and show it.
  char decimal_mark() const;

  /// Those below the header.
  void for_each_row(const std::function<void(const CsvRow&)>& visit) const;
  const std::string& file(const CsvRow& row) const;
  /// The cells of the labels, or with `has_marks` the titles of the marked columns.
  std::vector<std::string> labels(const CsvRow& row) const;
  /// Whether all cells of its labels are empty.
  bool is_blank(const CsvRow& row) const;
  /// Nothing if there is no such column.
  std::optional<Split> split(const CsvRow& row) const;
  /// A hash of its name. Nothing if there is no such column, or the cell is empty.
  std::optional<std::uint64_t> group(const CsvRow& row) const;

 private:
  using Columns = std::vector<size_t>;

  /// What all the cells of a column are.
  struct Content {
    bool empty = true, marks = true, splits = true;
  };

  /// Returns the first rows below the header.
  std::vector<CsvRow> take_header(const PictureIndex& pictures, const DataOptions& options);
  /// Whether each of `titles` is that of a column which holds no labels here.
  bool has_beside_labels(const std::vector<std::string>& titles) const;
  std::vector<Content> survey() const;
  std::optional<size_t> find_file_column(const PictureIndex& pictures, std::span<const CsvRow> sample,
                                         const DataOptions& options) const;
  /// The columns that remain after what the table says about them. `named` counts each one's pictures.
  Columns possible_file_columns(Columns columns, const std::vector<size_t>& named,
                                const PictureIndex& pictures, std::span<const CsvRow> sample) const;
  Columns earlier_file_columns(Columns columns, const std::vector<size_t>& named, const CsvRow& first) const;
  std::optional<size_t> find_split_column(const std::vector<Content>& content, const DataOptions& options,
                                          Use use) const;
  Columns find_label_columns(const std::vector<Content>& content, const PictureIndex& pictures,
                             std::span<const CsvRow> sample, const DataOptions& options) const;
  std::optional<size_t> find_group_column(const DataOptions& options) const;
  /// Those with the title of one whose groups the model has trained on.
  Columns columns_of_known_groups(const DataOptions& options) const;
  /// Throws if the table has one, but another is named.
  void check_known_groups_count(const DataOptions& options) const;

  /// By its name, or its number from 1.
  std::optional<size_t> find_column(const std::string& name) const;
  /// The same, and throws if there is none.
  size_t column_called(const std::string& name) const;
  /// One name, or several with commas between them.
  Columns columns_called(const std::string& names) const;
  /// Those of `columns` with the first of `names` that any has.
  Columns with_first_name(const Columns& columns, std::span<const std::string_view> names) const;
  bool has_title(size_t column, std::span<const std::string_view> names) const;
  bool numbers_rows(size_t column) const;
  Columns all_columns() const;
  std::string titles(const Columns& columns) const;

  std::filesystem::path path_;
  CsvTable rows_;
  std::vector<std::string> header_;  // empty if there is none
  int64_t header_row_ = 0;
  size_t width_ = 0;
  std::optional<CsvRow> first_row_;
  std::optional<size_t> file_column_, split_column_, group_column_;
  Columns label_columns_;
  bool has_marks_ = false;
};

}  // namespace reelgrad::detail

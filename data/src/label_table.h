#pragma once

#include "data/src/picture_index.h"

namespace reelgrad::detail {

/// A CSV or TSV file that labels pictures, with its header and columns worked out.
class LabelTable {
 public:
  /// `first` is the table of an earlier split, or null.
  LabelTable(std::filesystem::path path, const PictureIndex& pictures, const DataOptions& options,
             const LabelTable* first);

  /// False for a list of pictures to predict, or a table about something else.
  bool has_labels() const { return !label_columns_.empty(); }
  /// Throws an error that says what is missing, unless it has them.
  void require_labels() const;
  /// Says which columns are used.
  std::string description() const;

  /// Those below the header.
  const std::vector<CsvRow>& rows() const { return rows_; }
  const std::string& file(const CsvRow& row) const;
  /// Empty if the row has none.
  std::string label(const CsvRow& row) const;
  /// Nothing if there is no such column.
  std::optional<Split> split(const CsvRow& row) const;

 private:
  using Columns = std::vector<size_t>;

  void take_header(const PictureIndex& pictures, const LabelOptions& wanted);
  /// Whether each of `titles` is that of a column which holds no labels here.
  bool has_beside_labels(const std::vector<std::string>& titles) const;
  std::optional<size_t> find_file_column(const PictureIndex& pictures) const;
  Columns find_label_columns(const PictureIndex& pictures) const;

  /// By its name, or its number from 1.
  size_t column_called(const std::string& name) const;
  /// Those of `columns` with the first of `names` that any has.
  Columns with_first_name(const Columns& columns, std::span<const std::string_view> names) const;
  Columns all_columns() const;
  std::string titles(const Columns& columns) const;

  std::filesystem::path path_;
  std::vector<CsvRow> rows_;
  std::vector<std::string> header_;  // empty if there is none
  size_t width_ = 0;
  std::optional<size_t> file_column_;
  std::optional<size_t> split_column_;
  Columns label_columns_;  // several if they are one-hot
};

}  // namespace reelgrad::detail

#pragma once

#include "data/src/label_table.h"

namespace reelgrad::detail {

/// A table, and the split of its rows if its name or its folder gives one.
struct SplitTable {
  LabelTable table;
  std::optional<Split> split;

  std::optional<Split> split_of(const CsvRow& row) const {
    const std::optional<Split> own = table.split(row);
    return own ? own : split;
  }
};

/// Turns the rows of a data set's tables into classes, tags or values, by one task for all splits.
class LabelReader {
 public:
  LabelReader(const std::vector<SplitTable>& tables, const DataOptions& options);

  Task task() const { return task_; }
  /// The tags or values, if each has a column.
  std::vector<std::string> columns(const LabelTable& table) const;
  /// A picture with no name yet, or nothing if the row has no label.
  std::optional<LabelledPicture> read(const LabelTable& table, const CsvRow& row) const;

 private:
  std::vector<std::string> tags_in(const std::string& cell) const;

  bool as_written_;
  Task task_ = Task::classes;
  char separator_ = ' ';
  std::unordered_set<std::string> known_tags_;
  std::map<const LabelTable*, char> decimal_marks_;
};

}  // namespace reelgrad::detail

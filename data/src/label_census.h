#pragma once

// Which task a column of labels is for.

#include <reelgrad/data/dataset.h>

#include <filesystem>
#include <map>

namespace reelgrad::detail {

/// How often each number occurs.
using NumberCounts = std::map<double, int64_t>;

/// Whether whole numbers plainly stand for classes, rather than measure something. `title` may be empty.
bool are_class_numbers(const NumberCounts& counts, const std::string& title);

/// For rows of 0 and 1 with a column for each class. Throws an error that names --task if it is not plain.
Task task_of_marks(bool some_have_several, bool some_have_none, const std::filesystem::path& file);

/// The different cells of a column.
class LabelCensus {
 public:
  void add(const std::string& cell);

  /// Throws an error that names --task if it is not plain.
  Task task(const std::filesystem::path& table, const std::string& title) const;
  /// What divides the cells, if they are lists.
  char separator() const;

 private:
  /// Nothing if they are not mostly numbers, or stand for classes.
  std::optional<Task> task_of_numbers(const std::filesystem::path& table, const std::string& title) const;
  bool may_be_pairs_of_tags() const;
  Task task_of_text(const std::filesystem::path& table, const std::string& title) const;

  std::map<std::string, int64_t> counts_;
  std::string separators_;  // that occur
};

}  // namespace reelgrad::detail

#include "data/src/label_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "data/src/cells.h"
#include "data/src/label_census.h"

namespace reelgrad::detail {

LabelReader::LabelReader(const std::vector<SplitTable>& tables, const DataOptions& options)
    : as_written_(options.earlier_run.has_value()) {
  const LabelTable& first = tables[0].table;
  check_file(options.task != Task::masks, first.path(),
             "is a table of labels, but --task masks needs a folder images/ beside a folder masks/");
  LabelCensus census;
  bool some_have_several = false, some_have_none = false;
  for (const SplitTable& entry : tables) {
    if (options.task && options.task != Task::tags) break;
    entry.table.for_each_row([&](const CsvRow& row) {
      entry.table.file(row);  // refuses a row with too many cells
      const std::vector<std::string> labels = entry.table.labels(row);
      if (!entry.table.has_marks()) return census.add(labels[0]);
      some_have_several = some_have_several || labels.size() > 1;
      some_have_none = some_have_none || (labels.empty() && entry.split_of(row) != Split::test);
    });
  }
  const std::vector<std::string> titles = first.label_titles();
  check_file(options.task || first.has_marks() || first.label_count() == 1, first.path(),
             "several columns of labels need --task values, or 0 and 1 in them for --task tags");
  task_ = options.task        ? *options.task
          : first.has_marks() ? task_of_marks(some_have_several, some_have_none, first.path())
                              : census.task(first.path(), titles.empty() ? "" : titles[0]);
  separator_ = census.separator();
  for (const std::string& name : options.classes) known_tags_.insert(name_key(name));
  for (const SplitTable& entry : tables) {
    const LabelTable& table = entry.table;
    if (task_ == Task::values) decimal_marks_[&table] = table.decimal_mark();
    std::set<std::string> keys;
    for (const std::string& title : columns(table)) {
      check_file(!title.empty() && keys.insert(name_key(title)).second, table.path(),
                 "its columns of {} need titles that differ, but one is \"{:.40}\"", to_string(task_), title);
    }
  }
}

std::vector<std::string> LabelReader::columns(const LabelTable& table) const {
  if (task_ == Task::classes || (task_ == Task::tags && !table.has_marks())) return {};
  const std::vector<std::string> titles = table.label_titles();
  return titles.empty() && task_ == Task::values ? numbered_classes(static_cast<int64_t>(table.label_count()))
                                                 : titles;
}

std::optional<LabelledPicture> LabelReader::read(const LabelTable& table, const CsvRow& row) const {
  const std::vector<std::string> labels = table.labels(row);
  LabelledPicture picture;
  if (table.has_marks() && task_ != Task::values) {
    if (task_ == Task::classes && labels.size() > 1) {
      fail_file(table.path(),
                "row {} has the labels {:.200}, but a picture has only one class; see --task tags",
                row.number, fmt::format("{}", fmt::join(labels, ", ")));
    }
    picture.classes = labels;
    return task_ == Task::classes && labels.empty() ? std::nullopt : std::optional(picture);
  }
  if (task_ == Task::tags && labels[0].empty()) return picture;
  if (as_written_ ? labels[0].empty() : std::ranges::any_of(labels, is_missing)) return {};
  if (task_ == Task::values) {
    for (const std::string& cell : labels)
      picture.values.push_back(number_in(cell, decimal_marks_.at(&table)).value());
  } else {
    picture.classes = task_ == Task::tags ? tags_in(labels[0]) : labels;
  }
  for (std::string& name : picture.classes) name = as_written_ ? name : without_zero_decimals(name);
  return picture;
}

std::vector<std::string> LabelReader::tags_in(const std::string& cell) const {
  return known_tags_.contains(name_key(cell)) && !number_in(cell) ? std::vector{cell}
                                                                  : list_in(cell, separator_);
}

}  // namespace reelgrad::detail

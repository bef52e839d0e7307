#include "data/src/label_census.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "data/src/cells.h"
#include "data/src/data_sources.h"

namespace reelgrad::detail {
namespace {

/// In the order in which they divide a list, whose tags may hold the later ones.
constexpr std::string_view list_separators = "|;, ";

bool title_has(const std::string& title, std::initializer_list<std::string_view> words) {
  std::string spaced = title;
  std::replace(spaced.begin(), spaced.end(), '/', ' ');
  return std::ranges::any_of(words_in_name(spaced),
                             [&](const std::string& word) { return is_one_of(word, words); });
}

bool titles_classes(const std::string& title) {
  return title_has(title, {"class", "classid", "category", "categoryid", "species", "breed", "id"});
}

[[noreturn]] void ask_for_task(const std::filesystem::path& table, const std::string& example,
                               const char* meaning, const char* flags) {
  fail_file(table, "labels such as \"{:.60}\" may be {}; say which with {}", example, meaning, flags);
}

/// A number with what stands around it, as in "$5" or "12.5 mm".
struct Measurement {
  std::string unit;
  double value = 0;
  bool has_fraction = false;  // with either decimal mark
};

std::optional<Measurement> measurement_in(const std::string& cell) {
  const size_t first = cell.find_first_of("0123456789"), end = cell.find_last_of("0123456789") + 1;
  if (first == cell.npos) return {};
  const bool bare = number_in(cell).has_value();
  const std::string before = bare ? "" : cell.substr(0, first);
  const std::string digits = bare ? cell : cell.substr(first, end - first);
  const std::optional<double> value = number_in(digits);
  if (!value || lower_case(before).find_first_of("abcdefghijklmnopqrstuvwxyz[") != before.npos) return {};
  const double other = number_in(digits, ',').value_or(0);
  std::string unit = bare ? "" : before + cell.substr(end);
  std::erase(unit, '-');
  return Measurement{unit, *value, *value != std::floor(*value) || other != std::floor(other)};
}

/// What a column's cells have in common when they are read as lists.
struct ListEvidence {
  std::string example;           // a cell of several parts
  bool reordered = false;        // "rust scab" and "scab rust"
  bool part_alone = false;       // "rust scab" and "rust"
  bool all_parts_alone = false;  // and "scab" too
  bool part_shared = false;      // "rust scab" and "rust rot"
  bool part_moves = false;       // "rust scab" and "rot rust"
  bool all_numbers = true;
  size_t cells = 0, parts = 0;  // that differ

  ListEvidence(const std::map<std::string, int64_t>& counts, char separator) {
    std::set<std::vector<std::string>> lists, sorted_lists;
    for (const auto& entry : counts) {
      std::vector<std::string> list = list_in(entry.first, separator);
      if (list.size() > 1 && example.empty()) example = entry.first;
      for (std::string& part : list) part = name_key(part);
      lists.insert(std::move(list));
    }
    std::map<std::string, int64_t> uses;
    std::set<std::string> firsts, lasts;
    for (std::vector<std::string> list : lists) {
      for (const std::string& part : list) part_shared = ++uses[part] > 1 || part_shared;
      if (list.size() < 2) continue;
      const auto is_alone = [&](const std::string& part) { return lists.contains({part}); };
      part_alone = part_alone || std::ranges::any_of(list, is_alone);
      all_parts_alone = all_parts_alone || std::ranges::all_of(list, is_alone);
      for (const std::string& part : list) all_numbers = all_numbers && number_in(part);
      firsts.insert(list.front()), lasts.insert(list.back());
      std::ranges::sort(list);
      reordered = !sorted_lists.insert(std::move(list)).second || reordered;
    }
    part_moves = std::ranges::any_of(firsts, [&](const std::string& part) { return lasts.contains(part); });
    cells = lists.size(), parts = uses.size();
  }
};

}  // namespace

bool are_class_numbers(const NumberCounts& counts, const std::string& title) {
  constexpr int64_t few = 20;
  if (titles_classes(title) || counts.empty()) return true;
  if (title_has(title, {"age", "count", "weight", "mass", "price", "length", "width", "height", "area",
                        "angle", "value", "score", "size", "year", "distance", "temperature"})) {
    return false;
  }
  int64_t rows = 0;
  for (const auto& entry : counts) rows += entry.second;
  const int64_t kinds = std::ssize(counts);
  const double least = counts.begin()->first, largest = counts.rbegin()->first;
  if (kinds <= few) return kinds <= 2 || (least >= -1 && largest <= few) || rows >= 3 * kinds;
  const bool numbered = least >= -1 && least <= 1 && static_cast<double>(kinds) >= 0.9 * (largest - least);
  return numbered && rows >= 2 * kinds &&
         (title.empty() || title_has(title, {"label", "labels", "target", "y"}));
}

Task task_of_marks(bool some_have_several, bool some_have_none, const std::filesystem::path& file) {
  check_file(some_have_several || !some_have_none, file,
             "its rows mark one column or none, so these may be tags, or classes that some images lack; say "
             "which with --task tags or --task classes");
  return some_have_several ? Task::tags : Task::classes;
}

void LabelCensus::add(const std::string& cell) {
  if (is_missing(cell)) return;
  for (const char separator : list_separators) {
    if (cell.find(separator) != cell.npos && separators_.find(separator) == cell.npos)
      separators_ += separator;
  }
  if (std::ssize(counts_) <= max_classes || counts_.contains(cell)) ++counts_[cell];
}

char LabelCensus::separator() const {
  const size_t first = list_separators.find_first_of(separators_);
  return first == list_separators.npos ? ' ' : list_separators[first];
}

Task LabelCensus::task(const std::filesystem::path& table, const std::string& title) const {
  const std::optional<Task> of_numbers = task_of_numbers(table, title);
  return of_numbers ? *of_numbers : task_of_text(table, title);
}

std::optional<Task> LabelCensus::task_of_numbers(const std::filesystem::path& table,
                                                 const std::string& title) const {
  struct OfOneUnit {
    NumberCounts numbers;
    size_t cells = 0;
    std::string example;
    bool has_fractions = false;
  };
  std::map<std::string, OfOneUnit> by_unit;
  for (const auto& [cell, count] : counts_) {
    const std::optional<Measurement> measured = measurement_in(cell);
    if (!measured) continue;
    OfOneUnit& same = by_unit[measured->unit];
    same.numbers[measured->value] += count, ++same.cells;
    if (!same.has_fractions) same.example = cell, same.has_fractions = measured->has_fraction;
  }
  for (const auto& [unit, same] : by_unit) {
    if (2 * same.cells <= counts_.size()) continue;
    const bool only_numbers = unit.empty() && same.cells == counts_.size();
    if (!same.has_fractions && are_class_numbers(same.numbers, title))
      return only_numbers ? std::optional(Task::classes) : std::nullopt;
    if (same.has_fractions && may_be_pairs_of_tags()) {
      ask_for_task(table, same.example, "numbers with a decimal comma, or lists of tags",
                   "--task values or --task tags");
    }
    if (same.has_fractions && only_numbers && !titles_classes(title)) return Task::values;
    ask_for_task(table, same.example, "measurements or classes", "--task values or --task classes");
  }
  return {};
}

/// Whether "1,2" may be the tags 1 and 2: then no number is paired with itself, and some stand on both sides.
bool LabelCensus::may_be_pairs_of_tags() const {
  std::set<std::string> firsts, seconds;
  for (const auto& entry : counts_) {
    const std::vector<std::string> parts = list_in(entry.first, ',');
    for (const std::string& part : parts) {
      if (part.find_first_not_of("0123456789") != part.npos || (part.size() > 1 && part[0] == '0'))
        return false;
    }
    if (parts.empty() || (parts.size() == 2 && parts[0] == parts[1])) return false;
    firsts.insert(parts[0]);
    seconds.insert(parts.begin() + 1, parts.end());
  }
  return std::ranges::any_of(seconds, [&](const std::string& part) { return firsts.contains(part); });
}

Task LabelCensus::task_of_text(const std::filesystem::path& table, const std::string& title) const {
  const char mark = separator();
  const ListEvidence lists(counts_, mark);
  if (lists.example.empty()) return Task::classes;
  // Names of classes have spaces and commas too: "dog" and "hot dog", or "tench, Tinca tinca".
  const bool of_names = (mark == ' ' || mark == ',') && !is_bracketed_list(lists.example);
  if (lists.reordered || title_has(title, {"tags"}) || (!of_names && lists.part_alone) ||
      (mark == ',' && lists.all_parts_alone)) {
    return Task::tags;
  }
  const bool combined =
      (lists.part_moves && lists.cells >= lists.parts) || (lists.part_alone && lists.cells > lists.parts);
  if (!of_names || lists.all_parts_alone || lists.all_numbers || combined ||
      (mark == ',' && lists.part_shared))
    ask_for_task(table, lists.example, "lists of tags, or names of classes", "--task tags or --task classes");
  return Task::classes;
}

}  // namespace reelgrad::detail

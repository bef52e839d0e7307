#include "prediction_format.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "json_output.h"

namespace reelgrad::cli {

std::vector<size_t> PredictionFormat::shown(const Prediction& result) const {
  std::vector<size_t> order(result.numbers.size());
  std::iota(order.begin(), order.end(), size_t{0});
  if (task_ == Task::values || task_ == Task::masks) return order;
  std::ranges::stable_sort(order, std::greater(), [&](size_t c) { return result.numbers[c]; });
  order.resize(std::min(order.size(), std::max(top_, found_tags(result).size())));
  return order;
}

std::vector<std::string> PredictionFormat::found_tags(const Prediction& result) const {
  std::vector<std::string> tags;
  for (size_t c = 0; c < result.numbers.size() && task_ == Task::tags; ++c) {
    if (result.numbers[c] > 0.5) tags.push_back(names_[c]);
  }
  return tags;
}

std::string PredictionFormat::text(const Prediction& result) const {
  if (!result.error.empty()) return "";
  std::string lines = result.file + (task_ == Task::masks ? " -> " + result.mask : "") + '\n';
  for (const size_t c : shown(result)) {
    lines += task_ == Task::values ? fmt::format("  {:>11.7g}  {}\n", result.numbers[c], names_[c])
                                   : fmt::format("  {:6.2f}%  {}\n", 100 * result.numbers[c], names_[c]);
  }
  return printable(lines);
}

std::string PredictionFormat::json(const Prediction& result) const {
  constexpr std::array<std::array<const char*, 2>, 4> keys = {
      {{"class", "probability"}, {"tag", "probability"}, {"name", "value"}, {"class", "share"}}};
  const std::array<const char*, 2>& key = keys.at(static_cast<size_t>(task_));
  Json object = {{"file", result.file}};
  if (!result.error.empty()) {
    object["error"] = result.error;
  } else if (task_ == Task::tags) {
    object["tags"] = found_tags(result);
  } else if (task_ == Task::masks) {
    object["mask"] = result.mask;
  }
  for (const size_t c : shown(result))
    object["predictions"].push_back({{key[0], names_[c]}, {"index", c}, {key[1], result.numbers[c]}});
  const std::string list = json_text(Json::array({object}));
  return list.substr(1, list.size() - 3);
}

std::string PredictionFormat::csv_header() const {
  std::vector<std::string> cells = {"file"};
  if (task_ == Task::tags || task_ == Task::masks) cells.emplace_back(task_ == Task::tags ? "tags" : "mask");
  if (task_ != Task::classes) cells.insert(cells.end(), names_.begin(), names_.end());
  for (size_t rank = 1; rank <= top_ && task_ == Task::classes; ++rank) {
    const std::string suffix = rank > 1 ? fmt::format("_{}", rank) : "";
    cells.insert(cells.end(), {"class" + suffix, "probability" + suffix});
  }
  cells.emplace_back("error");
  return csv_line(cells);
}

std::string PredictionFormat::csv(const Prediction& result) const {
  std::vector<std::string> cells = {result.file};
  if (task_ == Task::classes) {
    for (const size_t c : shown(result))
      cells.insert(cells.end(), {names_[c], fmt::format("{:.6f}", result.numbers[c])});
    cells.resize(1 + 2 * top_);
  } else {
    if (task_ == Task::tags) cells.push_back(fmt::format("{}", fmt::join(found_tags(result), "|")));
    if (task_ == Task::masks) cells.push_back(result.error.empty() ? result.mask : "");
    const size_t width = cells.size() + names_.size();
    for (const double number : result.numbers)
      cells.push_back(task_ == Task::values ? fmt::format("{:.10g}", number) : fmt::format("{:.6f}", number));
    cells.resize(width);
  }
  cells.push_back(result.error);
  return csv_line(cells);
}

}  // namespace reelgrad::cli

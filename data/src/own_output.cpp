// What training and `predict` write, which may lie among the data and is none.

#include <algorithm>

#include "data/src/data_sources.h"

namespace reelgrad::detail {
namespace {

bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool holds_a_run(const std::filesystem::path& folder) {
  return std::ranges::any_of(std::array{"checkpoint.safetensors", "model.safetensors", "best.safetensors"},
                             [&](const char* file) { return is_there(folder / file); });
}

}  // namespace

bool is_own_output(const std::filesystem::directory_entry& entry) {
  std::error_code ignored;
  if (entry.is_directory(ignored)) return is_there(entry.path() / predictions_marker);
  return entry.path().filename() == "metrics.csv" && holds_a_run(entry.path().parent_path());
}

bool is_table_of_predictions(const std::filesystem::path& file) {
  const InputFile input(file);
  const std::string start = input.read(0, std::min<int64_t>(input.size(), 1 << 20));
  const std::string_view header = std::string_view(start).substr(0, start.find_first_of("\r\n"));
  return header.starts_with("file,") && header.ends_with(",error");
}

}  // namespace reelgrad::detail

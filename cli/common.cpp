#include <fmt/format.h>
#include <reelgrad/data/image.h>
#include <reelgrad/nn/models.h>

#include <algorithm>
#include <iostream>

#include "commands.h"

namespace reelgrad::cli {

bool TrainArguments::is_onnx() const {
  const std::vector<std::string>& names = nn::model_names();
  return std::find(names.begin(), names.end(), model) == names.end();
}

std::filesystem::path model_file(const ModelArguments& model) {
  const std::filesystem::path path = model.path;
  const bool folder = std::filesystem::is_directory(path);
  if (!model.best) return folder ? path / "model.safetensors" : path;
  if (!folder && path.filename() != "model.safetensors" && path.filename() != "best.safetensors") {
    throw ArgumentError(fmt::format("--best needs the folder of a run, and {} is none", model.path));
  }
  std::filesystem::path best = (folder ? path : path.parent_path()) / "best.safetensors";
  if (!std::filesystem::exists(best)) {
    throw FileError(best.string() +
                    ": is not there, as the run has completed no epoch, or was trained by version 0.1");
  }
  return best;
}

DataOptions data_options(const DataArguments& arguments, std::int64_t& skipped) {
  DataOptions options = picture_options();
  options.cache_bytes = arguments.cache_mb << 20;
  options.labels = arguments.labels;
  options.on_damaged = [&skipped, skip = arguments.skip_damaged](const FileError& error) {
    if (!skip) throw FileError(fmt::format("{}. --skip-damaged leaves such files out", error.what()));
    if (++skipped <= 20) warn(fmt::format("skipping {}", error.what()));
  };
  return options;
}

void report_skipped(std::int64_t skipped) {
  if (skipped > 0) warn(fmt::format("skipped {} damaged {}", skipped, skipped == 1 ? "file" : "files"));
}

std::string printable(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' ' && c != '\n'; }, '?');
  return text;
}

void warn(const std::string& message) { std::cerr << "reelgrad: " << printable(message) << '\n'; }

}  // namespace reelgrad::cli

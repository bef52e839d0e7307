#include <fmt/core.h>
#include <reelgrad/data/image.h>

#include <algorithm>
#include <iostream>

#include "commands.h"

namespace reelgrad::cli {

std::filesystem::path model_file(const std::filesystem::path& path) {
  return std::filesystem::is_directory(path) ? path / "model.safetensors" : path;
}

DataOptions data_options(const DataArguments& arguments, std::int64_t& skipped) {
  return {.read_image = read_image,
          .cache_bytes = arguments.cache_mb << 20,
          .on_damaged = [&skipped, skip = arguments.skip_damaged](const FileError& error) {
            if (!skip) throw FileError(fmt::format("{}. --skip-damaged leaves such files out", error.what()));
            if (++skipped <= 20) warn(fmt::format("skipping {}", error.what()));
          }};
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

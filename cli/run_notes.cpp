#include "run_notes.h"

#include <reelgrad/data/image.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace reelgrad::cli {

std::string fingerprints_text(const Dataset& dataset) {
  const std::vector<std::uint64_t> values = dataset.fingerprints();
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(std::uint64_t)};
}

std::vector<std::uint64_t> noted_fingerprints(const Metadata& notes, const char* note) {
  if (!notes.contains(note)) return {};
  const std::string& text = notes.at(note);
  std::vector<std::uint64_t> values(text.size() / sizeof(std::uint64_t));
  std::copy_n(text.data(), values.size() * sizeof(std::uint64_t), reinterpret_cast<char*>(values.data()));
  return values;
}

Tensor read_image_as_first_release(const std::filesystem::path& path) {
  Tensor image = read_image(path);
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string bytes = content.str();
  const bool whole_png =
      bytes.starts_with("\x89PNG") && bytes.rfind("IEND\xae\x42\x60\x82") != std::string::npos;
  if (!whole_png && !bytes.starts_with("\xff\xd8")) {
    throw FileError(path.string() + ": version 0.1, which began this run, could not read it");
  }
  return image;
}

}  // namespace reelgrad::cli

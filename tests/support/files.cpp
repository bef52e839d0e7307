#include "tests/support/files.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "io/src/file.h"

namespace reelgrad::testing {

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "reelgrad-test-XXXXXX";
  detail::check_file(::mkdtemp(name.data()) != nullptr, name, "cannot create the folder");
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::write(const std::filesystem::path& name, std::string_view bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string read_file(const std::filesystem::path& path) {
  const detail::InputFile file(path);
  return file.read(0, file.size());
}

}  // namespace reelgrad::testing

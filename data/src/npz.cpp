// An .npz file is a zip archive of .npy files.

#include <minizip/unzip.h>

#include <algorithm>

#include "data/src/array_file.h"

namespace reelgrad::detail {
namespace {

constexpr size_t max_npz_arrays = 1000;

class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path)
      : path_(path), zip_(unzOpen64(InputFile(path).path().c_str()), unzClose) {
    require(zip_ != nullptr);
  }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (int status = unzGoToFirstFile(zip_.get()); status != UNZ_END_OF_LIST_OF_FILE;
         status = unzGoToNextFile(zip_.get())) {
      char name[1024] = {};
      require(status == UNZ_OK && unzGetCurrentFileInfo64(zip_.get(), nullptr, name, sizeof name - 1, nullptr,
                                                          0, nullptr, 0) == UNZ_OK);
      check_file(all.size() < max_npz_arrays, path_, "has more than {} arrays", max_npz_arrays);
      all.emplace_back(name);
    }
    return all;
  }

  /// Memory grows with what the file really holds.
  std::string read(const std::string& name) const {
    unz_file_info64 info = {};
    require(unzLocateFile(zip_.get(), name.c_str(), 1) == UNZ_OK &&
            unzGetCurrentFileInfo64(zip_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0) == UNZ_OK);
    check_file(info.uncompressed_size <= static_cast<std::uint64_t>(max_unpacked_bytes), path_,
               "{} has {} bytes, and the limit is {}; unzip it to read it from disk", name,
               info.uncompressed_size, max_unpacked_bytes);
    require(unzOpenCurrentFile(zip_.get()) == UNZ_OK);
    std::string bytes;
    while (bytes.size() < info.uncompressed_size) {
      const size_t done = bytes.size();
      bytes.resize(std::min<size_t>(info.uncompressed_size, done + (1 << 20)));
      const auto wanted = static_cast<int>(bytes.size() - done);
      require(unzReadCurrentFile(zip_.get(), bytes.data() + done, wanted) == wanted);
    }
    require(unzCloseCurrentFile(zip_.get()) == UNZ_OK);  // compares the checksum
    return bytes;
  }

 private:
  void require(bool ok) const { check_file(ok, path_, "is not an .npz archive, or is damaged or truncated"); }

  std::filesystem::path path_;
  std::unique_ptr<void, int (*)(unzFile)> zip_;
};

}  // namespace

std::vector<std::string> npz_names(const std::filesystem::path& archive) {
  std::vector<std::string> names = ZipReader(archive).names();
  std::erase_if(
      names, [](const std::string& name) { return !name.ends_with(".npy") || name.find('/') != name.npos; });
  check_file(!names.empty(), archive, "holds no arrays");
  return names;
}

ArrayFile open_npz(const std::filesystem::path& archive, const std::string& name) {
  return parse_npy(archive / name, ZipReader(archive).read(name));
}

}  // namespace reelgrad::detail

// An .npz file is a zip archive of .npy files.

#include <zip.h>

#include "data/src/array_file.h"

namespace reelgrad::detail {
namespace {

constexpr int64_t max_npz_arrays = 1000;

class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path)
      : path_(path), zip_(zip_open(InputFile(path).path().c_str(), ZIP_RDONLY, nullptr), zip_discard) {
    require(zip_ != nullptr);
  }

  std::vector<std::string> names() const {
    const int64_t count = zip_get_num_entries(zip_.get(), 0);
    check_file(count <= max_npz_arrays, path_, "has more than {} arrays", max_npz_arrays);
    std::vector<std::string> all;
    for (int64_t i = 0; i < count; ++i) {
      const char* name = zip_get_name(zip_.get(), i, 0);
      require(name != nullptr);
      all.emplace_back(name);
    }
    return all;
  }

  std::string read(const std::string& name) const {
    zip_stat_t info = {};
    require(zip_stat(zip_.get(), name.c_str(), 0, &info) == 0);
    check_file(info.size <= static_cast<std::uint64_t>(max_unpacked_bytes), path_,
               "{} has {} bytes, and the limit is {}; unzip it to read it from disk", name, info.size,
               max_unpacked_bytes);
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(zip_.get(), info.index, 0),
                                                                 zip_fclose);
    require(file != nullptr);
    // Pages are touched only as the file fills them.
    std::string bytes;
    try {
      bytes.reserve(info.size);
    } catch (const std::bad_alloc&) {
      fail<OutOfMemoryError>("{}: no memory for the {} bytes of {}; unzip it to read it from disk",
                             path_.string(), info.size, name);
    }
    std::vector<char> piece(1 << 16);
    while (const int64_t count = zip_fread(file.get(), piece.data(), piece.size())) {
      require(count > 0 && bytes.size() + count <= info.size);  // the last read compares the checksum
      bytes.append(piece.data(), count);
    }
    require(bytes.size() == info.size);
    return bytes;
  }

 private:
  void require(bool ok) const { check_file(ok, path_, "is not an .npz archive, or is damaged or truncated"); }

  std::filesystem::path path_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_;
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

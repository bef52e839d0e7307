#pragma once

// Reading and writing files, with errors that name the path and the cause.

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "core/src/check.h"

namespace reelgrad::detail {

/// Throws a `FileError` that reads "PATH: MESSAGE".
template <class... Args>
[[noreturn, gnu::cold]] void fail_file(const std::filesystem::path& path, fmt::string_view format,
                                       const Args&... args) {
  throw FileError(path.string() + ": " + fmt::vformat(format, fmt::make_format_args(args...)));
}

template <class... Args>
void check_file(bool ok, const std::filesystem::path& path, fmt::string_view format, const Args&... args) {
  if (!ok) fail_file(path, format, args...);
}

/// What errors call a file that is in memory.
inline constexpr const char* name_of_memory = "the bytes in memory";

/// Owns a file descriptor, which is negative if opening failed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

/// A regular file that any number of threads may read at once.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  /// Bytes in memory, which must outlive it. `name` is for error messages.
  InputFile(std::filesystem::path name, std::string_view content)
      : path_(std::move(name)), descriptor_(-1), size_(std::ssize(content)), content_(content) {}

  const std::filesystem::path& path() const { return path_; }
  std::int64_t size() const { return size_; }
  /// Throws unless the file has all the bytes.
  void read(std::int64_t offset, std::int64_t count, void* out) const;
  std::string read(std::int64_t offset, std::int64_t count) const;

 private:
  void check_range(std::int64_t offset, std::int64_t count) const;

  std::filesystem::path path_;
  Descriptor descriptor_;
  std::int64_t size_ = 0;
  std::string_view content_;
};

/// Replaces the file with the pieces, one after another, and creates missing folders. After a crash or an
/// error at any moment, the path holds either all the old content or all the new.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);
inline void write_file(const std::filesystem::path& path, std::string_view content) {
  write_file(path, std::span(&content, 1));
}

/// Removes what killed processes left of their attempts to write `path`.
void remove_unfinished_writes(const std::filesystem::path& path);

}  // namespace reelgrad::detail

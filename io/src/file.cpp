#include "io/src/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <system_error>

namespace reelgrad::detail {
namespace {

/// Some systems refuse to move 2 GiB in one call.
constexpr int64_t max_transfer = 1 << 30;

void check_system_call(bool ok, const std::filesystem::path& path, std::string_view action) {
  if (!ok) fail_file(path, "cannot {}: {}", action, std::generic_category().message(errno));
}

std::string unfinished_prefix(const std::filesystem::path& path) {
  return "." + path.filename().string().substr(0, 128) + ".partial-";
}

void write_all(const Descriptor& file, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const ssize_t written =
        ::write(file.number(), bytes.data(), std::min<size_t>(bytes.size(), max_transfer));
    check_system_call(written >= 0 || errno == EINTR, path, "write");
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status = {};
  check_system_call(descriptor_.number() >= 0 && ::fstat(descriptor_.number(), &status) == 0, path_, "open");
  check_file(S_ISREG(status.st_mode), path_, "is {}, where a regular file is needed",
             S_ISDIR(status.st_mode) ? "a folder" : "a device or a pipe");
  size_ = status.st_size;
}

void InputFile::check_range(int64_t offset, int64_t count) const {
  check_file(count <= size_ - offset, path_, "is truncated: it has {} bytes, but needs at least {}", size_,
             offset + count);
}

void InputFile::read(int64_t offset, int64_t count, void* out) const {
  check_range(offset, count);
  if (descriptor_.number() < 0) return void(content_.copy(static_cast<char*>(out), count, offset));
  for (int64_t done = 0; done < count;) {
    const ssize_t got = ::pread(descriptor_.number(), static_cast<char*>(out) + done,
                                std::min(count - done, max_transfer), offset + done);
    check_system_call(got >= 0 || errno == EINTR, path_, "read");
    check_file(got != 0, path_, "was truncated while it was being read");
    done += std::max<ssize_t>(got, 0);
  }
}

std::string InputFile::read(int64_t offset, int64_t count) const {
  check_range(offset, count);
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  check<FileError>(!path.empty(), "cannot write a file whose path is empty");
  std::error_code error;
  // A link keeps pointing to its file, which gets the new content.
  const auto target = std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (!error) std::filesystem::create_directories(target.parent_path(), error);
  check_file(!error, path, "cannot write: {}", error.message());
  struct stat previous = {};
  const bool replaces = ::stat(target.c_str(), &previous) == 0;
  check_file(!replaces || S_ISREG(previous.st_mode), path, "cannot write: it is not a regular file");

  static std::atomic<std::uint64_t> serial = std::chrono::system_clock::now().time_since_epoch().count();
  const auto partial =
      target.parent_path() / fmt::format("{}{}-{:x}", unfinished_prefix(target), ::getpid(), serial++);
  const Descriptor file(::open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  check_system_call(file.number() >= 0, path, "write");
  try {
    if (replaces) ::fchmod(file.number(), previous.st_mode & 0777);
    for (const std::string_view piece : pieces) write_all(file, piece, path);
    check_system_call(::fsync(file.number()) == 0, path, "write");
    check_system_call(::rename(partial.c_str(), target.c_str()) == 0, path, "write");
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
  // Makes the new name durable, on the file systems that can.
  const Descriptor folder(::open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.number() >= 0) ::fsync(folder.number());
}

void remove_unfinished_writes(const std::filesystem::path& path) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(path.parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with(unfinished_prefix(path))) {
      std::filesystem::remove(entry.path(), ignored);
    }
  }
}

}  // namespace reelgrad::detail

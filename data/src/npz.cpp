// An .npz file is a zip archive of .npy files. Its directory is read here: minizip 1.1 misreads the sizes of
// large entries, and libzip brings a cryptography library as large as all of ours.

#include <zlib.h>

#include <map>

#include "data/src/array_file.h"

namespace reelgrad::detail {
namespace {

constexpr int64_t max_npz_arrays = 1000;

class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path) : file_(path) {
    constexpr int64_t end_bytes = 22, locator_bytes = 20, longest_comment = 65535;
    const int64_t tail_bytes = std::min(file_.size(), locator_bytes + end_bytes + longest_comment);
    const std::string tail = file_.read(file_.size() - tail_bytes, tail_bytes);
    const size_t end = tail.rfind("PK\5\6");
    require(end != std::string::npos);
    int64_t count = number(tail, end + 10, 2), at = number(tail, end + 16, 4);
    if (end >= locator_bytes && tail.substr(end - locator_bytes).starts_with("PK\6\7")) {
      const std::string wide_end = bytes(number(tail, end - locator_bytes + 8, 8), 56);
      count = number(wide_end, 32, 8), at = number(wide_end, 48, 8);
    }
    check_file(count <= max_npz_arrays, path, "has more than {} arrays", max_npz_arrays);
    for (; count > 0; --count) at = read_entry(at);
  }

  std::vector<std::string> names() const { return names_; }

  std::string read(const std::string& name) const {
    require(entries_.contains(name));
    const Entry& entry = entries_.at(name);
    check_file(entry.size <= max_unpacked_bytes, file_.path(),
               "{} has {} bytes, and the limit is {}; unzip it to read it from disk", name, entry.size,
               max_unpacked_bytes);
    std::string content;
    try {
      content.reserve(entry.size);  // pages are touched only as the file fills them
    } catch (const std::bad_alloc&) {
      fail<OutOfMemoryError>("{}: no memory for the {} bytes of {}; unzip it to read it from disk",
                             file_.path().string(), entry.size, name);
    }
    const std::string header = bytes(entry.offset, 30);
    const int64_t start = entry.offset + 30 + number(header, 26, 2) + number(header, 28, 2);
    require(entry.packed_size <= file_.size() - start && (entry.method == 0 || entry.method == Z_DEFLATED));
    z_stream stream = {};
    check<OutOfMemoryError>(inflateInit2(&stream, -MAX_WBITS) == Z_OK, "cannot start zlib");
    const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
    for (int64_t done = 0; done < entry.packed_size; done += piece_bytes) {
      std::string piece = bytes(start + done, std::min(piece_bytes, entry.packed_size - done));
      if (entry.method == 0) append(content, piece, entry);
      if (entry.method != 0) unpack(stream, piece, content, entry);
    }
    require(std::ssize(content) == entry.size &&
            crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size()) ==
                static_cast<uLong>(entry.checksum));
    return content;
  }

 private:
  static constexpr int64_t piece_bytes = 1 << 16;

  struct Entry {
    int64_t method, checksum, size, packed_size, offset;
  };

  void require(bool ok) const {
    check_file(ok, file_.path(), "is not an .npz archive, or is damaged or truncated");
  }

  std::string bytes(int64_t offset, int64_t count) const {
    require(count <= file_.size() - offset);
    return file_.read(offset, count);
  }

  int64_t number(std::string_view from, size_t at, int width) const {
    require(at + width <= from.size());
    const auto value = static_cast<int64_t>(decode_unsigned(from.data() + at, width, false));
    require(value >= 0);
    return value;
  }

  /// Returns where the next one starts.
  int64_t read_entry(int64_t at) {
    constexpr int64_t fixed_bytes = 46, widened = 0xffffffff;
    const std::string fixed = bytes(at, fixed_bytes);
    require(fixed.starts_with("PK\1\2"));
    Entry entry = {number(fixed, 10, 2), number(fixed, 16, 4), number(fixed, 24, 4), number(fixed, 20, 4),
                   number(fixed, 42, 4)};
    const std::string name = bytes(at + fixed_bytes, number(fixed, 28, 2));
    const std::string extra = bytes(at + fixed_bytes + std::ssize(name), number(fixed, 30, 2));
    for (size_t field = 0; field + 4 <= extra.size(); field += 4 + number(extra, field + 2, 2)) {
      size_t next = field + 4;
      for (int64_t* value : {&entry.size, &entry.packed_size, &entry.offset}) {
        if (number(extra, field, 2) == 1 && *value == widened)
          *value = number(extra, std::exchange(next, next + 8), 8);
      }
    }
    if (entries_.emplace(name, entry).second) names_.push_back(name);
    return at + fixed_bytes + std::ssize(name) + std::ssize(extra) + number(fixed, 32, 2);
  }

  void append(std::string& content, std::string_view more, const Entry& entry) const {
    require(std::ssize(content) + std::ssize(more) <= entry.size);
    content += more;
  }

  void unpack(z_stream& stream, std::string& piece, std::string& content, const Entry& entry) const {
    stream.next_in = reinterpret_cast<Bytef*>(piece.data()), stream.avail_in = piece.size();
    std::string out(piece_bytes, '\0');
    do {
      stream.next_out = reinterpret_cast<Bytef*>(out.data()), stream.avail_out = out.size();
      const int status = inflate(&stream, Z_NO_FLUSH);
      require(status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR);
      append(content, std::string_view(out).substr(0, out.size() - stream.avail_out), entry);
    } while (stream.avail_out == 0);
  }

  InputFile file_;
  std::vector<std::string> names_;
  std::map<std::string, Entry> entries_;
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

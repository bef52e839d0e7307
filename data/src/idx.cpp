// An IDX file: two zero bytes, a type, the number of dimensions, their sizes, and the values, all big-endian.

#include <reelgrad/data/data_files.h>
#include <zlib.h>

#include <algorithm>

#include "data/src/array_file.h"

namespace reelgrad {
namespace detail {
namespace {

/// Reads a file from its start, and unpacks it if it is gzipped.
class GzipReader {
 public:
  explicit GzipReader(const std::filesystem::path& path) : path_(path), file_(gzopen(path.c_str(), "rbe")) {
    check_file(file_ != nullptr, path, "cannot open");
  }

  bool is_compressed() const { return gzdirect(file_.get()) == 0; }

  /// Up to `limit` bytes. Memory grows with what the file really holds.
  std::string read(int64_t limit) {
    std::string bytes;
    for (int got = 1; got > 0 && std::ssize(bytes) < limit;) {
      const int64_t done = std::ssize(bytes);
      bytes.resize(std::min(limit, done + (1 << 20)));
      got = gzread(file_.get(), bytes.data() + done, bytes.size() - done);
      int status = Z_OK;
      gzerror(file_.get(), &status);
      check_file(status == Z_OK, path_, "the gzip data is {}",
                 status == Z_BUF_ERROR ? "truncated" : "damaged");
      bytes.resize(done + got);
    }
    return bytes;
  }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, Close> file_;
};

Encoding idx_encoding(std::uint8_t type, const std::filesystem::path& path) {
  switch (type) {
    case 0x08: return {Encoding::unsigned_integer, 1, true};
    case 0x09: return {Encoding::signed_integer, 1, true};
    case 0x0b: return {Encoding::signed_integer, 2, true};
    case 0x0c: return {Encoding::signed_integer, 4, true};
    case 0x0d: return {Encoding::ieee_float, 4, true};
    case 0x0e: return {Encoding::ieee_float, 8, true};
    default: fail_file(path, "is not an IDX file: {:#04x} is not one of its types", type);
  }
}

}  // namespace

ArrayFile open_idx(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  GzipReader reader(path);
  const auto header_bytes = [&](int64_t count) {
    std::string bytes = reader.read(count);
    check_file(std::ssize(bytes) == count, path, "is truncated: it ends inside the IDX header");
    return bytes;
  };
  const std::string magic = header_bytes(4);
  check_file(magic[0] == 0 && magic[1] == 0, path, "is not an IDX file: it starts with {:#010x}",
             decode_unsigned(magic.data(), 4, true));
  const Encoding encoding = idx_encoding(magic[2], path);
  const int64_t dims = static_cast<std::uint8_t>(magic[3]);
  check_file(dims <= max_dims, path, "has {} dimensions, and the limit is {}", dims, max_dims);
  Shape shape;
  for (int64_t d = 0; d < dims; ++d) shape.push_back(decode_unsigned(header_bytes(4).data(), 4, true));
  if (!reader.is_compressed()) return array_on_disk(file, 4 + 4 * dims, shape, encoding);

  const int64_t size = stored_size(shape, encoding).value_or(INT64_MAX);
  check_file(size <= max_unpacked_bytes, path,
             "shape {} is over the limit of {} bytes for a gzipped file; unpack it to read it from disk",
             shape, max_unpacked_bytes);
  std::string values = reader.read(size);
  check_file(reader.read(1).empty(), path, "is too long: more follows the values of shape {}", shape);
  return array_in_memory(path, std::move(values), shape, encoding);
}

}  // namespace detail

Tensor read_idx(const std::filesystem::path& path) {
  const detail::ArrayFile array = detail::open_idx(path);
  return array.read(0, array.shape);
}

}  // namespace reelgrad

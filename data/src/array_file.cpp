#include "data/src/array_file.h"
#include "core/src/tensor_impl.h"

#include <reelgrad/core/factory.h>

#include <algorithm>

namespace reelgrad::detail {
namespace {

void check_array_size(const std::filesystem::path& path, const Shape& shape, const Encoding& encoding,
                      int64_t available) {
  const std::optional<int64_t> needed = stored_size(shape, encoding);
  check_file(needed.has_value(), path, "is damaged: its header gives the impossible shape {}", shape);
  check_file(needed == available, path, "is {}: shape {} needs {} bytes after the header, but there are {}",
             needed > available ? "truncated" : "too long", shape, *needed, available);
}

}  // namespace

Tensor ArrayFile::read(int64_t first, const Shape& part) const {
  Tensor values = empty(part, {.dtype = encoding.dtype()});
  const int64_t count = values.numel() * encoding.bytes;
  if (encoding.is_native()) {
    read_bytes(first * encoding.bytes, count, writable_bytes(values));
  } else {
    std::string stored(count, '\0');
    read_bytes(first * encoding.bytes, count, stored.data());
    check_file(decode_values(encoding, stored.data(), values.numel(), writable_bytes(values)), path,
               "holds a uint64 that is too large for int64");
  }
  return values;
}

ArrayFile array_on_disk(const std::shared_ptr<const InputFile>& file, int64_t offset, const Shape& shape,
                        const Encoding& encoding) {
  check_array_size(file->path(), shape, encoding, file->size() - offset);
  return {file->path(), shape, encoding,
          [file, offset](int64_t from, int64_t count, void* out) { file->read(offset + from, count, out); }};
}

ArrayFile array_in_memory(const std::filesystem::path& path, std::string bytes, const Shape& shape,
                          const Encoding& encoding) {
  check_array_size(path, shape, encoding, std::ssize(bytes));
  return {
      path, shape, encoding,
      [held = std::make_shared<const std::string>(std::move(bytes))](int64_t from, int64_t count, void* out) {
        std::copy_n(held->data() + from, count, static_cast<char*>(out));
      }};
}

}  // namespace reelgrad::detail

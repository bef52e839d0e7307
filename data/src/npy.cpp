// A .npy file: a signature, a version, the header's length, the header as a Python dict, and the values.

#include <reelgrad/data/data_files.h>

#include <algorithm>
#include <charconv>

#include "core/src/tensor_impl.h"
#include "data/src/array_file.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr int64_t max_npy_header_bytes = 65535;

/// Such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class NpyHeader {
 public:
  NpyHeader(std::string text, std::filesystem::path path) : text_(std::move(text)), path_(std::move(path)) {
    std::erase(text_, ' ');
    std::replace(text_.begin(), text_.end(), '"', '\'');
  }

  bool is_column_major() const { return after("fortran_order").starts_with("True"); }

  Encoding encoding() const {
    const std::string_view rest = after("descr");
    const std::string_view type = rest.substr(0, rest.find_first_of(",}"));  // with its quotes
    const auto has = [&](size_t i, std::string_view allowed) {
      return allowed.find(type[i]) != allowed.npos;
    };
    check_file(type.size() == 5 && has(1, "<>|=") && has(2, "biuf") && has(3, has(2, "f") ? "248" : "1248"),
               path_, "holds {:.40}, but only plain integers and floats can be read", type);
    const Encoding::Kind kind = has(2, "f")   ? Encoding::ieee_float
                                : has(2, "i") ? Encoding::signed_integer
                                              : Encoding::unsigned_integer;
    return {kind, type[3] - '0', type[1] == '>'};
  }

  Shape shape() const {
    std::string_view rest = after("shape");
    const auto skip = [&](char c) {
      const bool found = rest.starts_with(c);
      if (found) rest.remove_prefix(1);
      return found;
    };
    Shape sizes;
    for (bool valid = skip('('); !valid || !skip(')');) {
      int64_t size = 0;
      const auto parsed = std::from_chars(rest.data(), rest.data() + rest.size(), size);
      check_file(valid && parsed.ec == std::errc() && sizes.size() < max_dims, path_,
                 "the shape in the .npy header is not a tuple of up to {} numbers", max_dims);
      sizes.push_back(size);
      rest.remove_prefix(parsed.ptr - rest.data());
      skip('L');  // of Python 2
      valid = skip(',') || rest.starts_with(')');
    }
    return sizes;
  }

 private:
  std::string_view after(std::string_view key) const {
    const std::string label = fmt::format("'{}':", key);
    const size_t at = text_.find(label);
    check_file(at != std::string::npos, path_, "the .npy header has no '{}'", key);
    return std::string_view(text_).substr(at + label.size());
  }

  std::string text_;
  std::filesystem::path path_;
};

/// The images of a column-major array are scattered over the whole file, so it is reordered in memory.
ArrayFile to_row_major(const ArrayFile& array) {
  Shape strides = array.shape;
  for (int64_t d = 0; d < strides.size(); ++d) strides[d] = d == 0 ? 1 : strides[d - 1] * array.shape[d - 1];
  const Tensor stored = array.read(0, {array.shape.numel()});
  const Tensor values = raw_copy(raw_view(stored, array.shape, strides));
  const Encoding widened = {is_floating_point(values.dtype()) ? Encoding::ieee_float : array.encoding.kind,
                            static_cast<int>(element_size(values.dtype()))};
  const auto* bytes = static_cast<const char*>(values.data_ptr());
  return array_in_memory(array.path, std::string(bytes, bytes + values.numel() * widened.bytes), array.shape,
                         widened);
}

constexpr int64_t npy_start_bytes = 12;

/// Where the header lies, from the start of the file.
Range find_npy_header(const std::string& start, const std::filesystem::path& path) {
  check_file(!start.starts_with("PK"), path, "is an .npz archive; unzip it to get its .npy files");
  check_file(std::ssize(start) == npy_start_bytes && start.starts_with("\x93NUMPY"), path,
             "is not a .npy file");
  const int version = static_cast<std::uint8_t>(start[6]);
  check_file(version >= 1 && version <= 3, path, "has .npy version {}, but only 1 to 3 can be read", version);
  const int length_bytes = version == 1 ? 2 : 4;
  const auto length = static_cast<int64_t>(decode_unsigned(start.data() + 8, length_bytes, false));
  check_file(length <= max_npy_header_bytes, path, "the .npy header has {} bytes, and the limit is {}",
             length, max_npy_header_bytes);
  return {8 + length_bytes, 8 + length_bytes + length};
}

}  // namespace

ArrayFile open_npy(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const Range place = find_npy_header(file->read(0, npy_start_bytes), path);
  const NpyHeader header(file->read(place.begin, place.size()), path);
  const ArrayFile array = array_on_disk(file, place.end, header.shape(), header.encoding());
  return header.is_column_major() ? to_row_major(array) : array;
}

ArrayFile parse_npy(const std::filesystem::path& path, std::string bytes) {
  const Range place = find_npy_header(bytes.substr(0, npy_start_bytes), path);
  check_file(place.end <= std::ssize(bytes), path, "is truncated: it ends inside the header");
  const NpyHeader header(bytes.substr(place.begin, place.size()), path);
  bytes.erase(0, place.end);
  const ArrayFile array = array_in_memory(path, std::move(bytes), header.shape(), header.encoding());
  return header.is_column_major() ? to_row_major(array) : array;
}

}  // namespace detail

Tensor read_npy(const std::filesystem::path& path) {
  const detail::ArrayFile array = detail::open_npy(path);
  return array.read(0, array.shape);
}

}  // namespace reelgrad

#include "onnx/src/tensor_reader.h"

#include <algorithm>
#include <charconv>

#include "core/src/tensor_impl.h"
#include "io/src/file.h"
#include "onnx/src/message.h"

namespace reelgrad::detail::onnx {
namespace {

struct StoredTensor {
  Name name;
  Integers dims;
  int64_t type = 0;
  // The values are in one of these.
  std::string_view raw;
  Integers integers;
  std::vector<double> numbers;
  bool is_external = false;
  std::map<std::string, std::string> external;
};

StoredTensor parse_tensor(Message message) {
  StoredTensor stored;
  while (const auto field = message.next()) {
    switch (field) {
      case tensor_field::name: stored.name = message.bytes(); break;
      case tensor_field::dims: message.append_integers(stored.dims); break;
      case tensor_field::data_type: stored.type = message.integer(); break;
      case tensor_field::raw_data: stored.raw = message.bytes(); break;
      case tensor_field::floats: message.append_floats(stored.numbers); break;
      case tensor_field::doubles: message.append_doubles(stored.numbers); break;
      case tensor_field::int32s:
      case tensor_field::int64s:
      case tensor_field::uint64s: message.append_integers(stored.integers); break;
      case tensor_field::external_data: message.append_pair(stored.external); break;
      case tensor_field::data_location: stored.is_external = message.integer() == 1; break;
      default: message.skip();
    }
  }
  return stored;
}

Tensor decode_tensor(const ElementType& type, const Shape& shape, std::string_view bytes) {
  const Tensor values = empty(shape, {.dtype = type.encoding.dtype()});
  check(decode_values(type.encoding, bytes.data(), values.numel(), writable_bytes(values)),
        "it has a number beyond int64");
  return values.dtype() == type.dtype ? values : raw_copy(values, type.dtype);
}

/// Narrow integers and the bits of 16-bit floats are listed as wider integers.
std::string low_bytes(const Integers& integers, int count) {
  std::string bytes;
  for (const int64_t& value : integers) bytes.append(reinterpret_cast<const char*>(&value), count);
  return bytes;
}

int64_t byte_count(const std::string& text) {
  int64_t value = -1;
  const char* end = text.data() + text.size();
  check(std::from_chars(text.data(), end, value).ptr == end && value >= 0,
        "\"{:.40}\" is not a number of bytes", text);
  return value;
}

bool lies_within(const std::filesystem::path& folder, const std::filesystem::path& path) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

}  // namespace

std::filesystem::path TensorReader::locate(const std::string& location) const {
  namespace fs = std::filesystem;
  check(!model_.empty(), "its values are in another file");
  const fs::path relative = fs::path(location).lexically_normal();
  check(!location.empty() && location.find('\0') == std::string::npos, "it names no file for its values");
  check(relative.is_relative() && *relative.begin() != "..",
        "its values are in {:.200}, outside the model's folder", location);
  std::error_code error;
  const fs::path folder = fs::absolute(model_).parent_path();
  fs::path path = fs::canonical(folder / relative, error);
  check(!error, "its values are in {:.200}, which should lie beside the model: {}", location,
        error.message());
  // A download cache links both the model and its weights into one other folder.
  check(lies_within(fs::canonical(folder), path) || path.parent_path() == fs::canonical(model_).parent_path(),
        "its values are in {:.200}, which is a link to outside the model's folder", location);
  return path;
}

std::string TensorReader::read_external(std::map<std::string, std::string> keys, int64_t bytes) {
  const InputFile file(locate(keys["location"]));
  const int64_t offset = keys.contains("offset") ? byte_count(keys["offset"]) : 0;
  check(!keys.contains("length") || byte_count(keys["length"]) == bytes, "it needs {} bytes, but has {:.40}",
        bytes, keys.contains("length") ? keys["length"] : "");
  check(offset <= file.size() && bytes <= file.size() - offset,
        "it needs {} bytes from position {} of {:.200}, which is cut short at {}", bytes, offset,
        keys["location"], file.size());
  constexpr int64_t most_reuse = 4;
  check((bytes_read_[file.path()] += bytes) <= most_reuse * file.size(),
        "the tensors in {:.200} take more than {} times its size", keys["location"], most_reuse);
  return file.read(offset, bytes);
}

std::pair<Name, Tensor> TensorReader::read(std::string_view message) {
  const StoredTensor stored = parse_tensor(Message(message));
  try {
    const ElementType& type = element_type(stored.type);
    check(std::ssize(stored.dims) <= max_dims, "it has {} dimensions, and the limit is {}",
          stored.dims.size(), max_dims);
    const Shape shape = stored.dims;
    const std::optional<int64_t> bytes = stored_size(shape, type.encoding);
    check(bytes.has_value(), "it cannot have the shape {}", shape);
    if (!stored.numbers.empty()) {
      check(std::ssize(stored.numbers) == shape.numel() && is_floating_point(type.dtype),
            "it is {} {}, but lists {} floats", type.dtype, shape, stored.numbers.size());
      return {stored.name,
              raw_copy(from_blob(const_cast<double*>(stored.numbers.data()), shape), type.dtype)};
    }
    const std::string gathered = stored.is_external ? read_external(stored.external, *bytes)
                                                    : low_bytes(stored.integers, type.encoding.bytes);
    const std::string_view raw = gathered.empty() ? stored.raw : gathered;
    check(std::ssize(raw) == *bytes, "its shape {} needs {} bytes, but it has {}", shape, *bytes, raw.size());
    return {stored.name, decode_tensor(type, shape, raw)};
  } catch (const ArgumentError& error) {
    fail("the tensor \"{:.200}\" cannot be read: {}", stored.name, error.what());
  }
}

}  // namespace reelgrad::detail::onnx

// A safetensors file: the header's length in 8 bytes, the header in JSON, and the tensors back to back.

#include <reelgrad/io/safetensors.h>

#include <algorithm>
#include <array>
#include <functional>

#include "core/src/tensor_impl.h"
#include "io/src/encoding.h"
#include "io/src/json.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr int64_t max_header_bytes = 32 << 20;
constexpr const char* metadata_key = "__metadata__";

struct NamedEncoding {
  std::string_view name;
  Encoding encoding;
};

constexpr std::array<NamedEncoding, 12> safetensors_encodings = {{{"F32", {Encoding::ieee_float, 4}},
                                                                  {"F64", {Encoding::ieee_float, 8}},
                                                                  {"I64", {Encoding::signed_integer, 8}},
                                                                  {"U8", {Encoding::unsigned_integer, 1}},
                                                                  {"F16", {Encoding::ieee_float, 2}},
                                                                  {"BF16", {Encoding::brain_float, 2}},
                                                                  {"I32", {Encoding::signed_integer, 4}},
                                                                  {"I16", {Encoding::signed_integer, 2}},
                                                                  {"I8", {Encoding::signed_integer, 1}},
                                                                  {"U32", {Encoding::unsigned_integer, 4}},
                                                                  {"U16", {Encoding::unsigned_integer, 2}},
                                                                  {"BOOL", {Encoding::unsigned_integer, 1}}}};

std::string_view stored_name(DType dtype) {
  switch (dtype) {
    case DType::float32: return "F32";
    case DType::float64: return "F64";
    case DType::int64: return "I64";
    case DType::uint8: return "U8";
    case DType::bool_: return "BOOL";
    case DType::int32: return "I32";
  }
  return {};
}

struct StoredTensor {
  std::string name;
  std::string_view dtype_name;
  Encoding encoding;
  Shape shape;
  Range bytes;  // after the header
};

/// Up to `max_dims` whole numbers from `entry[field]`.
Shape read_sizes(const Json& entry, const char* field, const std::string& name, const InputFile& file) {
  const auto list = entry.find(field);
  check_file(list != entry.end() && list->is_array() && std::ssize(*list) <= max_dims, file.path(),
             "tensor \"{}\" needs \"{}\" as a list of at most {} numbers", name, field, max_dims);
  Shape sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) {
      fail_file(file.path(), "tensor \"{}\" has {:.40} in its \"{}\"", name, json_text(size), field);
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

StoredTensor read_entry(const std::string& name, const Json& entry, const InputFile& file) {
  const auto dtype = entry.find("dtype");
  check_file(dtype != entry.end() && dtype->is_string(), file.path(), "tensor \"{}\" has no dtype", name);
  const auto& dtype_name = dtype->get_ref<const std::string&>();
  const auto* known = std::find_if(safetensors_encodings.begin(), safetensors_encodings.end(),
                                   [&](const NamedEncoding& named) { return named.name == dtype_name; });
  check_file(known != safetensors_encodings.end(), file.path(),
             "tensor \"{}\" has dtype {:.40}, which is not supported", name, dtype_name);
  const Shape shape = read_sizes(entry, "shape", name, file);
  const Shape offsets = read_sizes(entry, "data_offsets", name, file);
  check_file(offsets.size() == 2 && stored_size(shape, known->encoding) == offsets[1] - offsets[0],
             file.path(), "tensor \"{}\" is {} {}, which does not fit its data_offsets {}", name, dtype_name,
             shape, offsets);
  return {name, known->name, known->encoding, shape, {offsets[0], offsets[1]}};
}

Metadata read_metadata(const Json& entry, const InputFile& file) {
  Metadata metadata;
  check_file(entry.is_object() || entry.is_null(), file.path(), "the metadata is not a JSON object");
  for (const auto& item : entry.items()) {
    check_file(item.value().is_string(), file.path(), "metadata \"{}\" is not a string", item.key());
    metadata[item.key()] = item.value().get<std::string>();
  }
  return metadata;
}

/// What else a file that starts so may be. Empty if it is of no known kind.
std::string_view other_kind_of_file(std::string_view start) {
  constexpr std::pair<std::string_view, std::string_view> kinds[] = {
      {"\x08", "an ONNX model"},    {"\x80", "a Python pickle"},
      {"\x89HDF", "an HDF5 file"},  {"\x93NUMPY", "a NumPy array"},
      {"GGUF", "a GGUF model"},     {"\x1f\x8b", "a gzipped file"},
      {"\x89PNG", "a PNG picture"}, {"\xff\xd8\xff", "a JPEG picture"},
      {"<", "a web page or XML"},   {"{", "JSON"}};
  if (start.substr(4).starts_with("TFL3")) return "a TensorFlow Lite model";
  for (const auto& [signature, kind] : kinds) {
    if (start.starts_with(signature)) return kind;
  }
  return {};
}

/// It takes the weights out of a checkpoint, and parts those that share memory, which safetensors refuses.
std::string conversion_command(const std::string& path) {
  std::string quoted;
  for (const char c : path) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return fmt::format(
      "python -c \"import sys, torch, safetensors.torch as s; d = torch.load(sys.argv[1], 'cpu', "
      "weights_only=True); "
      "d = next((d[k] for k in ('state_dict', 'model_state_dict', 'model') if k in d), d); "
      "s.save_file({{k: v.contiguous().clone() for k, v in d.items()}}, sys.argv[1] + '.safetensors')\" '{}'",
      quoted);
}

int64_t read_header_size(const InputFile& file) {
  const std::string start = file.read(0, 9);
  check_file(!start.starts_with("PK\3\4") && !start.starts_with("\x80\2\x8a\n"), file.path(),
             "is a file of torch.save. Where PyTorch and safetensors are installed, this converts it:\n{}",
             conversion_command(file.path().string()));
  check_file(!start.starts_with("version h"), file.path(),
             "is a Git LFS pointer; fetch the file itself with git lfs pull");
  const std::uint64_t size = decode_unsigned(start.data(), 8, false);
  const std::string_view other = size > max_header_bytes && start[8] != '{' ? other_kind_of_file(start) : "";
  check_file(other.empty(), file.path(), "is not a safetensors file, but {}", other);
  check_file(size <= max_header_bytes, file.path(),
             "is not a safetensors file: its header would have {} bytes, and the limit is {}", size,
             max_header_bytes);
  return static_cast<int64_t>(size);
}

/// With no overlaps, all the tensors together need memory in proportion to the file.
void check_tiling(std::vector<StoredTensor>& tensors, int64_t data_bytes, const InputFile& file) {
  std::sort(tensors.begin(), tensors.end(), [](const StoredTensor& a, const StoredTensor& b) {
    return std::pair(a.bytes.begin, a.bytes.end) < std::pair(b.bytes.begin, b.bytes.end);
  });
  int64_t end = 0;
  for (const StoredTensor& tensor : tensors) {
    check_file(tensor.bytes.begin == end, file.path(),
               "tensor \"{}\" starts at byte {} of the data, but the one before it ends at {}", tensor.name,
               tensor.bytes.begin, end);
    end = tensor.bytes.end;
    check_file(end <= data_bytes, file.path(),
               "is truncated: tensor \"{}\" ends at byte {} of the data, which has only {}", tensor.name, end,
               data_bytes);
  }
  check_file(end == data_bytes, file.path(), "has {} bytes after its last tensor", data_bytes - end);
}

Tensor read_tensor(const StoredTensor& stored, int64_t data_start, const InputFile& file) {
  Tensor tensor = empty(stored.shape, {.dtype = stored.encoding.dtype()});
  const int64_t offset = data_start + stored.bytes.begin;
  if (stored.encoding.is_native()) {
    file.read(offset, stored.bytes.size(), detail::writable_bytes(tensor));
  } else {
    check_file(decode_values(stored.encoding, file.read(offset, stored.bytes.size()).data(), tensor.numel(),
                             tensor.mutable_data_ptr()),
               file.path(), "tensor \"{}\" holds a uint64 that is too large for int64", stored.name);
  }
  for (const DType narrower : {bool_, int32}) {
    if (stored.dtype_name == stored_name(narrower)) return raw_copy(tensor, narrower);
  }
  return tensor;
}

/// The header with its length before it, and spaces after it up to a multiple of 8 bytes.
std::string framed_header(const Json& header) {
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail("save: tensor names and metadata must be UTF-8: {}", error.what());
  }
  const int64_t size = round_up(std::ssize(text), 8);
  check(size <= max_header_bytes, "save: names and metadata take {} bytes, and the limit is {}", size,
        max_header_bytes);
  text.resize(size, ' ');
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

void write_pieces(const StateDict& tensors, const Metadata& metadata,
                  const std::function<void(std::span<const std::string_view>)>& write) {
  std::vector<std::pair<std::string, Tensor>> ordered;
  for (const auto& [name, tensor] : tensors) {
    check(tensor.defined(), "save: tensor \"{}\" is undefined", name);
    check(name != metadata_key, "save: the name \"{}\" is reserved", name);
    ordered.emplace_back(name, packed("save", tensor));
  }
  // Widest elements first, so that each tensor is aligned.
  std::stable_sort(ordered.begin(), ordered.end(), [](const auto& a, const auto& b) {
    return element_size(a.second.dtype()) > element_size(b.second.dtype());
  });

  Json header = Json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  std::vector<std::string_view> pieces(1);
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t bytes = tensor.numel() * element_size(tensor.dtype());
    header[name] = {{"dtype", stored_name(tensor.dtype())},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, offset + bytes}}};
    pieces.emplace_back(static_cast<const char*>(tensor.data_ptr()), bytes);
    offset += bytes;
  }
  const std::string start = framed_header(header);
  pieces[0] = start;
  write(pieces);
}

StateDict read_tensors(const InputFile& file, Metadata& metadata) {
  const std::filesystem::path& path = file.path();
  const int64_t header_size = read_header_size(file);
  const Json header = parse_json(file.read(8, header_size), path, "the safetensors header");
  check_file(header.is_object(), path, "the safetensors header is not a JSON object");

  Metadata found;
  std::vector<StoredTensor> stored;
  for (const auto& item : header.items()) {
    if (item.key() == metadata_key) {
      found = read_metadata(item.value(), file);
    } else {
      stored.push_back(read_entry(item.key(), item.value(), file));
    }
  }
  const int64_t data_start = 8 + header_size;
  check_tiling(stored, file.size() - data_start, file);

  StateDict tensors;
  for (const auto& entry : stored) tensors[entry.name] = read_tensor(entry, data_start, file);
  metadata = std::move(found);
  return tensors;
}

}  // namespace
}  // namespace detail

void save(const StateDict& tensors, const std::filesystem::path& path, const Metadata& metadata) {
  detail::write_pieces(tensors, metadata, [&](auto pieces) { detail::write_file(path, pieces); });
}

std::string save_to_bytes(const StateDict& tensors, const Metadata& metadata) {
  std::string bytes;
  detail::write_pieces(tensors, metadata, [&](auto pieces) {
    for (const std::string_view piece : pieces) bytes += piece;
  });
  return bytes;
}

StateDict load_from_bytes(std::string_view bytes, Metadata& metadata) {
  return detail::read_tensors(detail::InputFile(detail::name_of_memory, bytes), metadata);
}

StateDict load(const std::filesystem::path& path, Metadata& metadata) {
  return detail::read_tensors(detail::InputFile(path), metadata);
}

StateDict load(const std::filesystem::path& path) {
  Metadata ignored;
  return load(path, ignored);
}

}  // namespace reelgrad

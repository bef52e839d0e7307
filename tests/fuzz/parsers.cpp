// Any bytes must give a result or a `FileError`. FUZZED_PARSER names the function that a program fuzzes.

#include <reelgrad/reelgrad.h>

#include "data/src/array_dataset.h"
#include "data/src/data_sources.h"
#include "onnx/src/graph.h"
#include "tests/support/files.h"

namespace reelgrad::testing {

void read_ends(const DatasetParts& parts) {
  for (const int64_t index : {int64_t{0}, std::max(parts.size, std::ssize(parts.labels)) - 1}) {
    const Tensor image = parts.image(index);
    resize_image(image, {image.size(0), 3, 5});
    if (parts.target) parts.target(index);
  }
}

/// Reads the array as images beside plain labels, and as labels beside plain images.
void read_as_dataset(const detail::ArrayFile& array) {
  array.read(0, array.shape);
  if (array.shape.empty() || array.shape[0] > 100000) return;
  const int64_t count = array.shape[0];
  const bool is_labels = array.shape.size() <= 2;
  const detail::ArrayFile plain = detail::array_in_memory("plain", std::string(count, '\0'),
                                                          is_labels ? Shape{count, 1, 1} : Shape{count}, {});
  const detail::ArrayFile &images = is_labels ? plain : array, &labels = is_labels ? array : plain;
  detail::ArrayReading reading = detail::find_array_task({labels}, {}, 0);
  reading.float_scale = detail::find_float_scale({images});
  read_ends(detail::open_arrays(images, labels, reading));
}

void parse_safetensors(const std::filesystem::path& path) {
  for (const auto& entry : load(path)) entry.second.to_vector<double>();
}
void parse_idx(const std::filesystem::path& path) { read_as_dataset(detail::open_idx(path)); }
void parse_npy(const std::filesystem::path& path) { read_as_dataset(detail::open_npy(path)); }
void parse_cifar(const std::filesystem::path& path) { read_ends(detail::open_cifar({path})); }
void parse_image(const std::filesystem::path& path) {
  resize_image(decode_image(path, {.target_side = 5}), {1, 3, 5});
}
/// A graph that was accepted must also survive the trip through a model file.
void parse_onnx(const std::filesystem::path& path) {
  const OnnxModel model = import_onnx(path);
  const OnnxModel again(detail::onnx::read_graph(detail::onnx::write_graph(model.graph()), {}));
  if (again.description().operators != model.description().operators) std::abort();
}

}  // namespace reelgrad::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  static const reelgrad::testing::TempFolder folder;
  std::filesystem::remove(folder / "input");  // faster than truncating it
  try {
    reelgrad::testing::FUZZED_PARSER(folder.write("input", {reinterpret_cast<const char*>(data), size}));
  } catch (const reelgrad::FileError&) {
    return 0;
  }
  return 0;
}

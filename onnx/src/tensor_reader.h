#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "onnx/src/graph.h"

namespace reelgrad::detail::onnx {

/// Reads the `TensorProto`s of one model. Nothing is allocated before the values are known to be there.
class TensorReader {
 public:
  /// External values must lie in the folder of `model`, or below it.
  explicit TensorReader(std::filesystem::path model) : model_(std::move(model)) {}

  std::pair<Name, Tensor> read(std::string_view message);

 private:
  std::filesystem::path locate(const std::string& location) const;
  std::string read_external(std::map<std::string, std::string> keys, int64_t bytes);

  std::filesystem::path model_;
  std::map<std::filesystem::path, int64_t> bytes_read_;
};

}  // namespace reelgrad::detail::onnx

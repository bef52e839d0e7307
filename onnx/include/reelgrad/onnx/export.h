#pragma once

#include <reelgrad/core/state_dict.h>
#include <reelgrad/core/tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>

namespace reelgrad {

struct OnnxOptions {
  /// Names for the tensors that the model holds, usually its `state_dict()`. Others are numbered.
  StateDict names = {};
  std::string input_name = "input";
  std::string output_name = "output";
  /// Let the first dimension of the input have any size, rather than that of the example.
  bool dynamic_batch = true;
  std::map<std::string, std::string> metadata = {};
};

/// Writes the ops that `model` runs on an input like `example` as an ONNX file, atomically. The model should
/// be in evaluation mode; it is called a few times, without gradients. An op that ONNX lacks is an error.
void export_onnx(const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                 const std::filesystem::path& path, const OnnxOptions& options = {});

}  // namespace reelgrad

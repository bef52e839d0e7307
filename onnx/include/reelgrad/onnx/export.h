#pragma once

#include <reelgrad/core/state_dict.h>
#include <reelgrad/core/tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace reelgrad {

struct OnnxOptions {
  /// Names for the tensors that the model holds, usually its `state_dict()`. Others are numbered.
  StateDict names = {};
  /// Let the first dimension of the input have any size, rather than that of the example.
  bool dynamic_batch = true;
  std::map<std::string, std::string> metadata = {};
  /// Those left out are "input", "input_1" and so on, and "output" likewise.
  std::vector<std::string> input_names = {};
  std::vector<std::string> output_names = {};
  /// The names of inputs that keep the example's shape. So does one whose first size is not the batch's.
  std::vector<std::string> unbatched_inputs = {};
};

/// Writes the ops that `model` runs on an input like `example` as an ONNX file, atomically. The model should
/// be in evaluation mode; it is called a few times, without gradients. An op that ONNX lacks is an error.
void export_onnx(const std::function<Tensor(const Tensor&)>& model, const Tensor& example,
                 const std::filesystem::path& path, const OnnxOptions& options = {});
/// The same for a model with several inputs or outputs.
void export_onnx_many(const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& model,
                      const std::vector<Tensor>& examples, const std::filesystem::path& path,
                      const OnnxOptions& options = {});

}  // namespace reelgrad

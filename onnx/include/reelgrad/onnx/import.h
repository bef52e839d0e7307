#pragma once

// An ONNX file as a module that runs on the library's ops, and so can be trained:
//
//   OnnxModel model = import_onnx("resnet18.onnx");
//   const Tensor logits = model(images);
//   const Tensor inner = model.run({images}, {"relu_16"})[0];

#include <reelgrad/nn/module.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace reelgrad {

namespace detail::onnx {
struct Graph;
class Network;
}  // namespace detail::onnx

/// An input or an output, as the file declares it.
struct OnnxValue {
  std::string name;
  DType dtype = float32;
  /// -1 is a size that varies.
  std::optional<std::vector<std::int64_t>> shape = {};
};

/// What a file says of itself.
struct OnnxDescription {
  std::int64_t opset = 0;
  std::string producer;
  std::vector<OnnxValue> inputs;
  std::vector<OnnxValue> outputs;
  /// How many nodes there are of each operator.
  std::map<std::string, std::int64_t> operators;
  std::map<std::string, std::string> metadata;
};

/// Parameters, buffers and modes to run a model with, in the place of its own.
struct OnnxState {
  /// In the order of `OnnxModel::state_names`.
  std::vector<Tensor> tensors;
  /// For each tensor, whether the module that holds it is training.
  std::vector<bool> holder_is_training;
  bool is_training = false;
};

/// Parameters and buffers have the file's names, and each dot in a name makes a child module. It starts in
/// evaluation mode. In training mode, dropout drops, and a batch norm uses the batch's statistics unless it
/// is frozen.
class OnnxModel : public nn::Module {
 public:
  explicit OnnxModel(detail::onnx::Graph graph);

  /// Its graph and its weights, in a form that only reelgrad is sure to read.
  std::string to_bytes() const;
  static OnnxModel from_bytes(std::string_view bytes);

  /// For a file with one input and one output.
  Tensor forward(const Tensor& input) const override;
  std::vector<Tensor> forward_many(const std::vector<Tensor>& inputs) const override { return run(inputs); }
  /// The outputs, or else any values that are named. Only what leads to them is computed.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs,
                          const std::vector<std::string>& values = {}) const;
  std::vector<Tensor> run_with(const OnnxState& state, const std::vector<Tensor>& inputs,
                               const std::vector<std::string>& values = {}) const;

  /// Runs the model, and says whether some node took the batch in parts of the file's size.
  bool runs_in_parts(const std::vector<Tensor>& inputs) const;

  OnnxDescription description() const;
  /// What the nodes compute, in their order.
  std::vector<std::string> value_names() const;
  /// The parameters and buffers, in the order of their first use.
  std::vector<std::string> state_names() const;
  /// The names of each layer's parameters, from the input to the output.
  std::vector<std::vector<std::string>> layers() const;

  /// Stops or resumes the training of the parameters whose names start with `prefix`. There must be some.
  void freeze(std::string_view prefix, bool frozen = true) const;

  const detail::onnx::Graph& graph() const;
  std::string extra_repr() const override;

 private:
  OnnxState own_state() const;

  std::shared_ptr<const detail::onnx::Network> network_;
  std::vector<Tensor> state_;
  std::vector<const nn::Module*> holders_;  // of each tensor of the state; null for this module
};

/// A file that is damaged, or that needs what the library lacks, is a `FileError`.
OnnxModel import_onnx(const std::filesystem::path& path);

/// The operators that a file may have.
std::vector<std::string> onnx_operators();

/// Whether the file starts as ONNX files do.
bool is_onnx_file(const std::filesystem::path& path);
bool is_onnx_content(std::string_view bytes);

}  // namespace reelgrad

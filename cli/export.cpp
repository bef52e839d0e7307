#include <fmt/core.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/onnx/export.h>

#include <iostream>

#include "commands.h"

namespace reelgrad::cli {

int run_export(const ModelArguments& model, const std::string& out) {
  const std::filesystem::path path = model_file(model);
  const nn::Classifier classifier = nn::load_classifier(path);
  std::error_code absent;
  if (std::filesystem::equivalent(path, out, absent)) {
    throw ArgumentError(fmt::format("{} is the model itself; name another file for the ONNX model", out));
  }
  if (std::filesystem::path(out).extension() == ".safetensors") {
    throw ArgumentError(fmt::format("{} is a name for weights; name an .onnx file for the ONNX model", out));
  }
  OnnxOptions options = {.names = classifier.model->state_dict(), .output_name = "logits"};
  load(path, options.metadata);
  options.metadata.erase("format");
  export_onnx(std::cref(*classifier.model), zeros(classifier.preprocessing.image_shape).unsqueeze(0), out,
              options);
  std::cout << fmt::format("wrote {}\n", out);
  return 0;
}

}  // namespace reelgrad::cli

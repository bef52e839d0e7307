#include <fmt/format.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/train/fine_tune.h>

#include <iostream>

#include "commands.h"

namespace reelgrad::cli {
namespace {

bool is_exported_model(const std::filesystem::path& path) {
  return is_onnx_file(path) && nn::classifier_from_metadata(import_onnx(path).description().metadata, path);
}

}  // namespace

int run_export(const ModelArguments& model, const std::string& out, bool with_preprocessing) {
  const std::filesystem::path path = model_file(model);
  const nn::ClassifierFile file = nn::read_classifier_file(path);
  std::error_code absent;
  if (std::filesystem::equivalent(path, out, absent)) {
    throw ArgumentError(fmt::format("{} is the model itself; name another file for the ONNX model", out));
  }
  if (std::filesystem::path(out).extension() == ".safetensors") {
    throw ArgumentError(fmt::format("{} is a name for weights; name an .onnx file for the ONNX model", out));
  }
  if (std::filesystem::exists(out) && !std::filesystem::is_empty(out) && !is_exported_model(out))
    throw ArgumentError(fmt::format("{} is no file that export wrote, so it is not replaced", out));
  (with_preprocessing ? nn::export_with_preprocessing : nn::export_classifier)(
      nn::unpack_classifier(file, path), out, file.metadata);
  std::cout << fmt::format("wrote {}\n", out);
  return 0;
}

}  // namespace reelgrad::cli

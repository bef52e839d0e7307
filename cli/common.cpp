#include <fmt/format.h>
#include <reelgrad/data/image.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/train/fine_tune.h>
#include <reelgrad/train/starting_point.h>

#include <iostream>

#include "commands.h"

namespace reelgrad::cli {

bool TrainArguments::is_onnx() const { return !nn::is_ready_made(model) || is_onnx_path(model); }

std::filesystem::path model_file(const ModelArguments& model) {
  const std::filesystem::path path = model.path;
  const bool folder = std::filesystem::is_directory(path);
  if (!model.best) return folder ? path / "model.safetensors" : path;
  if (!folder && path.filename() != "model.safetensors" && path.filename() != "best.safetensors") {
    throw ArgumentError(fmt::format("--best needs the folder of a run, and {} is none", model.path));
  }
  std::filesystem::path best = (folder ? path : path.parent_path()) / "best.safetensors";
  if (!std::filesystem::exists(best)) {
    throw FileError(best.string() +
                    ": is not there, as the run has completed no epoch, or was trained by version 0.1");
  }
  return best;
}

bool is_onnx_path(const std::filesystem::path& path) {
  std::error_code absent;
  return path.extension() == ".onnx" ||
         (std::filesystem::is_regular_file(path, absent) && is_onnx_file(path));
}

nn::Classifier load_model(const ModelArguments& model) {
  const std::filesystem::path path = model_file(model);
  if (!is_onnx_path(path)) {
    if (!model.mean.empty() || !model.std.empty() || model.bgr || !model.task.empty())
      throw ArgumentError("--mean, --std, --bgr and --task are for ONNX files; a model file has its own");
    return nn::load_classifier(path);
  }
  const nn::ImportedClassifier file = nn::import_classifier(
      path, {.mean = model.mean,
             .std = model.std,
             .bgr = model.bgr,
             .task = model.task.empty() ? std::nullopt : std::optional(parse_task(model.task))});
  if (file.classifier.classes.empty())
    throw FileError(path.string() + ": has no head for any of the tasks; train --model gives it one");
  for (const std::string& note : file.notes) warn(note);
  return file.classifier;
}

DataOptions data_options(const DataArguments& arguments, std::int64_t& skipped) {
  DataOptions options = picture_options();
  options.cache_bytes = arguments.cache_mb << 20;
  options.labels = arguments.labels;
  options.on_damaged = [&skipped, skip = arguments.skip_damaged](const FileError& error) {
    if (!skip) throw FileError(fmt::format("{}. --skip-damaged leaves such files out", error.what()));
    if (++skipped <= 20) warn(fmt::format("skipping {}", error.what()));
  };
  return options;
}

void report_skipped(std::int64_t skipped) {
  if (skipped > 0) warn(fmt::format("skipped {} damaged {}", skipped, skipped == 1 ? "file" : "files"));
}

void warn(const std::string& message) { std::cerr << "reelgrad: " << printable(message) << '\n'; }

}  // namespace reelgrad::cli

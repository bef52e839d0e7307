#pragma once

#include <reelgrad/train/fine_tune.h>

#include "onnx/src/graph.h"

namespace reelgrad::detail {

/// `import_classifier` for a file that has been read.
nn::ImportedClassifier classifier_of_graph(onnx::Graph graph, const std::filesystem::path& path,
                                           const nn::ImportClassifierOptions& options);

// In a file with the preprocessing built in: the mark in its metadata, and the values around the model
// itself.
inline constexpr const char* built_in_key = "preprocessing";
inline constexpr const char* exported_input = "input";
inline const char* exported_output(Task task) { return task == Task::values ? "values" : "logits"; }

}  // namespace reelgrad::detail

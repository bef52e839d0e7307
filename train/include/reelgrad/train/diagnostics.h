#pragma once

// Whether data and results can be trusted.

#include <reelgrad/train/evaluation.h>

namespace reelgrad::nn {

/// A sentence for each thing that would mislead a run: identical images in two classes, and
/// classes that cannot be scored. Images that are all the same are an error.
std::vector<std::string> data_warnings(const TrainingData& data);

/// For classes: a sentence if the largest has at least three times the images of the smallest.
std::optional<std::string> imbalance_warning(const Dataset& dataset);

/// A sentence if a class that has images is never predicted.
std::optional<std::string> unpredicted_warning(const Classifier& classifier, const Evaluation& evaluation);

/// Writes a page that needs no other file, with the scores and the worst images. `evaluation` is what
/// `evaluate` gave for `dataset`. It replaces no file but such a page.
void write_report(const Classifier& classifier, const Dataset& dataset, const Evaluation& evaluation,
                  const std::filesystem::path& path);

}  // namespace reelgrad::nn

#pragma once

// Whether data and results can be trusted.

#include <reelgrad/train/classifier.h>

namespace reelgrad::nn {

/// A sentence for each thing that would mislead a run: identical images in both splits or in two classes, and
/// classes that are hard to tell apart by name or to score. Images that are all the same are an error.
std::vector<std::string> data_warnings(const TrainingData& data);

/// A sentence if the largest class has at least three times the images of the smallest.
std::optional<std::string> imbalance_warning(const Dataset& dataset);

/// A sentence if a class that has images is never predicted.
std::optional<std::string> unpredicted_warning(const Classifier& classifier, const Evaluation& evaluation);

/// Writes a page that needs no other file: the scores of each class, the confusion matrix, and the most
/// confident mistakes with where the model looked. `evaluation` is what `evaluate` gave for `dataset`.
void write_report(const Classifier& classifier, const Dataset& dataset, const Evaluation& evaluation,
                  const std::filesystem::path& path);

}  // namespace reelgrad::nn

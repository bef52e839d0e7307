#pragma once

#include <reelgrad/train/train.h>

namespace reelgrad::detail {

struct ReportContent {
  const nn::Classifier& classifier;
  const Dataset& dataset;  // with the classifier's classes
  const nn::Evaluation& evaluation;
  // Of a run, if the report is about one.
  std::vector<nn::EpochMetrics> history = {};
  std::optional<nn::EpochMetrics> best = {};
  /// Whether the model is the best epoch's, rather than the last one's.
  bool shows_best = false;
  const nn::Evaluation* test = nullptr;
  std::int64_t training_images = 0;
  /// They cost a pass through the model for each mistake.
  bool heat_maps = true;
};

/// A page that needs no other file and runs no script.
std::string report_html(const ReportContent& content);

/// The section of that page with the worst images.
std::string gallery_html(const ReportContent& content);

}  // namespace reelgrad::detail

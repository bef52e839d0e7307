#pragma once

#include <reelgrad/train/train.h>

namespace reelgrad::detail {

struct ReportContent {
  const nn::Classifier& classifier;
  const TrainingData& data;
  const std::vector<nn::EpochMetrics>& history;
  const nn::Evaluation& evaluation;  // on `data.validation`
};

/// A page that needs no other file and runs no script.
std::string report_html(const ReportContent& content);

}  // namespace reelgrad::detail

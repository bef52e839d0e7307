#pragma once

// The settings of a run: the one set of defaults, and what must not change on resuming.

#include <reelgrad/train/train.h>

namespace reelgrad::detail {

/// Fills in what is left out: from `saved`, the settings of the checkpoint if there is one, or else with the
/// defaults for this model and this many images.
nn::TrainOptions completed_options(nn::TrainOptions options, const nn::Classifier& classifier,
                                   std::int64_t images, const Metadata& saved);

/// With the classifier's classes, and with nothing to score that it trains on, or has. A run with `saved`
/// settings gets the data as it was divided when that run began.
TrainingData data_of_run(const nn::Classifier& classifier, const TrainingData& data, const Metadata& saved);

/// All that decides the result, for options that are complete.
Metadata run_settings(const nn::Classifier& classifier, const TrainingData& data,
                      const nn::TrainOptions& options);
/// Throws an error that names each setting that differs.
void check_same_settings(const Metadata& saved, const Metadata& wanted, const std::filesystem::path& path);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/train/evaluation.h>

#include "distributed/src/collectives.h"
#include "train/src/frozen_features.h"

namespace reelgrad::detail {

struct ScoringOptions {
  /// The most images at a time. Large ones go in smaller batches.
  std::int64_t batch_size = 128;
  /// Is asked between batches.
  std::function<bool()> should_stop = {};
  /// Those of the data set, if any.
  FrozenFeatures* features = nullptr;
};

/// Evaluates on a data set with the classifier's classes. Gives nothing if it was stopped.
std::optional<nn::Evaluation> score(const nn::Classifier& classifier, const Dataset& dataset,
                                    ProcessGroup& processes, const ScoringOptions& options = {});

}  // namespace reelgrad::detail

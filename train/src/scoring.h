#pragma once

#include <reelgrad/train/classifier.h>

#include "distributed/src/collectives.h"
#include "train/src/frozen_features.h"

namespace reelgrad::detail {

void check_classifier(std::string_view op, const nn::Classifier& classifier);

/// The model's output for a batch, checked to be [N, classes].
Tensor classifier_logits(const nn::Classifier& classifier, const Tensor& images);

/// The same for images that pass through `features`.
Tensor classifier_logits(const nn::Classifier& classifier, FrozenFeatures& features,
                         const std::vector<std::int64_t>& indices);

/// Evaluates on a data set with the classifier's classes. Gives nothing if `should_stop` says so between
/// batches. `features` are those of that data set, if any.
std::optional<nn::Evaluation> score(const nn::Classifier& classifier, const Dataset& dataset,
                                    ProcessGroup& processes, const std::function<bool()>& should_stop,
                                    FrozenFeatures* features = nullptr);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/train/classifier.h>

#include "distributed/src/collectives.h"

namespace reelgrad::detail {

void check_classifier(std::string_view op, const nn::Classifier& classifier);

/// The model's output for a batch, checked to be [N, classes].
Tensor classifier_logits(const nn::Classifier& classifier, const Tensor& images);

/// Evaluates on a data set with the classifier's classes. Gives nothing if `should_stop` says so between
/// batches.
std::optional<nn::Evaluation> score(const nn::Classifier& classifier, const Dataset& dataset,
                                    ProcessGroup& processes, const std::function<bool()>& should_stop);

}  // namespace reelgrad::detail

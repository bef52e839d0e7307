#pragma once

// What each task makes of a model's outputs.

#include <reelgrad/train/classifier.h>

namespace reelgrad::detail {

void check_classifier(std::string_view op, const nn::Classifier& classifier);
/// The data set with the classifier's classes. It must have its task.
Dataset data_for(const nn::Classifier& classifier, const Dataset& dataset);
/// Returns `outputs`, which must be those of that many images.
Tensor checked_outputs(const nn::Classifier& classifier, Tensor outputs, std::int64_t images);
/// A batch of black inputs.
Tensor blank_batch(const nn::Classifier& classifier, std::int64_t size);
/// Writes only if it has to, as threads may share a model that is in evaluation mode.
void ensure_evaluation_mode(nn::Module& model);

/// The loss of each image, [N], for `targets` as a `Batch` has them.
Tensor image_losses(const nn::Classifier& classifier, const Tensor& outputs, const Tensor& targets,
                    double label_smoothing = 0);
/// Probabilities, or values in their own units and in the dtype of `outputs`.
Tensor meaning_of(const nn::Classifier& classifier, const Tensor& outputs);

/// Gives a classifier of values that has no scale yet the mean and deviation of the data's.
void fit_value_scale(const nn::Classifier& classifier, const Dataset& dataset);
/// What balanced training adds to the logits, [classes].
Tensor balancing_offsets(const Dataset& dataset);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/data/data_files.h>
#include <reelgrad/train/classifier.h>

#include <map>

namespace reelgrad::nn {

/// How one class or tag fared. For masks, the counts are of pixels. A ratio whose denominator is 0 is 0.
struct ClassMetrics {
  std::int64_t images = 0;
  /// Images that were taken for this class, and those of them that belong to it.
  std::int64_t predicted = 0;
  std::int64_t correct = 0;
  double precision = 0;
  double recall = 0;
  double f1 = 0;
  /// Intersection over union.
  double iou = 0;
};

/// How one value fared, in its own units.
struct ValueMetrics {
  double mean_absolute_error = 0;
  double root_mean_square_error = 0;
  /// The share of the true values' variance that is explained, or NaN if they have none.
  double r2 = 0;
};

struct Evaluation {
  /// The mean over the images, without label smoothing.
  double loss = 0;
  /// From 0 to 1: the share of the images whose class or whose every tag is right, or of the pixels.
  double accuracy = 0;
  /// For classes: each image's likeliest class, and its probability.
  std::vector<std::int64_t> predictions;
  std::vector<double> confidences;
  /// For classes: the mean recall of those that have images, so a rare class counts as much as a common one.
  double balanced_accuracy = 0;
  /// For all but values.
  std::vector<ClassMetrics> per_class = {};
  /// For each true class, how many of its images or pixels were taken for each class. Counts of 0 are left
  /// out.
  std::vector<std::map<std::int64_t, std::int64_t>> confusion = {};

  /// The one that `score_name` names. A mean leaves out what is neither in the data nor predicted.
  double score = 0;
  /// Of each image.
  std::vector<double> losses = {};
  /// For tags and values: what `predict` gives, [images, classes].
  std::vector<double> outputs = {};
  std::vector<ValueMetrics> per_value = {};
};

/// What chooses the best epoch: "balanced_accuracy", "f1", "mean_absolute_error" or "mean_iou".
std::string score_name(Task task);
/// Such as "accuracy 93.10%, balanced 92.80%" or "mean IoU 81.25%".
std::string score_text(Task task, double score, double accuracy);

/// Matches classes as `Dataset::with_classes` does. Puts the model in evaluation mode.
Evaluation evaluate(const Classifier& classifier, const Dataset& dataset);

struct ScoredData {
  Dataset dataset;
  /// A split, or "unseen" or "all" for data that has none.
  std::string name;
};
/// Opens data as the classifier needs it. By default that is the validation split, or else the test split, or
/// else all. Data without a validation split gives for it what training held out. Unless `split` is `train`,
/// images that the model has trained on are left out.
ScoredData open_data_to_score(const Classifier& classifier, const std::filesystem::path& path,
                              std::optional<Split> split = {}, DataOptions options = {});

}  // namespace reelgrad::nn

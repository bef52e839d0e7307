#include "train/src/task_rules.h"

#include <reelgrad/core/factory.h>
#include <reelgrad/ops.h>

#include <algorithm>
#include <cmath>

#include "core/src/check.h"
#include "data/src/pixels.h"

namespace reelgrad::detail {
namespace {

/// The error, in deviations of the value, up to which the loss is quadratic.
constexpr double small_value_error = 0.25;

Tensor scale_row(const std::vector<double>& values, DType dtype) { return tensor(values, {.dtype = dtype}); }

}  // namespace

void check_classifier(std::string_view op, const nn::Classifier& classifier) {
  check(classifier.model != nullptr && classifier.learnt != nullptr, "{}: the classifier has no model", op);
  check(!classifier.classes.empty(), "{}: the classifier has no classes", op);
  check(classifier.input_question.empty(), "{}: {}", op, classifier.input_question);
  check_preprocessing(op, classifier.preprocessing);
  check(classifier.task != Task::masks || classifier.classes.size() <= unlabelled_pixel,
        "{}: masks have at most {} classes", op, unlabelled_pixel);
  check(classifier.task != Task::masks || classifier.preprocessing.fit != Fit::crop,
        "{}: a mask covers its whole picture, so the fit must be stretch or pad, not crop", op);
  const nn::Learnt& learnt = *classifier.learnt;
  const size_t scaled = learnt.value_mean.size();
  check(scaled == learnt.value_std.size() && (scaled == 0 || scaled == classifier.classes.size()) &&
            std::ranges::all_of(learnt.value_std, [](double deviation) { return deviation > 0; }),
        "{}: each of the {} values needs a mean and a positive std", op, classifier.classes.size());
}

Dataset data_for(const nn::Classifier& classifier, const Dataset& dataset) {
  check(dataset.task() == classifier.task, "the model's task is {}, but the data's is {}",
        to_string(classifier.task), to_string(dataset.task()));
  return dataset.with_classes(classifier.classes);
}

Tensor checked_outputs(const nn::Classifier& classifier, Tensor outputs, int64_t images) {
  const Shape& input = classifier.preprocessing.image_shape;
  const int64_t classes = std::ssize(classifier.classes);
  const Shape wanted =
      classifier.task == Task::masks ? Shape{images, classes, input[1], input[2]} : Shape{images, classes};
  check(outputs.shape() == wanted,
        "the model turns {} images {} into {}, but there are {} classes, which need {}", images, input,
        outputs.shape(), classes, wanted);
  return outputs;
}

Tensor blank_batch(const nn::Classifier& classifier, int64_t size) {
  Shape shape = classifier.preprocessing.image_shape;
  shape.insert(0, size);
  return zeros(shape);
}

void ensure_evaluation_mode(nn::Module& model) {
  if (model.is_training()) model.eval();
}

Tensor image_losses(const nn::Classifier& classifier, const Tensor& outputs, const Tensor& targets,
                    double label_smoothing) {
  constexpr Reduction each = Reduction::none;
  const nn::Learnt& learnt = *classifier.learnt;
  switch (classifier.task) {
    case Task::classes:
      return cross_entropy(outputs, targets, {.reduction = each, .label_smoothing = label_smoothing});
    case Task::tags: {
      const Tensor smoothed = targets.to(outputs.dtype()) * (1 - label_smoothing) + label_smoothing / 2;
      return sum(binary_cross_entropy_with_logits(outputs, smoothed, {.reduction = each}), 1);
    }
    case Task::values: {
      Tensor scaled = targets.to(float64);
      if (!learnt.value_mean.empty())
        scaled = (scaled - scale_row(learnt.value_mean, float64)) / scale_row(learnt.value_std, float64);
      return mean(
          huber_loss(outputs, scaled.to(outputs.dtype()), {.reduction = each, .delta = small_value_error}),
          1);
    }
    case Task::masks: break;
  }
  const Tensor pixels = cross_entropy(
      outputs, targets.to(int64),
      {.ignore_index = unlabelled_pixel, .reduction = each, .label_smoothing = label_smoothing});
  const Tensor labelled = sum(ne(targets, int64_t{unlabelled_pixel}).to(outputs.dtype()), {1, 2});
  return sum(pixels, {1, 2}) / clamp(labelled, 1);
}

Tensor meaning_of(const nn::Classifier& classifier, const Tensor& outputs) {
  if (classifier.task != Task::values)
    return classifier.task == Task::tags ? sigmoid(outputs) : softmax(outputs, 1);
  const nn::Learnt& learnt = *classifier.learnt;
  if (learnt.value_mean.empty()) return outputs;
  return outputs * scale_row(learnt.value_std, outputs.dtype()) +
         scale_row(learnt.value_mean, outputs.dtype());
}

void fit_value_scale(const nn::Classifier& classifier, const Dataset& dataset) {
  nn::Learnt& learnt = *classifier.learnt;
  if (classifier.task != Task::values || !learnt.value_mean.empty()) return;
  // Welford's sums, which keep a small spread around a large mean.
  std::vector<double> means(dataset.classes().size()), squares(means.size());
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const std::vector<double> values = dataset.target(i).to_vector<double>();
    for (size_t c = 0; c < values.size(); ++c) {
      const double step = values[c] - means[c];
      means[c] += step / static_cast<double>(i + 1);
      squares[c] += step * (values[c] - means[c]);
    }
  }
  for (double& square : squares)
    square = square > 0 ? std::sqrt(square / static_cast<double>(dataset.size())) : 1;
  learnt.value_mean = std::move(means), learnt.value_std = std::move(squares);
}

// The offsets account for the classes' sizes, so the model does not learn them. Repeating rare images instead
// does little, as a network learns those by heart. The factor is a half because label smoothing keeps the
// logits close together, and the whole logarithm then overshoots.
Tensor balancing_offsets(const Dataset& dataset) {
  check(dataset.task() != Task::values, "train: balance is for classes, tags and masks, not for values");
  const std::vector<int64_t> sizes = dataset.class_sizes();
  const int64_t largest = std::ranges::max(sizes);
  std::vector<double> offsets(sizes.size());
  for (size_t c = 0; c < sizes.size(); ++c) {
    const int64_t rival = dataset.task() == Task::tags ? dataset.size() - sizes[c] : largest;
    if (sizes[c] > 0 && rival > 0)
      offsets[c] = 0.5 * std::log(static_cast<double>(sizes[c]) / static_cast<double>(rival));
  }
  return tensor(offsets);
}

}  // namespace reelgrad::detail

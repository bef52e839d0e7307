#include "train/src/scoring.h"

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/data/data_loader.h>
#include <reelgrad/ops/softmax.h>

#include <algorithm>
#include <cmath>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "data/src/pixels.h"
#include "train/src/read_ahead.h"

namespace reelgrad {
namespace detail {
namespace {

/// Writes only if it has to, as threads may share a model that is in evaluation mode.
void ensure_evaluation_mode(nn::Module& model) {
  if (model.is_training()) model.eval();
}

void check_logits(const nn::Classifier& classifier, const Tensor& logits, int64_t images) {
  check(logits.shape() == Shape{images, std::ssize(classifier.classes)},
        "the model turns {} images {} into {}, but there are {} classes", images,
        classifier.preprocessing.image_shape, logits.shape(), classifier.classes.size());
}

void add_class_metrics(nn::Evaluation& evaluation, const Dataset& dataset) {
  evaluation.per_class.resize(dataset.classes().size());
  evaluation.confusion.resize(dataset.classes().size());
  for (int64_t image = 0; image < dataset.size(); ++image) {
    const int64_t label = dataset.labels()[image], prediction = evaluation.predictions[image];
    ++evaluation.confusion[label][prediction];
    ++evaluation.per_class[label].images;
    ++evaluation.per_class[prediction].predicted;
    evaluation.per_class[label].correct += label == prediction ? 1 : 0;
  }
  const auto ratio = [](int64_t part, int64_t whole) {
    return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
  };
  double present = 0;
  for (nn::ClassMetrics& metrics : evaluation.per_class) {
    metrics.precision = ratio(metrics.correct, metrics.predicted);
    metrics.recall = ratio(metrics.correct, metrics.images);
    metrics.f1 = ratio(2 * metrics.correct, metrics.predicted + metrics.images);
    evaluation.balanced_accuracy += metrics.recall;
    present += metrics.images > 0 ? 1 : 0;
  }
  evaluation.balanced_accuracy /= present;
}

}  // namespace

void check_classifier(std::string_view op, const nn::Classifier& classifier) {
  check(classifier.model != nullptr, "{}: the classifier has no model", op);
  check(!classifier.classes.empty(), "{}: the classifier has no classes", op);
  check_preprocessing(op, classifier.preprocessing);
}

Tensor classifier_logits(const nn::Classifier& classifier, const Tensor& images) {
  Tensor logits = (*classifier.model)(images);
  check_logits(classifier, logits, images.size(0));
  return logits;
}

Tensor classifier_logits(const nn::Classifier& classifier, FrozenFeatures& features,
                         const std::vector<int64_t>& indices) {
  Tensor logits = features.logits(indices);
  check_logits(classifier, logits, std::ssize(indices));
  return logits;
}

std::optional<nn::Evaluation> score(const nn::Classifier& classifier, const Dataset& dataset,
                                    ProcessGroup& processes, const std::function<bool()>& should_stop,
                                    FrozenFeatures* features) {
  const auto guard = no_grad();
  ensure_evaluation_mode(*classifier.model);
  const Shape& shape = classifier.preprocessing.image_shape;
  const int64_t batch_size = std::clamp<int64_t>((1 << 20) / (shape[1] * shape[2]), 1, 128);
  const DataLoader loader(dataset, {.batch_size = batch_size, .preprocessing = classifier.preprocessing});
  ReadAhead batches(loader, 0, loader.size(), processes, dataset.streams());
  const int64_t classes = std::ssize(classifier.classes);

  // Each image's loss, prediction and confidence come from one process, and are 0 for the others.
  std::vector<double> results(3 * dataset.size());
  for (int64_t index = 0; index < loader.size(); ++index) {
    if (should_stop()) return {};
    const distributed::Share share = batches.share(index);
    if (share.size() == 0) continue;
    const Tensor logits = features != nullptr
                              ? classifier_logits(classifier, *features, batches.indices(index))
                              : classifier_logits(classifier, batches.images(index));
    const std::vector<double> log_probabilities = log_softmax(logits, 1).to_vector<double>();
    for (int64_t i = 0; i < share.size(); ++i) {
      const int64_t image = index * batch_size + share.begin + i;
      const double* row = log_probabilities.data() + i * classes;
      const double* best = std::max_element(row, row + classes);
      results[3 * image] = -row[dataset.labels()[image]];
      results[3 * image + 1] = static_cast<double>(best - row);
      results[3 * image + 2] = std::exp(*best);
    }
  }
  processes.sum(results);

  nn::Evaluation evaluation;
  for (int64_t image = 0; image < dataset.size(); ++image) {
    evaluation.loss += results[3 * image];
    evaluation.predictions.push_back(static_cast<int64_t>(results[3 * image + 1]));
    evaluation.confidences.push_back(results[3 * image + 2]);
    evaluation.accuracy += evaluation.predictions.back() == dataset.labels()[image] ? 1 : 0;
  }
  evaluation.loss /= static_cast<double>(dataset.size());
  evaluation.accuracy /= static_cast<double>(dataset.size());
  add_class_metrics(evaluation, dataset);
  return evaluation;
}

}  // namespace detail

nn::Evaluation nn::evaluate(const Classifier& classifier, const Dataset& dataset) {
  detail::check_classifier("evaluate", classifier);
  detail::check(dataset.size() > 0, "evaluate: the data set is empty");
  return detail::score(classifier, dataset.with_classes(classifier.classes), *detail::lone_process(),
                       [] { return false; })
      .value();
}

Tensor nn::predict(const Classifier& classifier, const std::vector<Tensor>& images) {
  detail::check_classifier("predict", classifier);
  const auto guard = no_grad();
  detail::ensure_evaluation_mode(*classifier.model);
  const Shape& shape = classifier.preprocessing.image_shape;
  const Tensor batch = empty({std::ssize(images), shape[0], shape[1], shape[2]});
  auto* inputs = batch.mutable_data<float>();
  detail::parallel_for(std::ssize(images), [&](int64_t i) {
    detail::write_input(images[i], classifier.preprocessing, {}, inputs + i * shape.numel());
  });
  return softmax(detail::classifier_logits(classifier, batch), 1);
}

}  // namespace reelgrad

#include "train/src/scoring.h"

#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/ops/reduce.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/check.h"
#include "train/src/read_ahead.h"
#include "train/src/task_rules.h"

namespace reelgrad {
namespace detail {
namespace {

double ratio_or_zero(double part, double whole) { return whole > 0 ? part / whole : 0; }

/// What the model made of each image. An image's numbers come from one process, and are 0 for the others.
class Tally {
 public:
  Tally(const nn::Classifier& classifier, const Dataset& dataset)
      : classifier_(classifier),
        dataset_(dataset),
        classes_(std::ssize(classifier.classes)),
        losses_(dataset.size()),
        numbers_(classifier.task == Task::masks     ? classes_ * classes_
                 : classifier.task == Task::classes ? 2 * dataset.size()
                                                    : classes_ * dataset.size()) {}

  /// For the images from `first` on.
  void add(int64_t first, const Tensor& outputs, const Tensor& targets) {
    std::ranges::copy(image_losses(classifier_, outputs, targets).to_vector<double>(),
                      losses_.begin() + first);
    if (classifier_.task == Task::masks) {
      const std::vector<int64_t> found = argmax(outputs, 1).to_vector<int64_t>();
      const std::vector<std::uint8_t> truth = targets.to_vector<std::uint8_t>();
      for (size_t i = 0; i < truth.size(); ++i) {
        if (truth[i] != unlabelled_pixel) ++numbers_[truth[i] * classes_ + found[i]];
      }
      return;
    }
    const std::vector<double> rows = meaning_of(classifier_, outputs.to(float64)).to_vector<double>();
    if (classifier_.task != Task::classes) {
      std::ranges::copy(rows, numbers_.begin() + first * classes_);
      return;
    }
    for (int64_t i = 0; i < outputs.size(0); ++i) {
      const double *row = &rows[i * classes_], *best = std::max_element(row, row + classes_);
      numbers_[2 * (first + i)] = static_cast<double>(best - row), numbers_[2 * (first + i) + 1] = *best;
    }
  }

  nn::Evaluation total(ProcessGroup& processes) && {
    processes.sum(losses_);
    processes.sum(numbers_);
    result_.loss =
        std::accumulate(losses_.begin(), losses_.end(), 0.0) / static_cast<double>(dataset_.size());
    result_.losses = std::move(losses_);
    switch (classifier_.task) {
      case Task::classes: total_classes(); break;
      case Task::tags: total_tags(); break;
      case Task::values: total_values(); break;
      case Task::masks: total_masks(); break;
    }
    return std::move(result_);
  }

 private:
  void total_classes() {
    result_.confusion.resize(classes_);
    for (int64_t i = 0; i < dataset_.size(); ++i) {
      result_.predictions.push_back(static_cast<int64_t>(numbers_[2 * i]));
      result_.confidences.push_back(numbers_[2 * i + 1]);
      ++result_.confusion[dataset_.labels()[i]][result_.predictions.back()];
    }
    count_from_confusion();
    result_.score = result_.balanced_accuracy = mean_ratio(&nn::ClassMetrics::recall, false);
  }

  void total_masks() {
    result_.confusion.resize(classes_);
    for (int64_t i = 0; i < classes_ * classes_; ++i) {
      if (numbers_[i] > 0) result_.confusion[i / classes_][i % classes_] = static_cast<int64_t>(numbers_[i]);
    }
    count_from_confusion();
    result_.score = mean_ratio(&nn::ClassMetrics::iou, true);
  }

  void total_tags() {
    result_.per_class.resize(classes_);
    for (int64_t i = 0; i < dataset_.size(); ++i) {
      const std::vector<float> truth = dataset_.target(i).to_vector<float>();
      bool all_right = true;
      for (int64_t c = 0; c < classes_; ++c) {
        const bool has = truth[c] > 0.5F, found = numbers_[i * classes_ + c] > 0.5;
        nn::ClassMetrics& tag = result_.per_class[c];
        tag.images += has ? 1 : 0, tag.predicted += found ? 1 : 0, tag.correct += has && found ? 1 : 0;
        all_right = all_right && has == found;
      }
      result_.accuracy += all_right ? 1 : 0;
    }
    result_.accuracy /= static_cast<double>(dataset_.size());
    result_.outputs = std::move(numbers_);
    result_.score = mean_ratio(&nn::ClassMetrics::f1, true);
  }

  void total_values() {
    std::vector<int64_t> all(dataset_.size());
    std::iota(all.begin(), all.end(), int64_t{0});
    const std::vector<double> truth = dataset_.targets(all).to_vector<double>();
    const auto count = static_cast<double>(dataset_.size());
    for (int64_t c = 0; c < classes_; ++c) {
      double shift = 0, errors = 0, squares = 0, spread = 0;  // `shift` is the mean's, from the first value
      for (const int64_t i : all) shift += (truth[i * classes_ + c] - truth[c]) / count;
      for (const int64_t i : all) {
        const double value = truth[i * classes_ + c], error = numbers_[i * classes_ + c] - value;
        errors += std::abs(error), squares += error * error, spread += std::pow(value - truth[c] - shift, 2);
      }
      result_.per_value.push_back(
          {errors / count, std::sqrt(squares / count), spread > 0 ? 1 - squares / spread : NAN});
      result_.score += errors / count / static_cast<double>(classes_);
    }
    result_.outputs = std::move(numbers_);
  }

  void count_from_confusion() {
    result_.per_class.resize(classes_);
    double all = 0, right = 0;
    for (int64_t label = 0; label < classes_; ++label) {
      for (const auto& [prediction, count] : result_.confusion[label]) {
        result_.per_class[label].images += count;
        result_.per_class[prediction].predicted += count;
        result_.per_class[label].correct += prediction == label ? count : 0;
      }
      all += static_cast<double>(result_.per_class[label].images);
      right += static_cast<double>(result_.per_class[label].correct);
    }
    result_.accuracy = ratio_or_zero(right, all);
  }

  /// Fills in each class's ratios, and averages one over the classes that have images, `or_predictions`.
  double mean_ratio(double nn::ClassMetrics::*ratio, bool or_predictions) {
    double total = 0, present = 0;
    for (nn::ClassMetrics& each : result_.per_class) {
      const auto correct = static_cast<double>(each.correct), images = static_cast<double>(each.images),
                 predicted = static_cast<double>(each.predicted);
      each.precision = ratio_or_zero(correct, predicted);
      each.recall = ratio_or_zero(correct, images);
      each.f1 = ratio_or_zero(2 * correct, predicted + images);
      each.iou = ratio_or_zero(correct, predicted + images - correct);
      total += each.*ratio;
      present += images > 0 || (or_predictions && predicted > 0) ? 1 : 0;
    }
    return ratio_or_zero(total, present);
  }

  const nn::Classifier& classifier_;
  const Dataset& dataset_;
  const int64_t classes_;
  std::vector<double> losses_;
  // Classes: each image's prediction and confidence. Tags and values: its outputs. Masks: the confusion
  // matrix.
  std::vector<double> numbers_;
  nn::Evaluation result_;
};

}  // namespace

std::optional<nn::Evaluation> score(const nn::Classifier& classifier, const Dataset& dataset,
                                    ProcessGroup& processes, const ScoringOptions& options) {
  const auto guard = no_grad();
  ensure_evaluation_mode(*classifier.model);
  const Shape& shape = classifier.preprocessing.image_shape;
  const int64_t batch_size = std::clamp<int64_t>((1 << 20) / (shape[1] * shape[2]), 1, options.batch_size);
  const DataLoader loader(dataset, {.batch_size = batch_size, .preprocessing = classifier.preprocessing});
  ReadAhead batches(loader, 0, loader.size(), processes, dataset.streams());
  Tally tally(classifier, dataset);
  for (int64_t index = 0; index < loader.size(); ++index) {
    if (options.should_stop && options.should_stop()) return {};
    const std::vector<int64_t> share = batches.indices(index);
    if (share.empty()) continue;
    const Batch batch =
        options.features != nullptr ? Batch{{}, dataset.targets(share)} : batches.batch(index);
    const Tensor outputs =
        options.features != nullptr ? options.features->logits(share) : (*classifier.model)(batch.images);
    tally.add(share[0], checked_outputs(classifier, outputs, std::ssize(share)), batch.labels);
  }
  return std::move(tally).total(processes);
}

}  // namespace detail

std::string nn::score_name(Task task) {
  constexpr std::array<const char*, 4> names = {"balanced_accuracy", "f1", "mean_absolute_error", "mean_iou"};
  return names.at(static_cast<size_t>(task));
}

std::string nn::score_text(Task task, double score, double accuracy) {
  if (task == Task::values) return fmt::format("mean absolute error {:.5g}", score);
  if (task == Task::classes)
    return fmt::format("accuracy {:.2f}%, balanced {:.2f}%", 100 * accuracy, 100 * score);
  return fmt::format("mean {} {:.2f}%", task == Task::tags ? "F1" : "IoU", 100 * score);
}

nn::Evaluation nn::evaluate(const Classifier& classifier, const Dataset& dataset) {
  detail::check_classifier("evaluate", classifier);
  detail::check(dataset.size() > 0, "evaluate: the data set is empty");
  return detail::score(classifier, detail::data_for(classifier, dataset), *detail::lone_process()).value();
}

}  // namespace reelgrad

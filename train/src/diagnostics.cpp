#include <reelgrad/train/diagnostics.h>

#include <algorithm>
#include <unordered_map>

#include "core/src/check.h"

namespace reelgrad {
namespace detail {
namespace {

/// Such as `"a", "b" and 7 more`.
std::string few_names(const std::vector<std::string>& names) {
  constexpr size_t most = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), most); ++i)
    text += fmt::format("{}\"{}\"", i > 0 ? ", " : "", names[i]);
  return names.size() > most ? fmt::format("{} and {} more", text, names.size() - most) : text;
}

struct Sighting {
  const Dataset* dataset;
  int64_t index;

  /// Empty for the other tasks.
  std::string class_name() const {
    return dataset->task() == Task::classes ? dataset->classes()[dataset->labels()[index]] : "";
  }
  std::string name() const { return dataset->name(index); }
};

void warn_of_conflicts(const Dataset& train, const Dataset& validation, std::vector<std::string>& warnings) {
  std::unordered_map<std::uint64_t, Sighting> first_seen;
  int64_t conflicts = 0;
  std::string example;
  for (const Dataset* dataset : {&train, &validation}) {
    const std::vector<std::uint64_t> fingerprints = dataset->fingerprints();
    for (int64_t i = 0; i < dataset->size(); ++i) {
      const Sighting image = {dataset, i};
      const Sighting& first = first_seen.emplace(fingerprints[i], image).first->second;
      if (first.class_name() != image.class_name() && conflicts++ == 0) {
        example = fmt::format(R"({} in "{}" and {} in "{}")", image.name(), image.class_name(), first.name(),
                              first.class_name());
      }
    }
    check(first_seen.size() > 1 || dataset->size() < 2,
          "all {} training images come out the same at the size {}, so there is nothing to learn from them",
          dataset->size(), dataset->image_shape());
  }
  if (conflicts > 0) {
    warnings.push_back(
        fmt::format("identical images lie in two classes, {} in all; for example {}", conflicts, example));
  }
}

}  // namespace
}  // namespace detail

std::vector<std::string> nn::data_warnings(const TrainingData& data) {
  const std::vector<std::string>& classes = data.train.classes();
  const Dataset validation = data.validation.with_classes(classes);
  std::vector<std::string> warnings;
  detail::warn_of_conflicts(data.train, validation, warnings);

  const std::vector<int64_t> trained = data.train.class_sizes(), validated = validation.class_sizes();
  std::vector<std::string> unscored;
  for (size_t c = 0; c < classes.size(); ++c) {
    if (trained[c] > 0 && validated[c] == 0) unscored.push_back(classes[c]);
  }
  if (!unscored.empty())
    warnings.push_back("no validation image shows how well these classes are learnt: " +
                       detail::few_names(unscored));
  return warnings;
}

std::optional<std::string> nn::imbalance_warning(const Dataset& dataset) {
  if (dataset.size() == 0 || dataset.task() != Task::classes) return {};
  const std::vector<int64_t> sizes = dataset.class_sizes();
  const size_t largest = std::max_element(sizes.begin(), sizes.end()) - sizes.begin();
  size_t smallest = largest;
  for (size_t c = 0; c < sizes.size(); ++c) {
    if (sizes[c] > 0 && sizes[c] < sizes[smallest]) smallest = c;
  }
  if (sizes[largest] < 3 * sizes[smallest]) return {};
  return fmt::format(R"(the classes are far from even: "{}" has {} images, and "{}" has {})",
                     dataset.classes()[largest], sizes[largest], dataset.classes()[smallest],
                     sizes[smallest]);
}

std::optional<std::string> nn::unpredicted_warning(const Classifier& classifier,
                                                   const Evaluation& evaluation) {
  std::vector<std::string> names;
  for (size_t c = 0; c < evaluation.per_class.size(); ++c) {
    if (evaluation.per_class[c].images > 0 && evaluation.per_class[c].predicted == 0)
      names.push_back(classifier.classes.at(c));
  }
  if (names.empty()) return {};
  return "the model never predicts " + detail::few_names(names);
}

}  // namespace reelgrad

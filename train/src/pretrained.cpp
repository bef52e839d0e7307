// Loading weights whose head may be another.

#include "train/src/pretrained.h"

#include <fmt/ranges.h>
#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/src/check.h"
#include "train/src/task_rules.h"

namespace reelgrad {
namespace detail {
namespace {

/// The child of the model that holds a key.
std::string holder_of(const std::string& key) { return key.substr(0, key.find('.')); }

/// Gives `weights` the model's own head wherever theirs does not fit. Returns the holders of the keys that it
/// dropped, or nothing if their head fits.
std::optional<std::set<std::string>> swap_other_head(const nn::Module& model, StateDict& weights) {
  const StateDict own = model.state_dict();
  const std::vector<std::string> outputs = output_keys(model);
  const auto fits = [&](const std::string& key) {
    return weights.contains(key) && weights.at(key).shape() == own.at(key).shape();
  };
  if (std::ranges::all_of(outputs, fits)) return {};

  // A head may have further layers in its holder. An imported model's names do not show such a thing.
  const bool is_flat = dynamic_cast<const OnnxModel*>(&model) != nullptr;
  const std::vector<std::string> head = nn::classifier_head_keys(model);
  const std::string head_holder = holder_of(head[0]);
  const auto is_head = [&](const std::string& key) {
    return is_flat && head == outputs ? std::ranges::count(head, key) > 0 : holder_of(key) == head_holder;
  };
  std::set<std::string> backbone, dropped;
  for (const auto& entry : own) {
    if (!is_head(entry.first)) backbone.insert(holder_of(entry.first));
  }
  // A key that the backbone lacks within one of its own children shows a deeper model, not another head.
  std::erase_if(weights, [&](const auto& entry) {
    const bool foreign = !own.contains(entry.first) && !backbone.contains(holder_of(entry.first));
    if (foreign) dropped.insert(holder_of(entry.first));
    return foreign;
  });
  for (const auto& [key, values] : own) {
    if (is_head(key) && (!fits(key) || std::ranges::count(outputs, key) > 0)) weights[key] = values;
  }
  return dropped;
}

/// For each of the classifier's classes, its row in the source's head or -1.
std::vector<int64_t> source_rows(const nn::Classifier& classifier, const nn::Classifier& source) {
  const int64_t count = std::ssize(classifier.classes);
  std::vector<int64_t> rows(count, -1);
  if (source.task != classifier.task) return rows;
  const std::vector<std::string> numbers = numbered_classes(count);
  const bool unnamed = source.classes == numbers || classifier.classes == numbers;
  // Numbers name the same classes only where there are as many.
  if (classifier.classes == numbers && source.classes != numbers &&
      source.classes == numbered_classes(std::ssize(source.classes)))
    return rows;
  rows = match_classes(classifier.classes, source.classes);
  if (unnamed && std::ssize(source.classes) == count && std::ranges::max(rows) < 0)
    std::iota(rows.begin(), rows.end(), int64_t{0});
  return rows;
}

/// Whether two values have scales that are near enough for that.
bool has_same_units(const nn::Learnt& from, int64_t source, const nn::Learnt& to, int64_t target) {
  constexpr double near = 10;
  if (from.value_mean.empty() || to.value_mean.empty()) return false;
  const double ratio = from.value_std[source] / to.value_std[target];
  return ratio < near && ratio > 1 / near &&
         std::abs(from.value_mean[source] - to.value_mean[target]) < near * to.value_std[target];
}

/// Gives the head of `weights` the classifier's classes. Those that the source lacks get the classifier's own
/// rows. Returns how many it had.
int64_t match_head_rows(const nn::Classifier& classifier, const nn::Classifier& source, StateDict& weights) {
  const auto guard = no_grad();
  const StateDict own = classifier.model->state_dict();
  const std::vector<int64_t> rows = source_rows(classifier, source);
  const nn::Learnt &from = *source.learnt, &to = *classifier.learnt;
  const std::vector<std::string> keys = output_keys(*classifier.model);
  for (const std::string& key : keys) {
    if (!weights.contains(key)) return 0;
    Shape shape = own.at(key).shape();
    if (shape[0] != std::ssize(rows)) return classifier.classes == source.classes ? std::ssize(rows) : 0;
    shape[0] = std::ssize(source.classes);
    if (weights.at(key).shape() != shape) return 0;
  }
  for (const std::string& key : keys) {
    const Tensor merged = own.at(key).clone();
    for (int64_t c = 0; c < std::ssize(rows); ++c) {
      if (rows[c] < 0) continue;
      Tensor row = weights.at(key).select(0, rows[c]).to(merged.dtype());
      if (has_same_units(from, rows[c], to, c)) {  // it goes on giving the same value
        const double shift = merged.dim() == 1 ? from.value_mean[rows[c]] - to.value_mean[c] : 0;
        row = row * (from.value_std[rows[c]] / to.value_std[c]) + shift / to.value_std[c];
      }
      merged.select(0, c).copy_(row);
    }
    weights[key] = merged;
  }
  return std::ranges::count_if(rows, [](int64_t row) { return row >= 0; });
}

void drop_dotted_keys(StateDict& weights) {
  std::erase_if(weights,
                [](const auto& entry) { return entry.first.starts_with('.'); });  // a model file's own
}

}  // namespace

std::vector<std::string> output_keys(const nn::Module& model) {
  if (dynamic_cast<const OnnxModel*>(&model) == nullptr) return nn::head_keys(model);
  const auto layers = nn::layer_keys(model);
  check(!layers.empty(), "head_keys: the ONNX model has no parameters");
  return layers.back();
}

std::string drop_key_prefix(StateDict& weights) {
  for (const std::string prefix : {"module.", "_orig_mod.", "model.", "net.", "backbone.", "encoder."}) {
    const auto has_it = [&](const auto& entry) { return entry.first.starts_with(prefix); };
    if (weights.empty() || !std::all_of(weights.begin(), weights.end(), has_it)) continue;
    StateDict shorter;
    for (const auto& entry : weights) shorter[entry.first.substr(prefix.size())] = entry.second;
    weights = std::move(shorter);
    return prefix + drop_key_prefix(weights);
  }
  return "";
}

}  // namespace detail

bool nn::load_pretrained(Module& model, StateDict weights) {
  detail::drop_dotted_keys(weights);
  const bool kept_head = !detail::swap_other_head(model, weights);
  model.load_state_dict(weights);
  return kept_head;
}

Preprocessing nn::pretrained_preprocessing(Preprocessing input, std::string_view architecture,
                                           const ClassifierFile& file, const std::filesystem::path& path) {
  const Shape shape = input.image_shape;
  if (const std::optional<Classifier> source = classifier_from_metadata(file.metadata, path)) {
    input = source->preprocessing;
  } else if (architecture != onnx_architecture) {
    StateDict weights = file.tensors;
    detail::drop_key_prefix(weights);
    const PretrainedInput likely = pretrained_input(architecture, weights);
    if (!likely.mean.empty()) input.mean = likely.mean, input.std = likely.std;
  }
  input.image_shape = shape;
  detail::check(std::ssize(input.mean) == shape[0], "the weights are for images of {} channels, not {}",
                input.mean.size(), shape[0]);
  return input;
}

nn::PretrainedChanges nn::load_pretrained(Classifier& classifier, ClassifierFile file,
                                          const std::filesystem::path& path) {
  detail::check(classifier.model != nullptr, "load_pretrained: the classifier has no model");
  Module& model = *classifier.model;
  StateDict& weights = file.tensors;
  detail::drop_dotted_keys(weights);
  PretrainedChanges changes;
  if (!weights.contains(model.named_parameters().at(0).first)) {
    if (const std::string prefix = detail::drop_key_prefix(weights); !prefix.empty())
      changes.notes.push_back(fmt::format("dropped the prefix \"{}\" from the keys of the weights", prefix));
  }
  const std::optional<Classifier> source = classifier_from_metadata(file.metadata, path);
  const int64_t count = std::ssize(classifier.classes);
  const bool had_head = weights.contains(detail::output_keys(model)[0]);
  int64_t kept = source && count > 0 ? detail::match_head_rows(classifier, *source, weights) : count;
  const auto dropped = detail::swap_other_head(model, weights);
  model.load_state_dict(weights);

  kept = dropped ? 0 : kept;
  changes.loaded_whole_head = !dropped && kept == count;
  if (dropped && !dropped->empty())
    changes.notes.push_back(fmt::format("dropped the head of the weights: {}", fmt::join(*dropped, ", ")));
  const std::string what = classifier.task == Task::masks ? "classes" : to_string(classifier.task);
  if (kept == 0) {
    changes.notes.push_back(fmt::format(
        "{} for {} {}", had_head ? "replaced the head by a new one" : "added a new head", count, what));
  } else if (source && source->classes != classifier.classes) {
    changes.notes.push_back(fmt::format("kept the head's rows for {} of the {} {}; the weights had {}", kept,
                                        count, what, source->classes.size()));
  }
  classifier.pretrained = true;
  if (source) classifier.learnt->images = source->learnt->images;
  if (Learnt& learnt = *classifier.learnt;
      source && kept > 0 && learnt.value_mean.empty() && !source->learnt->value_mean.empty()) {
    for (const int64_t row : detail::source_rows(classifier, *source)) {
      learnt.value_mean.push_back(row >= 0 ? source->learnt->value_mean[row] : 0);
      learnt.value_std.push_back(row >= 0 ? source->learnt->value_std[row] : 1);
    }
  }
  return changes;
}

}  // namespace reelgrad

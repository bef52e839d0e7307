#include <fmt/ranges.h>
#include <reelgrad/core/random.h>
#include <reelgrad/train/fine_tune.h>
#include <reelgrad/train/starting_point.h>

#include "core/src/check.h"
#include "train/src/mask_decoder.h"
#include "train/src/pretrained.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {
namespace {

/// FNV-1a of the start of each tensor, with int32 as int64. Checkpoints hold it, so it must not change.
std::string fingerprint_of(const StateDict& weights) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const auto& entry : weights) {
    const Tensor values = entry.second.dtype() == int32 ? entry.second.to(int64) : entry.second;
    const auto* bytes = static_cast<const std::uint8_t*>(values.data_ptr());
    const std::int64_t count = std::min<std::int64_t>(values.numel() * element_size(values.dtype()), 4096);
    for (std::int64_t i = 0; i < count; ++i) hash = (hash ^ bytes[i]) * 0x100000001b3;
  }
  return std::to_string(hash);
}

void override_per_channel(std::vector<double>& values, const std::vector<double>& given, const char* flag) {
  detail::check(given.size() <= 1 || given.size() == values.size(),
                "{} has {} values, but needs one, or one for each of {} channels", flag, given.size(),
                values.size());
  for (size_t c = 0; c < values.size() && !given.empty(); ++c) values[c] = given[c % given.size()];
}

}  // namespace

StartingPoint::StartingPoint(ModelRecipe recipe)
    : recipe_(std::move(recipe)), fingerprint_(fingerprint_of({})) {
  if (!recipe_.on_note) recipe_.on_note = [](const std::string&) {};
  const bool is_onnx =
      !is_ready_made(recipe_.model) || std::filesystem::path(recipe_.model).extension() == ".onnx";
  detail::check(!recipe_.freeze || is_onnx || !recipe_.init.empty(),
                "--freeze needs weights from --init, or an ONNX file as --model");
  detail::check(is_onnx || (!recipe_.bgr && recipe_.features.empty()),
                "--bgr and --features are for an ONNX file as --model");
  if (!recipe_.init.empty()) read_init(is_onnx);
  if (is_onnx) read_onnx();
}

void StartingPoint::read_init(bool is_onnx) {
  init_ = read_classifier_file(recipe_.init);
  fingerprint_ = fingerprint_of(init_.tensors);
  if (const std::optional<Classifier> source = classifier_from_metadata(init_.metadata, recipe_.init)) {
    detail::check(source->architecture == (is_onnx ? onnx_architecture : recipe_.model),
                  "--init {} holds a {} model, but --model is {}", recipe_.init.string(),
                  source->architecture, recipe_.model);
    known_input_ = source->preprocessing;
    history_ = source->learnt->images;
  } else if (!is_onnx) {
    StateDict weights = init_.tensors;
    detail::drop_key_prefix(weights);
    likely_input_ = pretrained_input(recipe_.model, weights);
  }
}

void StartingPoint::read_onnx() {
  needs_head_ = !std::filesystem::exists(recipe_.resumed);
  if (!needs_head_) {
    imported_ = load_classifier(recipe_.resumed);
  } else if (known_input_) {
    imported_ = unpack_classifier(init_, recipe_.init);
    if (recipe_.image_size)
      std::ranges::copy(*recipe_.image_size, imported_->preprocessing.image_shape.begin() + 1);
    recipe_.on_note("the graph is that of --init, which holds its own");
  } else {
    ImportedClassifier file = import_classifier(recipe_.model, {.image_size = recipe_.image_size,
                                                                .mean = recipe_.mean,
                                                                .std = recipe_.std,
                                                                .bgr = recipe_.bgr,
                                                                .features = recipe_.features,
                                                                .as_version_0_2 = recipe_.as_version_0_2});
    for (const std::string& note : file.notes) recipe_.on_note(note);
    imported_ = std::move(file.classifier);
  }
  if (known_input_) return;
  known_input_ = imported_->preprocessing;
  history_ = imported_->learnt->images;
}

Fit StartingPoint::fit() const {
  return recipe_.fit.value_or(known_input_ ? known_input_->fit : Fit::stretch);
}

DataOptions StartingPoint::data_options(DataOptions options) const {
  options.fit = fit();
  options.history = history_;
  if (likely_input_.image_side > 0) options.max_default_side = likely_input_.image_side;
  options.image_size = recipe_.image_size;
  if (!options.image_size && known_input_)
    options.image_size = {known_input_->image_shape[1], known_input_->image_shape[2]};
  return options;
}

/// Pretrained weights keep the channels and, where it is known, the normalisation that they were trained
/// with.
Preprocessing StartingPoint::preprocessing_for(const Dataset& train) const {
  Shape shape = train.image_shape();
  if (known_input_ && known_input_->image_shape[1] == 1 && shape[1] == 1) {
    detail::check(train.image(0).size(1) == 1,
                  "the model takes signals, so the data must be arrays [N, channels, 1, length], "
                  "but it has images {}",
                  train.image(0).shape());
  }
  if (likely_input_.channels > 0) shape[0] = likely_input_.channels;
  if (known_input_) shape[0] = known_input_->image_shape[0];
  Preprocessing input = known_input_ ? Preprocessing{shape, known_input_->mean, known_input_->std}
                        : likely_input_.mean.empty()
                            ? fit_preprocessing(train, shape, fit())
                            : Preprocessing{shape, likely_input_.mean, likely_input_.std};
  input.fit = fit();
  input.pixel_scale = train.has_pixel_scale();
  override_per_channel(input.mean, recipe_.mean, "--mean");
  override_per_channel(input.std, recipe_.std, "--std");
  if (!likely_input_.mean.empty()) {
    const bool given = !recipe_.mean.empty() || !recipe_.std.empty();
    recipe_.on_note(fmt::format("mean {} and std {}{}", input.mean, input.std,
                                given ? "" : " are ImageNet's; --mean and --std set others"));
  }
  return input;
}

Classifier StartingPoint::classifier_for(const Dataset& train) const {
  const Preprocessing input = preprocessing_for(train);
  manual_seed(recipe_.seed);
  Classifier classifier = imported_
                              ? *imported_
                              : Classifier{detail::make_task_model(recipe_.model, input.image_shape,
                                                                   std::ssize(train.classes()), train.task()),
                                           recipe_.model, train.classes(), input, train.task()};
  classifier.preprocessing = input;
  classifier.pretrained = imported_.has_value();
  if (needs_head_) {
    const std::string change = replace_head(classifier, train.classes(), train.task());
    if (recipe_.init.empty()) recipe_.on_note(change);  // or else `load_pretrained` says it
  }
  detail::fit_value_scale(classifier, detail::data_for(classifier, train));
  try {
    const PretrainedChanges changes =
        recipe_.init.empty() ? PretrainedChanges() : load_pretrained(classifier, init_, recipe_.init);
    for (const std::string& note : changes.notes) recipe_.on_note(note);
  } catch (const ArgumentError& error) {
    detail::fail("--init {} does not fit {}: {}", recipe_.init.string(), recipe_.model, error.what());
  }
  classifier.learnt->images = history_;
  if (recipe_.freeze) freeze_backbone(*classifier.model);
  return classifier;
}

}  // namespace reelgrad::nn

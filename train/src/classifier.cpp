#include <reelgrad/core/random.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/train/classifier.h>

#include <algorithm>

#include "data/src/pixels.h"
#include "io/src/json.h"
#include "nn/src/layer_list.h"
#include "train/src/rng_guard.h"
#include "train/src/scoring.h"

namespace reelgrad::nn {
namespace {

constexpr std::string_view model_format_version = "1";

/// The metadata of a model file, whose lists are JSON.
struct ModelMetadata {
  const Metadata& values;
  const std::filesystem::path& path;

  const std::string& text(const char* key) const {
    detail::check_file(values.contains(key), path, "its metadata has no \"{}\"", key);
    return values.at(key);
  }

  template <class T>
  std::vector<T> list(const char* key, bool (detail::Json::*is_element)() const, const char* elements) const {
    const detail::Json json = detail::parse_json(text(key), path, fmt::format("metadata \"{}\"", key));
    detail::check_file(json.is_array() && std::all_of(json.begin(), json.end(), std::mem_fn(is_element)),
                       path, "metadata \"{}\" is not a list of {}", key, elements);
    return json.get<std::vector<T>>();
  }
};

int64_t count_values(const StateDict& state) {
  int64_t count = 0;
  for (const auto& entry : state) count += entry.second.numel();
  return count;
}

/// Some models grow with their input, so large inputs are approached in steps. Damaged metadata then cannot
/// ask for much more memory than the weights take.
Sequential make_saved_model(const Classifier& classifier, const StateDict& weights) {
  const detail::RngGuard keep_random_numbers;
  const Shape& shape = classifier.preprocessing.image_shape;
  if (detail::is_layer_list(classifier.architecture)) {
    return detail::build_layer_list(classifier.architecture, shape, std::ssize(classifier.classes),
                                    count_values(weights));
  }
  for (int64_t side = 256;; side *= 2) {
    const Shape step = {shape[0], std::min(shape[1], side), std::min(shape[2], side)};
    Sequential model = make_model(classifier.architecture, step, std::ssize(classifier.classes));
    if (step == shape) return model;
    detail::check(count_values(model.state_dict()) <= 2 * count_values(weights),
                  "it has too few weights for {} with images {}", classifier.architecture, shape);
  }
}

Classifier read_classifier(const std::filesystem::path& path, const std::shared_ptr<Module>& model) {
  Metadata metadata;
  const StateDict weights = load(path, metadata);
  std::optional<Classifier> classifier = classifier_from_metadata(metadata, path);
  if (!classifier) {
    detail::fail_file(path, "is not a reelgrad model: its metadata names no architecture and classes");
  }
  try {
    classifier->model = model ? model : AnyModule(make_saved_model(*classifier, weights)).ptr();
    classifier->model->load_state_dict(weights);
  } catch (const ArgumentError& error) {
    detail::fail_file(path, "{}", error.what());
  }
  classifier->model->eval();
  return *classifier;
}

}  // namespace

Classifier make_classifier(std::string_view architecture, const Dataset& dataset) {
  return {AnyModule(make_model(architecture, dataset.image_shape(), std::ssize(dataset.classes()))).ptr(),
          std::string(architecture), dataset.classes(), fit_preprocessing(dataset, dataset.image_shape())};
}

void save_classifier(const Classifier& classifier, const std::filesystem::path& path) {
  detail::check_classifier("save_classifier", classifier);
  for (const std::string& name : classifier.classes) detail::check_class_name(name);
  const Preprocessing& input = classifier.preprocessing;
  const std::vector<int64_t> input_size(input.image_shape.begin(), input.image_shape.end());
  Metadata metadata = {{"format", "pt"},  // tells Python's loaders that the layout is PyTorch's
                       {"format_version", std::string(model_format_version)},
                       {"architecture", classifier.architecture},
                       {"classes", detail::json_text(classifier.classes)},
                       {"input_size", detail::json_text(input_size)},
                       {"mean", detail::json_text(input.mean)},
                       {"std", detail::json_text(input.std)}};
  if (input.fit != Fit::stretch) metadata["fit"] = to_string(input.fit);
  if (!input.pixel_scale) metadata["pixel_scale"] = "unknown";
  save(classifier.model->state_dict(), path, metadata);
}

std::optional<Classifier> classifier_from_metadata(const Metadata& metadata,
                                                   const std::filesystem::path& path) {
  if (!metadata.contains("format_version") || !metadata.contains("architecture")) return {};
  const ModelMetadata fields = {metadata, path};
  detail::check_file(fields.text("format_version") == model_format_version, path,
                     "has format version {:.20}, but this reelgrad reads version {}",
                     fields.text("format_version"), model_format_version);
  using detail::Json;
  try {
    Classifier classifier = {nullptr,
                             fields.text("architecture"),
                             fields.list<std::string>("classes", &Json::is_string, "strings"),
                             {fields.list<int64_t>("input_size", &Json::is_number_unsigned, "sizes"),
                              fields.list<double>("mean", &Json::is_number, "numbers"),
                              fields.list<double>("std", &Json::is_number, "numbers")}};
    if (metadata.contains("fit")) classifier.preprocessing.fit = parse_fit(fields.text("fit"));
    classifier.preprocessing.pixel_scale = !metadata.contains("pixel_scale");
    detail::check_preprocessing("metadata", classifier.preprocessing);
    detail::check(std::ssize(classifier.classes) <= max_classes, "it has {} classes, and the limit is {}",
                  classifier.classes.size(), max_classes);
    return classifier;
  } catch (const ArgumentError& error) {
    detail::fail_file(path, "{}", error.what());
  }
}

Classifier load_classifier(const std::filesystem::path& path) { return read_classifier(path, nullptr); }

Classifier load_classifier(const std::filesystem::path& path, const AnyModule& model) {
  return read_classifier(path, model.ptr());
}

bool load_pretrained(Module& model, StateDict weights) {
  const StateDict own = model.state_dict();
  bool kept_head = true;
  const std::vector<std::string> head = head_keys(model);
  const bool headless =
      std::none_of(head.begin(), head.end(), [&](const auto& key) { return weights.contains(key); });
  for (const std::string& key : head) {
    const auto found = weights.find(key);
    const bool other_classes =
        found != weights.end() && found->second.dim() > 0 && found->second.size(0) != own.at(key).size(0);
    if (!headless && !other_classes) continue;
    weights[key] = own.at(key);
    kept_head = false;
  }
  model.load_state_dict(weights);
  return kept_head;
}

void freeze_backbone(Module& model) {
  const std::vector<std::string> head = head_keys(model);
  for (const auto& [name, parameter] : model.named_parameters()) {
    parameter.requires_grad_(std::find(head.begin(), head.end(), name) != head.end());
  }
}

void enter_training_mode(Module& model) {
  model.train();
  for (const auto& entry : model.named_modules()) {
    const std::vector<Tensor> own = entry.second->parameters();
    if (!own.empty() && std::none_of(own.begin(), own.end(), std::mem_fn(&Tensor::requires_grad)))
      entry.second->eval();
  }
}

}  // namespace reelgrad::nn

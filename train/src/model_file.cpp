// A model file is a safetensors file: the state dict, with the rest of a classifier in the metadata. Version
// 1 names an architecture. Version 2 holds an imported graph instead, as the bytes of an ONNX file without
// the state. A key that starts with a dot is never one of the state's.

#include <reelgrad/core/factory.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/train/classifier.h>

#include <algorithm>

#include "data/src/pixels.h"
#include "io/src/json.h"
#include "io/src/text.h"
#include "nn/src/layer_list.h"
#include "onnx/src/graph.h"
#include "train/src/rng_guard.h"
#include "train/src/scoring.h"

namespace reelgrad::nn {
namespace {

constexpr std::string_view version_with_architecture = "1";
constexpr std::string_view version_with_graph = "2";
constexpr const char* graph_key = ".graph";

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

Tensor graph_bytes(const OnnxModel& model) {
  detail::onnx::Graph graph = model.graph();
  for (const std::string& name : model.state_names()) graph.initializers.erase(name);
  const std::string bytes = detail::onnx::write_graph(graph);
  return tensor(std::vector<std::uint8_t>(bytes.begin(), bytes.end()));
}

std::shared_ptr<Module> make_saved_graph(const StateDict& tensors, const StateDict& weights) {
  const auto stored = tensors.find(graph_key);
  detail::check(stored != tensors.end() && stored->second.dtype() == uint8, "it is damaged: it has no graph");
  const std::vector<std::uint8_t> bytes = stored->second.to_vector<std::uint8_t>();
  detail::onnx::Graph graph = detail::onnx::read_graph(std::string(bytes.begin(), bytes.end()), {});
  detail::check(graph.inputs.size() == 1 && graph.outputs.size() == 1 && graph.inputs[0].shape &&
                    graph.inputs[0].shape->size() == 4,
                "it is damaged: its graph is not a classifier's");
  for (const auto& [name, values] : weights) graph.initializers[name] = values.clone();
  return std::make_shared<OnnxModel>(std::move(graph));
}

/// Builds the model if `model` is null.
Classifier unpack_into(const std::shared_ptr<Module>& model, const ClassifierFile& file,
                       const std::filesystem::path& path) {
  std::optional<Classifier> classifier = classifier_from_metadata(file.metadata, path);
  if (!classifier) {
    detail::fail_file(path, "is not a reelgrad model: its metadata names no architecture and classes");
  }
  StateDict weights = file.tensors;
  std::erase_if(weights, [](const auto& entry) { return entry.first.starts_with('.'); });
  try {
    const bool has_graph = file.metadata.at("format_version") == version_with_graph;
    classifier->model = model       ? model
                        : has_graph ? make_saved_graph(file.tensors, weights)
                                    : AnyModule(make_saved_model(*classifier, weights)).ptr();
    classifier->model->load_state_dict(weights);
  } catch (const ArgumentError& error) {
    detail::fail_file(path, "{}", error.what());
  }
  classifier->model->eval();
  return *classifier;
}

}  // namespace

ClassifierFile pack_classifier(const Classifier& classifier) {
  detail::check_classifier("save_classifier", classifier);
  for (const std::string& name : classifier.classes) detail::check_class_name(name);
  const auto* imported = dynamic_cast<const OnnxModel*>(classifier.model.get());
  const Preprocessing& input = classifier.preprocessing;
  const std::vector<int64_t> input_size(input.image_shape.begin(), input.image_shape.end());
  ClassifierFile file = {
      classifier.model->state_dict(),
      {{"format", "pt"},  // tells Python's loaders that the layout is PyTorch's
       {"format_version", std::string(imported != nullptr ? version_with_graph : version_with_architecture)},
       {"architecture", classifier.architecture},
       {"classes", detail::json_text(classifier.classes)},
       {"input_size", detail::json_text(input_size)},
       {"mean", detail::json_text(input.mean)},
       {"std", detail::json_text(input.std)}}};
  if (input.fit != Fit::stretch) file.metadata["fit"] = to_string(input.fit);
  if (!input.pixel_scale) file.metadata["pixel_scale"] = "unknown";
  if (imported != nullptr) file.tensors[graph_key] = graph_bytes(*imported);
  return file;
}

Classifier unpack_classifier(const ClassifierFile& file, const std::filesystem::path& path) {
  return unpack_into(nullptr, file, path);
}

ClassifierFile read_classifier_file(const std::filesystem::path& path) {
  ClassifierFile file;
  file.tensors = load(path, file.metadata);
  return file;
}

void save_classifier(const Classifier& classifier, const std::filesystem::path& path) {
  const ClassifierFile file = pack_classifier(classifier);
  save(file.tensors, path, file.metadata);
}

std::optional<Classifier> classifier_from_metadata(const Metadata& metadata,
                                                   const std::filesystem::path& path) {
  if (!metadata.contains("format_version") || !metadata.contains("architecture")) return {};
  const ModelMetadata fields = {metadata, path};
  const std::string& version = fields.text("format_version");
  detail::check_file(version == version_with_architecture || version == version_with_graph, path,
                     "has format version {:.20}, but this reelgrad reads versions {} and {}", version,
                     version_with_architecture, version_with_graph);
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

Classifier load_classifier(const std::filesystem::path& path) {
  return unpack_into(nullptr, read_classifier_file(path), path);
}

Classifier load_classifier(const std::filesystem::path& path, const AnyModule& model) {
  return unpack_into(model.ptr(), read_classifier_file(path), path);
}

}  // namespace reelgrad::nn

// A model file is a safetensors file: the state dict, with the rest of a classifier in the metadata. Version
// 1 names an architecture. Version 2 holds an imported graph instead, as the bytes of an ONNX file without
// the state. A key that starts with a dot is never one of the state's. Version 3 is for the tasks other than
// classes, and for graphs that list their parameters. That of a user's own module lies in the metadata, so
// that the tensors still load strictly into the module.

#include <reelgrad/core/factory.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/ops.h>
#include <reelgrad/train/starting_point.h>

#include <algorithm>

#include "data/src/pixels.h"
#include "io/src/json.h"
#include "io/src/text.h"
#include "nn/src/layer_list.h"
#include "onnx/src/export/runs.h"
#include "train/src/graph_editor.h"
#include "train/src/group_file.h"
#include "train/src/mask_decoder.h"
#include "train/src/rng_guard.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {
namespace {

constexpr const char* graph_key = ".graph";
// In the metadata of a user's own module: its graph in base 64, or else why it has none.
constexpr const char* own_graph_key = "graph";
constexpr const char* export_error_key = "export_error";
/// Leaves room for the images that the model has met, within the limit on a file's header.
constexpr size_t max_own_graph_bytes = 4 << 20;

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

void add_history(const ImageHistory& history, Metadata& metadata) {
  if (!history.trained.empty()) metadata["trained_images"] = history.trained.text();
  if (!history.validated.empty()) metadata["validated_images"] = history.validated.text();
  const GroupHistory& groups = history.groups;
  if (groups.titles.empty()) return;
  std::vector<std::string> titles;
  std::ranges::transform(groups.titles, std::back_inserter(titles), detail::valid_utf8);
  std::vector<std::uint64_t> of_groups(groups.unnamed.begin(), groups.unnamed.end());
  for (const GroupHistory::Group& group : groups.all_named()) of_groups.push_back(group.image);
  ImageSet images;
  images.add(of_groups);
  metadata["group_columns"] = detail::json_text(titles);
  metadata["group_images"] = images.text();
}

ImageHistory read_history(const ModelMetadata& fields) {
  const auto images = [&](const char* key) {
    return fields.values.contains(key) ? ImageSet(fields.text(key)) : ImageSet();
  };
  ImageHistory history = {images("trained_images"), images("validated_images")};
  if (!fields.values.contains("group_columns")) return history;
  const auto titles = fields.list<std::string>("group_columns", &detail::Json::is_string, "strings");
  const std::vector<std::uint64_t> of_groups = images("group_images").fingerprints();
  history.groups = {.titles = {titles.begin(), titles.end()},
                    .unnamed = {of_groups.begin(), of_groups.end()}};
  detail::read_group_file(history.groups, fields.path);
  return history;
}

int64_t count_values(const StateDict& state) {
  int64_t count = 0;
  for (const auto& entry : state) count += entry.second.numel();
  return count;
}

/// Some models grow with their input, so large inputs are approached in steps. Damaged metadata then cannot
/// ask for much more memory than the weights take.
std::shared_ptr<Module> make_saved_model(const Classifier& classifier, const StateDict& weights) {
  const detail::RngGuard keep_random_numbers;
  const Shape& shape = classifier.preprocessing.image_shape;
  const int64_t classes = std::ssize(classifier.classes);
  if (detail::is_layer_list(classifier.architecture) && classifier.task != Task::masks)
    return AnyModule(detail::build_layer_list(classifier.architecture, shape, classes, count_values(weights)))
        .ptr();
  for (int64_t side = 256;; side *= 2) {
    const Shape step = {shape[0], std::min(shape[1], side), std::min(shape[2], side)};
    std::shared_ptr<Module> model =
        detail::make_task_model(classifier.architecture, step, classes, classifier.task);
    if (step == shape) return model;
    detail::check(count_values(model->state_dict()) <= 2 * count_values(weights),
                  "it has too few weights for {} with images {}", classifier.architecture, shape);
  }
}

/// Whether its architecture's name builds that very model. Users may give their own module any name.
bool is_built_by_name(const Classifier& classifier, const StateDict& weights) {
  if (!is_ready_made(classifier.architecture)) return false;
  try {
    return to_string(*make_saved_model(classifier, weights)) == to_string(*classifier.model);
  } catch (const ArgumentError&) {
    return false;
  }
}

/// Adds the graph that the module's evaluation runs, without its state.
void add_own_graph(const Classifier& classifier, ClassifierFile& file) {
  const detail::RngGuard keep_random_numbers;
  std::vector<std::pair<Module*, bool>> modes;
  for (const auto& entry : classifier.model->named_modules())
    modes.emplace_back(entry.second, entry.second->is_training());
  const bool trains = std::ranges::any_of(modes, [](const auto& mode) { return mode.second; });
  if (trains) classifier.model->eval();
  try {
    detail::onnx::Graph graph = detail::onnx::graph_of_model(
        std::cref(*classifier.model), detail::blank_batch(classifier, 1), {.names = file.tensors});
    std::erase_if(graph.initializers, [&](const auto& entry) {
      const auto state = file.tensors.find(entry.first);
      return state != file.tensors.end() && state->second.dtype() == entry.second.dtype() &&
             equal(state->second, entry.second);
    });
    const std::string bytes = detail::onnx::write_graph(graph);
    detail::check(bytes.size() <= max_own_graph_bytes,
                  "it uses more than 4 MiB of tensors that are not in its state dict");
    file.metadata[own_graph_key] = detail::to_base64(bytes);
  } catch (const Error& error) {  // the weights are still worth saving, for the module itself
    file.metadata[export_error_key] = detail::valid_utf8(error.what());
  }
  for (size_t i = 0; trains && i < modes.size(); ++i) modes[i].first->train(modes[i].second);
}

Tensor graph_bytes(const OnnxModel& model) {
  detail::onnx::Graph graph = model.graph();
  for (const std::string& name : model.state_names()) graph.initializers.erase(name);
  const std::string bytes = detail::onnx::write_graph(graph);
  return tensor(std::vector<std::uint8_t>(bytes.begin(), bytes.end()));
}

std::shared_ptr<Module> make_saved_graph(const ClassifierFile& file, const StateDict& weights) {
  std::string bytes;
  if (const auto text = file.metadata.find(own_graph_key); text != file.metadata.end()) {
    bytes = detail::from_base64(text->second);
  } else {
    const auto stored = file.tensors.find(graph_key);
    detail::check(stored != file.tensors.end() && stored->second.dtype() == uint8,
                  "it is damaged: it has no graph");
    const std::vector<std::uint8_t> values = stored->second.to_vector<std::uint8_t>();
    bytes.assign(values.begin(), values.end());
  }
  detail::onnx::Graph graph = detail::onnx::read_graph(bytes, {});
  detail::check(graph.inputs.size() == 1 && graph.outputs.size() == 1 && graph.inputs[0].shape &&
                    graph.inputs[0].shape->size() == 4,
                "it is damaged: its graph is not a classifier's");
  if (file.metadata.at("format_version") == "2") graph.role_source = detail::onnx::RoleSource::version_0_2;
  detail::keep_images_apart(graph);
  for (const auto& [name, values] : weights) graph.initializers.try_emplace(name, values.clone());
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
    const bool has_own_graph = !model && file.metadata.contains(own_graph_key);
    const bool has_graph =
        has_own_graph || file.tensors.contains(graph_key) || file.metadata.at("format_version") == "2";
    if (const auto why = file.metadata.find(export_error_key); !model && why != file.metadata.end())
      detail::fail("it runs only with the module that it was saved from, which could not be exported: {}",
                   why->second);
    classifier->model = model       ? model
                        : has_graph ? make_saved_graph(file, weights)
                                    : make_saved_model(*classifier, weights);
    if (!has_own_graph) classifier->model->load_state_dict(weights);
    classifier->pretrained = true;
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
  ClassifierFile file = {classifier.model->state_dict(),
                         {{"format", "pt"},  // tells Python's loaders that the layout is PyTorch's
                          {"task", to_string(classifier.task)},
                          {"architecture", classifier.architecture},
                          {"classes", detail::json_text(classifier.classes)},
                          {"input_size", detail::json_text(input_size)},
                          {"mean", detail::json_text(input.mean)},
                          {"std", detail::json_text(input.std)}}};
  if (input.fit != Fit::stretch) file.metadata["fit"] = to_string(input.fit);
  if (!input.pixel_scale) file.metadata["pixel_scale"] = "unknown";
  const Learnt& learnt = *classifier.learnt;
  if (!learnt.value_mean.empty()) {
    file.metadata["value_mean"] = detail::json_text(learnt.value_mean);
    file.metadata["value_std"] = detail::json_text(learnt.value_std);
  }
  add_history(learnt.images, file.metadata);

  const bool is_own = imported == nullptr && !is_built_by_name(classifier, file.tensors);
  if (is_own) add_own_graph(classifier, file);
  if (imported != nullptr) file.tensors[graph_key] = graph_bytes(*imported);
  // The oldest version whose readers understand the file.
  file.metadata["format_version"] =
      is_own || imported != nullptr || classifier.task != Task::classes ? "3" : "1";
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
  detail::check_file(version == "1" || version == "2" || version == "3", path,
                     "has format version {:.20}, but this reelgrad reads versions 1 to 3", version);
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
    if (metadata.contains("task") || version == "3") classifier.task = parse_task(fields.text("task"));
    Learnt& learnt = *classifier.learnt;
    if (metadata.contains("value_mean")) {
      learnt.value_mean = fields.list<double>("value_mean", &Json::is_number, "numbers");
      learnt.value_std = fields.list<double>("value_std", &Json::is_number, "numbers");
      detail::check(learnt.value_mean.size() == classifier.classes.size() &&
                        learnt.value_std.size() == classifier.classes.size(),
                    "it is damaged: its scales do not fit its {} values", classifier.classes.size());
    }
    learnt.images = read_history(fields);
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

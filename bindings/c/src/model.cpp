#include <reelgrad/core/factory.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "bindings/c/src/boundary.h"

namespace reelgrad::c_api {
namespace {

/// 1 or 0 for each of the model's parameters, in their order.
constexpr const char* frozen_key = "frozen";
/// Marks a model that has not been trained on a batch large enough for statistics.
constexpr const char* new_key = "new";

Preprocessing& preprocessing_of(const rg_model* model, std::int64_t channels) {
  Preprocessing& preprocessing = classifier_of(model).preprocessing;
  require(channels == preprocessing.image_shape[0], "channels is {}, but the model has {}", channels,
          preprocessing.image_shape[0]);
  return preprocessing;
}

/// Throws if `preprocessing` could not be applied.
void try_out(const Preprocessing& preprocessing) {
  preprocess(zeros({}).expand(preprocessing.image_shape), preprocessing);
}

Task task_of(rg_task task) {
  static_assert(RG_MASKS == static_cast<int>(Task::masks));
  require(task >= RG_CLASSES && task <= RG_MASKS, "there is no task {}", task);
  return static_cast<Task>(task);
}

void create(const char* architecture, rg_image_shape shape, rg_task task, std::int64_t classes,
            rg_model** model) {
  *given(model, "model") = nullptr;
  require(classes <= max_classes, "classes is {}, and the limit is {}", classes, max_classes);
  *model =
      new_handle(nn::make_classifier(given(architecture, "architecture"),
                                     {shape.channels, shape.height, shape.width}, classes, task_of(task)));
}

/// `change` gives the classifier a new model.
void change_head(rg_model* model, const std::function<void(nn::Classifier&)>& change) {
  nn::Classifier changed = classifier_of(model);
  change(changed);
  if (changed.architecture != model->architectures.back())
    model->architectures.push_back(changed.architecture);
  *model->classifier = std::move(changed);
}

void set_task(rg_model* model, rg_task task, const char* const* names, std::int64_t classes) {
  require(classes >= 1 && classes <= max_classes, "classes is {}, and the limits are 1 and {}", classes,
          max_classes);
  std::vector<std::string> chosen = numbered_classes(classes);
  for (std::int64_t i = 0; i < classes && names != nullptr; ++i) chosen[i] = given(names[i], "a name");
  change_head(model,
              [&](nn::Classifier& classifier) { nn::replace_head(classifier, chosen, task_of(task)); });
}

}  // namespace

rg_model* new_handle(nn::Classifier classifier) {
  classifier.model->eval();
  std::list architectures = {classifier.architecture};
  return new rg_model{.classifier = std::make_shared<nn::Classifier>(std::move(classifier)),
                      .architectures = std::move(architectures)};
}

nn::ClassifierFile pack_with_frozen(const nn::Classifier& classifier) {
  nn::ClassifierFile file = nn::pack_classifier(classifier);
  std::string marks;
  for (const Tensor& parameter : classifier.model->parameters())
    marks += parameter.requires_grad() ? '0' : '1';
  if (marks.find('1') != std::string::npos) file.metadata[frozen_key] = marks;
  if (!classifier.pretrained) file.metadata[new_key] = "true";
  return file;
}

nn::Classifier unpack_with_frozen(const nn::ClassifierFile& file, const char* path) {
  nn::Classifier classifier = nn::unpack_classifier(file, path);
  classifier.pretrained = !file.metadata.contains(new_key);
  const auto marks = file.metadata.find(frozen_key);
  if (marks == file.metadata.end()) return classifier;
  const std::vector<Tensor> parameters = classifier.model->parameters();
  if (marks->second.size() != parameters.size())
    throw FileError(fmt::format("{}: is damaged: its marks of frozen layers do not fit its model", path));
  for (std::size_t i = 0; i < parameters.size(); ++i) parameters[i].requires_grad_(marks->second[i] == '0');
  return classifier;
}

extern "C" {

rg_status rg_model_create(const char* architecture, rg_image_shape shape, int64_t classes, rg_model** model) {
  return guarded(__func__, [&] { create(architecture, shape, RG_CLASSES, classes, model); });
}

rg_status rg_model_create_for_task(const char* architecture, rg_image_shape shape, rg_task task,
                                   int64_t classes, rg_model** model) {
  return guarded(__func__, [&] { create(architecture, shape, task, classes, model); });
}

rg_status rg_model_load(const char* path, rg_model** model) {
  return guarded(__func__, [&] {
    *given(model, "model") = nullptr;
    *model = new_handle(is_onnx_file(given(path, "path"))
                            ? nn::import_classifier(path, {.may_leave_open = true}).classifier
                            : unpack_with_frozen(nn::read_classifier_file(path), path));
  });
}

rg_status rg_model_load_from_memory(const void* bytes, int64_t size, rg_model** model) {
  return guarded(__func__, [&] {
    *given(model, "model") = nullptr;
    require(size >= 0, "size is {}", size);
    const std::string_view content(static_cast<const char*>(given(bytes, "bytes")), size);
    if (is_onnx_content(content)) {
      *model = new_handle(nn::import_classifier_from_bytes(content, {.may_leave_open = true}).classifier);
      return;
    }
    nn::ClassifierFile file;
    file.tensors = load_from_bytes(content, file.metadata);
    *model = new_handle(unpack_with_frozen(file, "the bytes in memory"));
  });
}

rg_status rg_model_load_onnx(const char* path, int64_t height, int64_t width, rg_model** model) {
  return guarded(__func__, [&] {
    *given(model, "model") = nullptr;
    nn::ImportClassifierOptions options = {.may_leave_open = true};
    if (height != 0 || width != 0) options.image_size = {height, width};
    *model = new_handle(nn::import_classifier(given(path, "path"), options).classifier);
  });
}

rg_status rg_model_export_onnx(const rg_model* model, const char* path) {
  return guarded(__func__, [&] { nn::export_classifier(classifier_of(model), given(path, "path")); });
}

rg_status rg_model_save(const rg_model* model, const char* path) {
  return guarded(__func__, [&] {
    const nn::ClassifierFile file = pack_with_frozen(classifier_of(model));
    save(file.tensors, given(path, "path"), file.metadata);
  });
}

rg_status rg_model_save_to_memory(const rg_model* model, void** bytes, int64_t* size) {
  return guarded(__func__, [&] {
    *given(bytes, "bytes") = nullptr;
    const nn::ClassifierFile file = pack_with_frozen(classifier_of(model));
    const std::string content = save_to_bytes(file.tensors, file.metadata);
    *given(size, "size") = std::ssize(content);
    *bytes = new char[content.size()];
    content.copy(static_cast<char*>(*bytes), content.size());
  });
}

void rg_free(void* bytes) { delete[] static_cast<char*>(bytes); }

void rg_model_destroy(rg_model* model) { delete model; }

rg_status rg_model_load_weights(rg_model* model, const char* path, int* loaded_head) {
  return guarded(__func__, [&] {
    nn::Classifier& classifier = classifier_of(model);
    const nn::ClassifierFile file = nn::read_classifier_file(given(path, "path"));
    const Preprocessing& own = classifier.preprocessing;
    Preprocessing input = nn::pretrained_preprocessing(own, classifier.architecture, file, path);
    if (model->has_own_normalization) input.mean = own.mean, input.std = own.std;
    if (model->has_own_fit || classifier.task == Task::masks) input.fit = own.fit;
    const bool whole = nn::load_pretrained(classifier, file, path).loaded_whole_head;
    classifier.preprocessing = std::move(input);
    if (loaded_head != nullptr) *loaded_head = whole ? 1 : 0;
  });
}

rg_status rg_model_freeze_backbone(rg_model* model) {
  return guarded(__func__, [&] { nn::freeze_backbone(*classifier_of(model).model); });
}

rg_status rg_model_get_num_layers(const rg_model* model, int64_t* layers) {
  return guarded(__func__,
                 [&] { *given(layers, "layers") = std::ssize(nn::layer_keys(*classifier_of(model).model)); });
}

rg_status rg_model_freeze_all_but_last(rg_model* model, int64_t layers) {
  return guarded(__func__, [&] { nn::freeze_all_but_last(*classifier_of(model).model, layers); });
}

rg_status rg_model_set_classes(rg_model* model, const char* const* names, int64_t classes) {
  return guarded(__func__, [&] { set_task(model, RG_CLASSES, names, classes); });
}

rg_status rg_model_set_task(rg_model* model, rg_task task, const char* const* names, int64_t classes) {
  return guarded(__func__, [&] { set_task(model, task, names, classes); });
}

rg_status rg_model_add_class(rg_model* model, const char* name) {
  return guarded(__func__, [&] {
    change_head(model, [&](nn::Classifier& classifier) { nn::add_class(classifier, given(name, "name")); });
  });
}

rg_status rg_model_get_task(const rg_model* model, rg_task* task) {
  return guarded(__func__, [&] { *given(task, "task") = static_cast<rg_task>(classifier_of(model).task); });
}

rg_status rg_model_get_architecture(const rg_model* model, const char** architecture) {
  return guarded(__func__, [&] {
    *given(architecture, "architecture") = given(model, "model")->architectures.back().c_str();
  });
}

rg_status rg_model_get_image_shape(const rg_model* model, rg_image_shape* shape) {
  return guarded(__func__, [&] {
    const Shape& sizes = classifier_of(model).preprocessing.image_shape;
    *given(shape, "shape") = {sizes[0], sizes[1], sizes[2]};
  });
}

rg_status rg_model_get_num_classes(const rg_model* model, int64_t* classes) {
  return guarded(__func__, [&] { *given(classes, "classes") = std::ssize(classifier_of(model).classes); });
}

rg_status rg_model_get_class_name(const rg_model* model, int64_t index, const char** name) {
  return guarded(__func__, [&] {
    const std::vector<std::string>& names = classifier_of(model).classes;
    require(index >= 0 && index < std::ssize(names), "index {} is out of range for {} classes", index,
            names.size());
    *given(name, "name") = names[index].c_str();
  });
}

rg_status rg_model_set_class_names(rg_model* model, const char* const* names, int64_t classes) {
  return guarded(__func__, [&] {
    std::vector<std::string>& present = classifier_of(model).classes;
    require(classes == std::ssize(present), "classes is {}, but the model has {}", classes, present.size());
    std::set<std::string_view> seen;
    for (const char* name : std::span(given(names, "names"), classes))
      require(seen.insert(given(name, "a name")).second, "two classes are named \"{}\"", name);
    present = std::vector<std::string>(names, names + classes);
  });
}

rg_status rg_model_get_normalization(const rg_model* model, double* mean, double* std, int64_t channels) {
  return guarded(__func__, [&] {
    const Preprocessing& preprocessing = preprocessing_of(model, channels);
    std::copy_n(preprocessing.mean.begin(), channels, given(mean, "mean"));
    std::copy_n(preprocessing.std.begin(), channels, given(std, "std"));
  });
}

rg_status rg_model_set_normalization(rg_model* model, const double* mean, const double* std,
                                     int64_t channels) {
  return guarded(__func__, [&] {
    Preprocessing& present = preprocessing_of(model, channels);
    Preprocessing wanted = present;
    std::copy_n(given(mean, "mean"), channels, wanted.mean.begin());
    std::copy_n(given(std, "std"), channels, wanted.std.begin());
    try_out(wanted);
    present = std::move(wanted);
    model->classifier->input_question.clear();
    model->has_own_normalization = true;
  });
}

rg_status rg_model_get_fit(const rg_model* model, rg_fit* fit) {
  static_assert(RG_PAD == static_cast<int>(Fit::pad) && RG_CROP == static_cast<int>(Fit::crop));
  return guarded(__func__,
                 [&] { *given(fit, "fit") = static_cast<rg_fit>(classifier_of(model).preprocessing.fit); });
}

rg_status rg_model_set_fit(rg_model* model, rg_fit fit) {
  return guarded(__func__, [&] {
    nn::Classifier& classifier = classifier_of(model);
    require(fit >= RG_STRETCH && fit <= RG_CROP, "there is no fit {}", fit);
    require(fit != RG_CROP || classifier.task != Task::masks,
            "a mask covers its whole picture, so it cannot be cropped");
    classifier.preprocessing.fit = static_cast<Fit>(fit);
    model->has_own_fit = true;
  });
}

rg_status rg_model_set_value_scale(rg_model* model, const double* mean, const double* std, int64_t values) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    require(classifier.task == Task::values, "the model's task is {}, not values",
            to_string(classifier.task));
    require(values == std::ssize(classifier.classes), "values is {}, but the model has {}", values,
            classifier.classes.size());
    std::vector<double> means(mean, given(mean, "mean") + values),
        deviations(std, given(std, "std") + values);
    for (std::int64_t i = 0; i < values; ++i)
      require(std::isfinite(mean[i] + std[i]) && std[i] > 0,
              "value {} needs a finite mean and a positive std", i);
    classifier.learnt->value_mean = std::move(means), classifier.learnt->value_std = std::move(deviations);
  });
}

}  // extern "C"
}  // namespace reelgrad::c_api

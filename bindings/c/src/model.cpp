#include <reelgrad/core/factory.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/onnx/import.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <set>

#include "bindings/c/src/boundary.h"

namespace reelgrad::c_api {
namespace {

/// 1 or 0 for each of the model's parameters, in their order.
constexpr const char* frozen_key = "frozen";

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

}  // namespace

rg_model* new_handle(nn::Classifier classifier) {
  classifier.model->eval();
  return new rg_model{std::make_shared<nn::Classifier>(std::move(classifier))};
}

nn::ClassifierFile pack_with_frozen(const nn::Classifier& classifier) {
  nn::ClassifierFile file = nn::pack_classifier(classifier);
  std::string marks;
  for (const Tensor& parameter : classifier.model->parameters())
    marks += parameter.requires_grad() ? '0' : '1';
  if (marks.find('1') != std::string::npos) file.metadata[frozen_key] = marks;
  return file;
}

nn::Classifier unpack_with_frozen(const nn::ClassifierFile& file, const char* path) {
  nn::Classifier classifier = nn::unpack_classifier(file, path);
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
  return guarded(__func__, [&] {
    *given(model, "model") = nullptr;
    require(classes <= max_classes, "classes is {}, and the limit is {}", classes, max_classes);
    const Shape image_shape = {shape.channels, shape.height, shape.width};
    const nn::AnyModule network = nn::make_model(given(architecture, "architecture"), image_shape, classes);
    const Preprocessing scaling = {image_shape, std::vector(shape.channels, 0.0),
                                   std::vector(shape.channels, 1.0)};
    try_out(scaling);
    *model = new_handle({network.ptr(), architecture, numbered_classes(classes), scaling});
  });
}

rg_status rg_model_load(const char* path, rg_model** model) {
  return guarded(__func__, [&] {
    *given(model, "model") = nullptr;
    *model = new_handle(is_onnx_file(given(path, "path"))
                            ? nn::import_classifier(path, {.may_leave_open = true}).classifier
                            : unpack_with_frozen(nn::read_classifier_file(path), path));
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

void rg_model_destroy(rg_model* model) { delete model; }

rg_status rg_model_load_weights(rg_model* model, const char* path, int* loaded_head) {
  return guarded(__func__, [&] {
    nn::Classifier& classifier = classifier_of(model);
    const nn::ClassifierFile file = nn::read_classifier_file(given(path, "path"));
    const bool whole = nn::load_pretrained(classifier, file, path).loaded_whole_head;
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
  return guarded(__func__, [&] {
    require(classes >= 1 && classes <= max_classes, "classes is {}, and the limits are 1 and {}", classes,
            max_classes);
    std::vector<std::string> chosen = numbered_classes(classes);
    for (std::int64_t i = 0; i < classes && names != nullptr; ++i) chosen[i] = given(names[i], "a name");
    nn::Classifier changed = classifier_of(model);
    nn::replace_head(changed, chosen);
    // The other members stay where they are, as the host may hold their text.
    model->classifier->model = changed.model;
    model->classifier->task = changed.task;
    model->classifier->learnt = changed.learnt;
    model->classifier->classes = std::move(chosen);
  });
}

rg_status rg_model_get_architecture(const rg_model* model, const char** architecture) {
  return guarded(__func__,
                 [&] { *given(architecture, "architecture") = classifier_of(model).architecture.c_str(); });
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
  });
}

rg_status rg_model_predict(const rg_model* model, const rg_images* images, float* probabilities,
                           int64_t capacity) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    const std::int64_t classes = std::ssize(classifier.classes), count = given(images, "images")->count;
    require_classes(classifier);
    const Shape& input = classifier.preprocessing.image_shape;
    const std::int64_t each = classifier.task == Task::masks ? classes * input[1] * input[2] : classes;
    require(capacity >= 0 && count <= capacity / each,
            "capacity is {}, which is too little for {} images and {} classes, at {} floats an image",
            capacity, count, classes, each);
    const std::vector<Tensor> views = image_views(images);
    if (views.empty()) return;
    const Tensor rows = from_blob(given(probabilities, "probabilities"), {count, each});
    rows.copy_(nn::predict(classifier, views).reshape({count, each}));
  });
}

rg_status rg_model_get_num_features(const rg_model* model, int64_t* features) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    *given(features, "features") =
        nn::extract_features(classifier, {zeros(classifier.preprocessing.image_shape)}).size(1);
  });
}

rg_status rg_model_get_features(const rg_model* model, const rg_images* images, float* features,
                                int64_t capacity) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    const std::vector<Tensor> views = image_views(images);
    if (views.empty()) return;
    const Tensor rows = nn::extract_features(classifier, views);
    require(rows.numel() <= capacity, "capacity is {}, which is too little for {} images and {} features",
            capacity, rows.size(0), rows.size(1));
    from_blob(given(features, "features"), rows.shape()).copy_(rows);
  });
}

}  // extern "C"
}  // namespace reelgrad::c_api

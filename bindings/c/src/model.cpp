#include <reelgrad/core/factory.h>
#include <reelgrad/nn/models.h>

#include <algorithm>
#include <set>

#include "bindings/c/src/boundary.h"

namespace reelgrad::c_api {
namespace {

rg_model* new_handle(nn::Classifier classifier) {
  classifier.model->eval();
  return new rg_model{std::make_shared<nn::Classifier>(std::move(classifier))};
}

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
    std::vector<std::string> names(classes);
    for (std::int64_t i = 0; i < classes; ++i) names[i] = std::to_string(i);
    *model = new_handle({network.ptr(), architecture, names, scaling});
  });
}

rg_status rg_model_load(const char* path, rg_model** model) {
  return guarded(__func__, [&] {
    *given(model, "model") = nullptr;
    *model = new_handle(nn::load_classifier(given(path, "path")));
  });
}

rg_status rg_model_save(const rg_model* model, const char* path) {
  return guarded(__func__, [&] { nn::save_classifier(classifier_of(model), given(path, "path")); });
}

void rg_model_destroy(rg_model* model) { delete model; }

rg_status rg_model_load_weights(rg_model* model, const char* path, int* loaded_head) {
  return guarded(__func__, [&] {
    nn::Module& network = *classifier_of(model).model;
    const bool whole = nn::load_pretrained(network, load(given(path, "path")));
    if (loaded_head != nullptr) *loaded_head = whole ? 1 : 0;
  });
}

rg_status rg_model_freeze_backbone(rg_model* model) {
  return guarded(__func__, [&] { nn::freeze_backbone(*classifier_of(model).model); });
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
  });
}

rg_status rg_model_predict(const rg_model* model, const rg_images* images, float* probabilities,
                           int64_t capacity) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    const std::int64_t classes = std::ssize(classifier.classes), count = given(images, "images")->count;
    require(capacity >= 0 && count <= capacity / classes,
            "capacity is {}, which is too little for {} images and {} classes", capacity, count, classes);
    const std::vector<Tensor> views = image_views(images);
    if (views.empty()) return;
    const Tensor rows = from_blob(given(probabilities, "probabilities"), {count, classes});
    rows.copy_(nn::predict(classifier, views));
  });
}

}  // extern "C"
}  // namespace reelgrad::c_api

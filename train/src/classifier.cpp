#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/train/fine_tune.h>
#include <reelgrad/train/starting_point.h>

#include <algorithm>

#include "data/src/pixels.h"
#include "nn/src/layer_list.h"
#include "train/src/mask_decoder.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {

bool is_ready_made(std::string_view architecture) {
  return architecture == "unet" || std::ranges::count(model_names(), architecture) > 0 ||
         detail::is_layer_list(architecture);
}

Classifier make_classifier(std::string_view architecture, const Dataset& dataset) {
  const Shape& shape = dataset.image_shape();
  return {detail::make_task_model(architecture, shape, std::ssize(dataset.classes()), dataset.task()),
          std::string(architecture), dataset.classes(), fit_preprocessing(dataset, shape), dataset.task()};
}

Classifier make_classifier(std::string_view architecture, const Shape& image_shape, std::int64_t classes,
                           Task task) {
  const std::shared_ptr<Module> model = detail::make_task_model(architecture, image_shape, classes, task);
  Classifier classifier = {model, std::string(architecture), numbered_classes(classes),
                           detail::scaling_only(image_shape), task};
  detail::check_classifier("make_classifier", classifier);
  return classifier;
}

void freeze_backbone(Module& model) {
  const std::vector<std::string> head = classifier_head_keys(model);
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

void enter_training_mode(const Classifier& classifier, std::int64_t batch_size) {
  Module& model = *classifier.model;
  enter_training_mode(model);
  if (batch_size >= (classifier.pretrained ? least_batch_for_statistics : 2)) return;
  if (dynamic_cast<const OnnxModel*>(&model) != nullptr) return model.eval();
  for (const auto& entry : model.named_modules()) {
    if (dynamic_cast<const BatchNorm*>(entry.second) != nullptr) entry.second->eval();
  }
}

}  // namespace reelgrad::nn

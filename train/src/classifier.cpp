#include <reelgrad/nn/models.h>
#include <reelgrad/train/classifier.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>

namespace reelgrad::nn {

Classifier make_classifier(std::string_view architecture, const Dataset& dataset) {
  return {AnyModule(make_model(architecture, dataset.image_shape(), std::ssize(dataset.classes()))).ptr(),
          std::string(architecture), dataset.classes(), fit_preprocessing(dataset, dataset.image_shape())};
}

bool load_pretrained(Module& model, StateDict weights) {
  std::erase_if(weights,
                [](const auto& entry) { return entry.first.starts_with('.'); });  // a model file's own
  const StateDict own = model.state_dict();
  bool kept_head = true;
  const std::vector<std::string> head = classifier_head_keys(model);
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

}  // namespace reelgrad::nn

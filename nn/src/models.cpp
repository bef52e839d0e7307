// The ready-made models by name.

#include <reelgrad/nn/models.h>

#include <algorithm>
#include <array>

#include "core/src/check.h"
#include "nn/src/layer_list.h"
#include "nn/src/models/architectures.h"

namespace reelgrad::nn {
namespace {

using architectures::ModelSize;

enum class ModelKind : std::uint8_t { classifier, imagenet_classifier, segmenter };

struct Architecture {
  std::string_view name;
  void (*build)(Sequential&, const ModelSize&);
  ModelKind kind = ModelKind::classifier;
  const char* first_weight = "0.weight";
  int64_t smallest_side = 1;
};

constexpr std::array<Architecture, 11> known_architectures = {{
    {"mlp", architectures::build_mlp},
    {.name = "lenet", .build = architectures::build_lenet, .smallest_side = 12},
    {.name = "convnet", .build = architectures::build_convnet, .smallest_side = 4},
    {"resnet20", architectures::build_resnet20},
    {"dscnn", architectures::build_dscnn},
    {"resnet18", architectures::build_resnet18, ModelKind::imagenet_classifier, "conv1.weight"},
    {"resnet34", architectures::build_resnet34, ModelKind::imagenet_classifier, "conv1.weight"},
    {"resnet50", architectures::build_resnet50, ModelKind::imagenet_classifier, "conv1.weight"},
    {"mobilenet_v2", architectures::build_mobilenet_v2, ModelKind::imagenet_classifier,
     "features.0.0.weight"},
    {"mobilenet_v3_small", architectures::build_mobilenet_v3_small, ModelKind::imagenet_classifier,
     "features.0.0.weight"},
    {"unet", architectures::build_unet, ModelKind::segmenter, "stem.0.weight"},
}};

/// Null if there is none.
const Architecture* find_architecture(std::string_view name) {
  const auto* found =
      std::find_if(known_architectures.begin(), known_architectures.end(),
                   [&](const Architecture& architecture) { return architecture.name == name; });
  return found != known_architectures.end() ? found : nullptr;
}

}  // namespace

const std::vector<std::string>& model_names() {
  static const std::vector<std::string> names = [] {
    std::vector<std::string> list;
    for (const Architecture& architecture : known_architectures) {
      if (architecture.kind != ModelKind::segmenter) list.emplace_back(architecture.name);
    }
    return list;
  }();
  return names;
}

Sequential make_model(std::string_view name, const Shape& image_shape, int64_t classes) {
  const Architecture* found = find_architecture(name);
  if (found == nullptr && !detail::is_layer_list(name)) {
    std::string choices;
    for (const Architecture& choice : known_architectures)
      choices += fmt::format("{}{}", choices.empty() ? "" : ", ", choice.name);
    detail::fail("there is no model \"{}\"; choose from {}", name, choices);
  }
  detail::check(image_shape.size() == 3 && image_shape.numel() > 0,
                "{}: the image shape is {}, but must be [channels, height, width], all positive", name,
                image_shape);
  detail::check(classes > 0, "{}: the number of classes is {}, but must be positive", name, classes);
  if (found == nullptr) return detail::build_layer_list(name, image_shape, classes);
  const ModelSize size = {image_shape[0], image_shape[1], image_shape[2], classes};
  detail::check(std::min(size.height, size.width) >= found->smallest_side,
                "{0}: images of {1}x{2} pixels are too small; it needs at least {3}x{3}", name, size.height,
                size.width, found->smallest_side);
  Sequential model;
  found->build(model, size);
  return model;
}

std::vector<std::string> head_keys(const Module& model) {
  const Named<const Module*> modules = model.named_modules();
  const auto last = [&]<class Layer>(std::type_identity<Layer>) {
    return std::find_if(modules.rbegin(), modules.rend(), [](const auto& entry) {
      return dynamic_cast<const Layer*>(entry.second) != nullptr;
    });
  };
  auto head = last(std::type_identity<Linear>());
  if (head == modules.rend()) head = last(std::type_identity<WeightedLayer>());
  if (head == modules.rend()) detail::fail("head_keys: this {} has no Linear or convolution", model.name());
  std::vector<std::string> keys;
  for (const auto& parameter : head->second->named_parameters())
    keys.push_back(fmt::format("{}{}{}", head->first, head->first.empty() ? "" : ".", parameter.first));
  return keys;
}

PretrainedInput pretrained_input(std::string_view name, const StateDict& weights) {
  const Architecture* found = find_architecture(name);
  const auto first = weights.find(found != nullptr ? found->first_weight : Architecture().first_weight);
  PretrainedInput input;
  if (first != weights.end() && first->second.dim() == 4) input.channels = first->second.size(1);
  if (found == nullptr || found->kind != ModelKind::imagenet_classifier) return input;
  input.image_side = 224;
  if (input.channels == 3) input.mean = {0.485, 0.456, 0.406}, input.std = {0.229, 0.224, 0.225};
  return input;
}

}  // namespace reelgrad::nn

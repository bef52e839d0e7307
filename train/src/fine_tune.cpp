#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/ops.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <set>

#include "data/src/pixels.h"
#include "io/src/text.h"
#include "nn/src/layer_list.h"
#include "train/src/graph_head.h"
#include "train/src/mask_decoder.h"
#include "train/src/pretrained.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {
namespace {

const Module& model_of(std::string_view caller, const Classifier& classifier) {
  detail::check(classifier.model != nullptr, "{}: the classifier has no model", caller);
  return *classifier.model;
}

/// Nothing for a feature extractor.
std::optional<detail::GraphHead> head_of(const OnnxModel& model, const Classifier& classifier) {
  if (classifier.classes.empty() || classifier.task == Task::masks) return {};
  auto head = detail::find_head(model.graph(), model.graph().outputs[0].name, true);
  detail::check(head.has_value(), "the ONNX model does not end in a linear layer or a 1x1 convolution");
  return head;
}

std::shared_ptr<Module> with_new_graph_head(const OnnxModel& model, const Classifier& classifier,
                                            int64_t classes, Task task) {
  detail::onnx::Graph graph = detail::graph_copy(model);
  if (task == Task::masks) {
    const auto head =
        classifier.task == Task::masks ? detail::find_pixel_head(graph, graph.outputs[0].name) : std::nullopt;
    if (!head) return detail::with_mask_decoder(model, classifier.preprocessing.image_shape, classes);
    detail::replace_pixel_head(graph, *head, classes);
    return std::make_shared<OnnxModel>(std::move(graph));
  }
  const std::optional<detail::GraphHead> head = head_of(model, classifier);
  if (head || classifier.task == Task::masks) {
    const auto guard = no_grad();
    const detail::GraphFeatures features =
        head ? head->features : detail::GraphFeatures{graph.outputs[0].name};
    const Tensor blank = detail::blank_batch(classifier, std::max<int64_t>(graph.inputs[0].size(0), 1));
    features.end_graph(graph, OnnxModel(detail::graph_copy(model)).run({blank}, {features.value})[0]);
  }
  detail::append_head(graph, classes, head ? head->weight : "head.weight",
                      head && !head->bias.empty() ? head->bias : "head.bias");
  return std::make_shared<OnnxModel>(std::move(graph));
}

std::shared_ptr<Module> with_new_layer_head(const Classifier& classifier, int64_t classes, Task task) {
  std::shared_ptr<Module> model =
      detail::make_task_model(classifier.architecture, classifier.preprocessing.image_shape, classes, task);
  StateDict weights = classifier.model->state_dict();
  for (const std::string& key : detail::output_keys(*classifier.model)) weights.erase(key);
  load_pretrained(*model, weights);
  model->eval();
  return model;
}

/// Runs what comes before the layer that holds the parameter `key`.
Tensor run_up_to(const Module& module, std::string_view key, Tensor x) {
  if (key.find('.') == std::string_view::npos) return x;
  detail::check(dynamic_cast<const Sequential*>(&module) != nullptr,
                "head_input: the head lies in a {}, which is no Sequential", module.name());
  for (const auto& [name, child] : module.named_children()) {
    if (key.starts_with(name + ".")) return run_up_to(*child, key.substr(name.size() + 1), std::move(x));
    x = (*child)(x);
  }
  return x;
}

}  // namespace

std::string replace_head(Classifier& classifier, const std::vector<std::string>& classes, Task task) {
  const Module& old = model_of("replace_head", classifier);
  const int64_t count = std::ssize(classes);
  detail::check(count >= 1 && count <= max_classes,
                "replace_head: there are {} classes, and the limits are 1 and {}", count, max_classes);
  std::set<std::string_view> seen;
  for (const std::string& name : classes) {
    detail::check_class_name(name);
    detail::check(seen.insert(name).second, "replace_head: two classes are named \"{}\"", name);
  }
  const auto* imported = dynamic_cast<const OnnxModel*>(&old);
  Classifier changed = classifier;
  if (imported == nullptr && task != Task::masks && detail::is_layer_list(changed.architecture))
    changed.architecture = detail::with_output_size(changed.architecture, count);
  changed.model = imported != nullptr ? with_new_graph_head(*imported, classifier, count, task)
                                      : with_new_layer_head(changed, count, task);
  changed.classes = classes, changed.task = task;
  changed.learnt = std::make_shared<Learnt>(Learnt{classifier.learnt->images, {}, {}});

  std::set<std::string> frozen;
  for (const auto& [name, parameter] : old.named_parameters()) {
    if (!parameter.requires_grad()) frozen.insert(name);
  }
  for (const std::string& key : classifier_head_keys(*changed.model)) frozen.erase(key);
  for (const auto& [name, parameter] : changed.model->named_parameters())
    parameter.requires_grad_(!frozen.contains(name));

  std::string note = classifier.classes.empty()
                         ? fmt::format("added a head for {} classes", count)
                         : fmt::format("replaced the head: it had {} classes, and now has {}",
                                       classifier.classes.size(), count);
  classifier = std::move(changed);
  return note;
}

std::vector<std::vector<std::string>> layer_keys(const Module& model) {
  if (const auto* imported = dynamic_cast<const OnnxModel*>(&model)) return imported->layers();
  std::vector<std::vector<std::string>> layers;
  const auto owner = [](const std::string& key) { return key.substr(0, key.rfind('.') + 1); };
  for (const auto& entry : model.named_parameters()) {
    if (layers.empty() || owner(layers.back()[0]) != owner(entry.first)) layers.emplace_back();
    layers.back().push_back(entry.first);
  }
  return layers;
}

std::vector<std::string> classifier_head_keys(const Module& model) {
  std::vector<std::string> decoder;
  for (const auto& entry : model.named_parameters()) {
    if (entry.first.starts_with(detail::mask_decoder_prefix)) decoder.push_back(entry.first);
  }
  return decoder.empty() ? detail::output_keys(model) : decoder;
}

FineTuningGroups fine_tuning_groups(const Module& model) {
  const std::vector<std::string> head = classifier_head_keys(model);
  FineTuningGroups groups;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (parameter.requires_grad())
      (std::count(head.begin(), head.end(), name) > 0 ? groups.head : groups.backbone).push_back(parameter);
  }
  return groups;
}

double default_backbone_scale(const Classifier& classifier) {
  return dynamic_cast<const OnnxModel*>(classifier.model.get()) != nullptr ? 0.1 : 1;
}

void freeze_all_but_last(const Module& model, int64_t layers) {
  detail::check(layers >= 1, "freeze_all_but_last: layers is {}, but must be at least 1", layers);
  const auto all = layer_keys(model);
  std::set<std::string> trained;
  for (auto layer = all.end() - std::min<int64_t>(layers, std::ssize(all)); layer != all.end(); ++layer)
    trained.insert(layer->begin(), layer->end());
  for (const auto& [name, parameter] : model.named_parameters())
    parameter.requires_grad_(trained.contains(name));
}

Tensor head_input(const Classifier& classifier, const Tensor& inputs) {
  const Module& model = model_of("head_input", classifier);
  detail::check(classifier.task != Task::masks,
                "head_input: a model of masks has no features of a whole image");
  if (const auto* imported = dynamic_cast<const OnnxModel*>(&model)) {
    const std::optional<detail::GraphHead> head = head_of(*imported, classifier);
    return head ? head->features.pooled(imported->run({inputs}, {head->features.value})[0]) : model(inputs);
  }
  return detail::GraphFeatures().pooled(run_up_to(model, head_keys(model)[0], inputs));
}

Tensor extract_features(const Classifier& classifier, const std::vector<Tensor>& images) {
  detail::check(!images.empty(), "extract_features: there are no images");
  detail::check(classifier.input_question.empty(), "extract_features: {}", classifier.input_question);
  const auto guard = no_grad();
  model_of("extract_features", classifier);
  detail::ensure_evaluation_mode(*classifier.model);
  std::vector<Tensor> inputs;
  inputs.reserve(images.size());
  for (const Tensor& image : images) inputs.push_back(preprocess(image, classifier.preprocessing));
  return head_input(classifier, cat(inputs));
}

std::optional<ModelParts> split_at_head(const Classifier& classifier) {
  const auto model = std::dynamic_pointer_cast<const OnnxModel>(classifier.model);
  if (model == nullptr || model->graph().nodes.empty()) return {};
  const detail::onnx::Node& last = model->graph().nodes.back();
  if (last.type != "Gemm" || last.inputs.size() != 3 || last.integer("transA", 0) != 0 ||
      last.integer("transB", 0) == 0 || last.number("alpha", 1) != 1 || last.number("beta", 1) != 1)
    return {};
  const StateDict& tensors = model->graph().initializers;
  if (!tensors.contains(last.inputs[1]) || !tensors.contains(last.inputs[2])) return {};
  return ModelParts{[model, value = last.inputs[0]](const Tensor& x) { return model->run({x}, {value})[0]; },
                    [weight = tensors.at(last.inputs[1]),
                     bias = tensors.at(last.inputs[2])](const Tensor& x) { return linear(x, weight, bias); }};
}

}  // namespace reelgrad::nn

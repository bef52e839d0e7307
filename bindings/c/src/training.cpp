#include <fmt/ranges.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/core/random.h>
#include <reelgrad/ops.h>
#include <reelgrad/optim/algorithms.h>
#include <reelgrad/train/fine_tune.h>
#include <reelgrad/train/training_step.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "bindings/c/src/boundary.h"

struct rg_optimizer {
  std::shared_ptr<reelgrad::nn::Classifier> classifier;
  std::string name;
  /// The keys of the optimiser's first group. A second one has the others.
  std::vector<std::string> head;
  /// It has the classifier's model, until that gets new classes.
  reelgrad::nn::TrainingStep step;
  double backbone_scale = 1;
  /// [classes]: how often each has lately come in small batches.
  reelgrad::Tensor seen = reelgrad::zeros({std::ssize(classifier->classes)}, {.dtype = reelgrad::float64});
};

namespace reelgrad::c_api {
namespace {

// What a training file has beyond a model file.
constexpr const char* optimizer_name_key = "optimizer";
constexpr const char* head_key = "head";
constexpr std::string_view optimizer_prefix = ".optimizer.";
constexpr const char* backbone_scale_key = ".backbone_scale";
constexpr const char* class_weights_key = ".class_weights";
constexpr const char* seen_key = ".seen";
constexpr const char* random_key = ".random";

template <class Optimizer>
Optimizer& usable(Optimizer* optimizer) {
  given(optimizer, "optimizer");
  require(optimizer->step.classifier().model == optimizer->classifier->model,
          "the model has had new classes since this optimiser was created; create another");
  return *optimizer;
}

void scale_backbone_rate(rg_optimizer& optimizer, double scale) {
  require(scale >= 0 && std::isfinite(scale),
          "the backbone's scale is {}, but must be finite and not negative", scale);
  const std::span groups = optimizer.step.optimizer().param_groups();
  if (groups.size() > 1) groups[1]["lr"] = groups[0]["lr"] * scale;
  optimizer.backbone_scale = scale;
}

void weigh_classes(rg_optimizer& optimizer, const std::vector<double>& weights) {
  const std::size_t classes = optimizer.classifier->classes.size();
  require(optimizer.classifier->task == Task::classes, "class weights are not for {}",
          to_string(optimizer.classifier->task));
  require(weights.size() == classes, "there are {} weights, but {} classes", weights.size(), classes);
  for (const double weight : weights)
    require(std::isnormal(static_cast<float>(weight)) && weight > 0,
            "a class weight is {}, but must be positive and finite", weight);
  optimizer.step.options().class_weights = tensor(weights, {.dtype = float32});
}

const nn::Classifier& trainable(const rg_model* model) {
  const nn::Classifier& classifier = classifier_of(model);
  require_classes(classifier);
  return classifier;
}

std::unique_ptr<rg_optimizer> new_optimizer(const rg_model* model, const std::string& name, double lr,
                                            const std::vector<std::string>& head) {
  const nn::Classifier& classifier = trainable(model);
  std::vector<Tensor> first, others;
  for (const auto& [key, parameter] : classifier.model->named_parameters())
    (std::ranges::count(head, key) > 0 ? first : others).push_back(parameter);
  std::unique_ptr<optim::Optimizer> method = optim::make_optimizer(name, first, {{"lr", lr}});
  if (!others.empty()) method->add_group(others);
  nn::Classifier stepped = classifier;
  stepped.input_question.clear();  // the host may still answer it
  auto optimizer = std::make_unique<rg_optimizer>(
      rg_optimizer{model->classifier, name, head, nn::TrainingStep(stepped, std::move(method))});
  scale_backbone_rate(*optimizer, nn::default_backbone_scale(classifier));
  return optimizer;
}

/// Version 0.2 did not store it, and took the last layer with parameters.
std::vector<std::string> stored_head(const rg_model* model, const Metadata& metadata) {
  if (!metadata.contains(head_key)) return nn::layer_keys(*trainable(model).model).back();
  std::vector<std::string> keys;
  std::istringstream lines(metadata.at(head_key));
  for (std::string key; std::getline(lines, key);) keys.push_back(key);
  return keys;
}

/// Also sets the thread's random numbers, once nothing can fail.
std::unique_ptr<rg_optimizer> restored_optimizer(const rg_model* model, const nn::ClassifierFile& file) {
  const StateDict& tensors = file.tensors;
  require(file.metadata.contains(optimizer_name_key) && tensors.contains(backbone_scale_key) &&
              tensors.contains(random_key),
          "it holds no training state; rg_training_save writes one");
  if (!file.metadata.contains(head_key))
    model->classifier->pretrained = false;  // its small batches go on as they began
  auto optimizer =
      new_optimizer(model, file.metadata.at(optimizer_name_key), 1, stored_head(model, file.metadata));
  scale_backbone_rate(*optimizer, tensors.at(backbone_scale_key).item());
  if (tensors.contains(class_weights_key))
    weigh_classes(*optimizer, tensors.at(class_weights_key).to_vector<double>());
  if (tensors.contains(seen_key)) {
    require(tensors.at(seen_key).shape() == optimizer->seen.shape(), "its counts of the classes are damaged");
    optimizer->seen.copy_(tensors.at(seen_key));
  }
  StateDict state;
  for (const auto& [key, values] : tensors) {
    if (key.starts_with(optimizer_prefix)) state[key.substr(optimizer_prefix.size())] = values;
  }
  optimizer->step.optimizer().load_state_dict(state);
  const std::vector<std::int64_t> random = tensors.at(random_key).to_vector<std::int64_t>();
  require(random.size() == 2, "its state of the random numbers is damaged");
  set_rng_state({static_cast<std::uint64_t>(random[0]), static_cast<std::uint64_t>(random[1])});
  return optimizer;
}

/// A model that has no scale yet would take very long to reach values that are far from its outputs.
void check_within_reach(const nn::Classifier& classifier, const Batch& batch) {
  constexpr double reach = 100;
  if (classifier.task != Task::values || !classifier.learnt->value_mean.empty() ||
      amax(abs(batch.labels)).item() <= reach)
    return;
  const Tensor outputs = nn::predict_batch(classifier, batch.images);
  require(amax(abs(batch.labels)).item() <= reach * std::max(1.0, amax(abs(outputs)).item()),
          "the values are far larger than the model's outputs; give their scale to rg_model_set_value_scale");
}

/// A camera sees mostly one class. With the logarithms of the classes' shares added to the logits in the
/// loss, those shares are nothing that the model has to learn.
Tensor stream_offsets(rg_optimizer& optimizer) {
  Tensor shares = optimizer.seen + 0.25;
  if (const Tensor& weights = optimizer.step.options().class_weights; weights.defined())
    shares = optimizer.seen * weights / mean(weights) + 0.25;
  return log(shares);
}

void count_labels(rg_optimizer& optimizer, const std::vector<std::int64_t>& labels) {
  constexpr double remembered_per_class = 50;
  for (const std::int64_t label : labels) {
    optimizer.seen.mul_(1 - 1 / (remembered_per_class * static_cast<double>(optimizer.seen.numel())));
    optimizer.seen.mutable_data<double>()[label] += 1;
  }
}

/// `targets` are the host's, one image's after another's.
template <class Target>
Batch host_batch(const nn::Classifier& classifier, const std::vector<Tensor>& pictures,
                 const Target* targets) {
  const Task task = classifier.task;
  const std::int64_t count = std::ssize(pictures), classes = std::ssize(classifier.classes);
  DatasetParts parts = {.image_shape = classifier.preprocessing.image_shape,
                        .image = [&](std::int64_t i) { return pictures[i]; },
                        .classes = numbered_classes(classes),
                        .task = task,
                        .size = count};
  std::vector<Tensor> own_targets;
  for (std::int64_t i = 0; i < count; ++i) {
    if (task == Task::classes) {
      require(targets[i] >= 0 && targets[i] < classes, "image {} has label {}, but there are {} classes", i,
              targets[i], classes);
      parts.labels.push_back(static_cast<std::int64_t>(targets[i]));
      continue;
    }
    const Shape shape =
        task == Task::masks ? Shape{pictures[i].size(1), pictures[i].size(2)} : Shape{classes};
    require(task != Task::tags ||
                std::all_of(targets, targets + classes, [](Target tag) { return tag == 0 || tag == 1; }),
            "a tag of image {} is not 0 or 1", i);
    own_targets.push_back(from_blob(const_cast<Target*>(std::exchange(targets, targets + shape.numel())),
                                    dtype_of<Target>, shape));
  }
  if (task != Task::classes) parts.target = [&](std::int64_t i) { return own_targets[i]; };
  const DataLoader loader(Dataset(std::move(parts)),
                          {.batch_size = count, .preprocessing = classifier.preprocessing});
  return loader.epoch(0).batch(0);
}

template <class Target>
void take_step(rg_optimizer* optimizer, Task task, const rg_images* images, const Target* targets,
               double* loss) {
  nn::Classifier& classifier = *usable(optimizer).classifier;
  constexpr std::array<const char*, 4> calls = {"step", "tags", "values", "masks"};
  require(classifier.task == task,
          "the model's task is {}; call rg_optimizer_train_{}, or rg_model_set_task for another head",
          to_string(classifier.task), calls.at(static_cast<std::size_t>(classifier.task)));
  const std::vector<Tensor> pictures = images_for(classifier, images);
  require(!pictures.empty(), "there are no images");
  given(targets, task == Task::classes ? "labels" : calls.at(static_cast<std::size_t>(task)));
  const Batch batch = host_batch(classifier, pictures, targets);
  const std::int64_t count = std::ssize(pictures);
  check_within_reach(classifier, batch);
  nn::Classifier& stepped = optimizer->step.classifier();
  stepped.pretrained = classifier.pretrained;
  const bool streams =
      task == Task::classes && classifier.pretrained && count < nn::least_batch_for_statistics;
  optimizer->step.options().logit_offsets = streams ? stream_offsets(*optimizer) : Tensor();
  try {
    const double value = optimizer->step(batch);
    if (streams) count_labels(*optimizer, batch.labels.to_vector<std::int64_t>());
    if (loss != nullptr) *loss = value;
  } catch (const DivergenceError& error) {
    throw DivergenceError(fmt::format("{}; lower the learning rate", error.what()));
  }
  classifier.pretrained = classifier.pretrained || count >= nn::least_batch_for_statistics;
}

}  // namespace

extern "C" {

rg_status rg_optimizer_create(rg_model* model, const char* name, double lr, rg_optimizer** optimizer) {
  return guarded(__func__, [&] {
    *given(optimizer, "optimizer") = nullptr;
    *optimizer =
        new_optimizer(model, given(name, "name"), lr, nn::classifier_head_keys(*trainable(model).model))
            .release();
  });
}

rg_status rg_optimizer_set_option(rg_optimizer* optimizer, const char* name, double value) {
  return guarded(__func__, [&] {
    usable(optimizer).step.optimizer().set_option(given(name, "name"), value);
    scale_backbone_rate(*optimizer, optimizer->backbone_scale);
  });
}

rg_status rg_optimizer_set_backbone_scale(rg_optimizer* optimizer, double scale) {
  return guarded(__func__, [&] { scale_backbone_rate(usable(optimizer), scale); });
}

rg_status rg_optimizer_set_class_weights(rg_optimizer* optimizer, const double* weights, int64_t classes) {
  return guarded(__func__, [&] {
    const std::int64_t present = std::ssize(usable(optimizer).classifier->classes);
    if (weights == nullptr) {
      optimizer->step.options().class_weights = {};
      return;
    }
    require(classes == present, "classes is {}, but the model has {}", classes, present);
    weigh_classes(*optimizer, {weights, weights + classes});
  });
}

rg_status rg_optimizer_train_step(rg_optimizer* optimizer, const rg_images* images, const int64_t* labels,
                                  double* loss) {
  return guarded(__func__, [&] { take_step(optimizer, Task::classes, images, labels, loss); });
}

rg_status rg_optimizer_train_tags(rg_optimizer* optimizer, const rg_images* images, const uint8_t* tags,
                                  double* loss) {
  return guarded(__func__, [&] { take_step(optimizer, Task::tags, images, tags, loss); });
}

rg_status rg_optimizer_train_values(rg_optimizer* optimizer, const rg_images* images, const double* values,
                                    double* loss) {
  return guarded(__func__, [&] { take_step(optimizer, Task::values, images, values, loss); });
}

rg_status rg_optimizer_train_masks(rg_optimizer* optimizer, const rg_images* images, const uint8_t* masks,
                                   double* loss) {
  return guarded(__func__, [&] { take_step(optimizer, Task::masks, images, masks, loss); });
}

void rg_optimizer_destroy(rg_optimizer* optimizer) { delete optimizer; }

rg_status rg_training_save(const rg_optimizer* optimizer, const char* path) {
  return guarded(__func__, [&] {
    nn::ClassifierFile file = pack_with_frozen(*usable(optimizer).classifier);
    file.metadata[optimizer_name_key] = optimizer->name;
    file.metadata[head_key] = fmt::format("{}", fmt::join(optimizer->head, "\n"));
    for (const auto& [key, values] : optimizer->step.optimizer().state_dict())
      file.tensors[std::string(optimizer_prefix) + key] = values;
    file.tensors[backbone_scale_key] = full({}, optimizer->backbone_scale, {.dtype = float64});
    if (const Tensor& weights = optimizer->step.options().class_weights; weights.defined())
      file.tensors[class_weights_key] = weights;
    file.tensors[seen_key] = optimizer->seen;
    const RngState random = get_rng_state();
    file.tensors[random_key] =
        tensor(std::vector{static_cast<std::int64_t>(random.seed), static_cast<std::int64_t>(random.draws)});
    save(file.tensors, given(path, "path"), file.metadata);
  });
}

rg_status rg_training_load(const char* path, rg_model** model, rg_optimizer** optimizer) {
  return guarded(__func__, [&] {
    if (optimizer != nullptr) *optimizer = nullptr;
    *given(model, "model") = nullptr;
    given(optimizer, "optimizer");
    const nn::ClassifierFile file = nn::read_classifier_file(given(path, "path"));
    std::unique_ptr<rg_model> loaded(new_handle(unpack_with_frozen(file, path)));
    try {
      *optimizer = restored_optimizer(loaded.get(), file).release();
    } catch (const ArgumentError& error) {
      throw FileError(fmt::format("{}: {}", path, error.what()));
    }
    *model = loaded.release();
  });
}

}  // extern "C"
}  // namespace reelgrad::c_api

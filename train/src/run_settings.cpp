#include "train/src/run_settings.h"

#include <fmt/ranges.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "train/src/checksum.h"
#include "train/src/task_rules.h"

namespace reelgrad::detail {
namespace {

/// Covers every label and class, and a sample of the pixels and masks.
std::string describe_dataset(const Dataset& dataset) {
  Checksum sum;
  for (const std::string& name : dataset.classes()) sum.add(name);
  sum.add(dataset.labels().data(), dataset.labels().size() * sizeof(int64_t));
  const int64_t sample = std::min<int64_t>(dataset.size(), 64);
  for (int64_t i = 0; i < sample; ++i) sum.add(dataset.image(i * dataset.size() / sample));
  const int64_t targets = dataset.task() == Task::classes ? 0
                          : dataset.task() == Task::masks ? sample
                                                          : dataset.size();
  for (int64_t i = 0; i < targets; ++i) sum.add(dataset.target(i * dataset.size() / targets));
  return fmt::format("{} images in {} classes (checksum {})", dataset.size(), dataset.classes().size(),
                     sum.text());
}

template <class T>
std::string text_or_none(const std::optional<T>& value) {
  return value ? fmt::format("{}", *value) : "none";
}

void take_saved_options(nn::TrainOptions& options, const Metadata& saved) {
  const auto take = [&]<class T>(std::optional<T>& option, const char* name) {
    const auto text = saved.find(name);
    if (!option && text != saved.end() && text->second != "none")
      option = static_cast<T>(std::strtod(text->second.c_str(), nullptr));
  };
  take(options.epochs, "epochs");
  take(options.max_steps, "max steps");
  take(options.batch_size, "batch size");
  take(options.lr, "lr");
  take(options.weight_decay, "weight decay");
  take(options.backbone_lr, "backbone lr");
  take(options.max_grad_norm, "max grad norm");
  if (!options.max_grad_norm) options.max_grad_norm = INFINITY;
  if (options.optimizer.empty() && saved.contains("optimizer")) options.optimizer = saved.at("optimizer");
}

void check_options(const nn::TrainOptions& options) {
  const auto check_range = [](const char* name, double value, double low, double high) {
    check(value >= low && value <= high, "train: {} is {}, but must be from {} to {}", name, value, low,
          high);
  };
  check_range("epochs", options.epochs.value_or(1), 1, 1e6);
  check_range("max_steps", options.max_steps.value_or(1), 1, 1e15);
  check_range("patience", options.patience.value_or(1), 1, 1e15);
  check_range("batch_size", options.batch_size.value_or(1), 1, 1e15);
  check_range("warmup", options.warmup, 0, 1);
  check_range("label_smoothing", options.label_smoothing, 0, 1);
  check(options.lr.value_or(1) > 0, "train: lr must be positive");
  check(options.backbone_lr.value_or(1) > 0, "train: backbone_lr must be positive");
  check(options.max_grad_norm.value_or(1) > 0, "train: max_grad_norm must be positive");
}

}  // namespace

nn::TrainOptions completed_options(nn::TrainOptions options, const nn::Classifier& classifier, int64_t images,
                                   const Metadata& saved) {
  if (!saved.empty()) take_saved_options(options, saved);
  check_options(options);
  // Small data sets get smaller batches and more epochs, or they would end after a handful of steps.
  const auto fitting = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(images / 50)));
  const int64_t batch_size = options.batch_size.value_or(std::clamp<int64_t>(fitting, 16, 128));
  options.batch_size = batch_size;
  if (!options.epochs && !options.max_steps) options.epochs = std::clamp<int64_t>(8000 / images, 10, 30);

  const auto has_backbone = [&] {
    const std::vector<Tensor> all = classifier.model->parameters();
    const auto layers = nn::layer_keys(*classifier.model);
    return layers.size() > 1 && all[0].requires_grad();
  };
  // The weights of others come at any scale, which a step of Adam follows better than one of SGD.
  if (options.optimizer.empty())
    options.optimizer = classifier.pretrained && has_backbone() ? "adamw" : "sgd";
  const double lr = options.lr.value_or(
      options.optimizer == "sgd" ? 0.05 * std::min(1.0, std::sqrt(static_cast<double>(batch_size) / 128))
      : options.optimizer == "adadelta" ? 1
                                        : 1e-3);
  options.lr = lr;
  const double backbone_scale = nn::default_backbone_scale(classifier);
  if (saved.empty() && !options.backbone_lr && backbone_scale != 1 && has_backbone())
    options.backbone_lr = lr * backbone_scale;
  if (!options.weight_decay) options.weight_decay = options.optimizer == "adamw" ? 0.01 : 5e-4;
  if (!options.max_grad_norm) options.max_grad_norm = 5;
  return options;
}

TrainingData data_of_run(const nn::Classifier& classifier, const TrainingData& data, const Metadata& saved) {
  const auto matched = [&](const TrainingData& any) {
    TrainingData result = {data_for(classifier, any.train), data_for(classifier, any.validation)};
    if (any.test) result.test = data_for(classifier, *any.test);
    return result;
  };
  const auto is_saved = [&](const TrainingData& any) {
    const auto has = [&](const char* name, const Dataset& dataset) {
      return saved.contains(name) && saved.at(name) == describe_dataset(dataset);
    };
    return has("training data", any.train) && has("validation data", any.validation);
  };
  const TrainingData given = matched(data);
  ImageHistory history = classifier.learnt->images;
  history.recall_groups(given.validation);
  if (given.test) history.recall_groups(*given.test);
  history.add_trained(given.train);
  const auto unseen = [&](const Dataset& dataset) {
    Dataset part = unseen_part(dataset, history);
    if (part.size() > 0) return part;
    // A caller who passes only training images means to score those.
    check(std::ranges::count(history.trained.find(dataset), false) == 0,
          "train: none of {} images can be scored, as the model trains on their groups, or has before",
          dataset.size());
    return dataset;
  };
  TrainingData honest = {given.train, unseen(given.validation)};
  if (given.test) honest.test = unseen(*given.test);
  if (saved.empty() || is_saved(honest)) return honest;
  if (is_saved(given) || !data.earlier_split) return {given.train, given.validation, honest.test};
  TrainingData earlier = matched(data.earlier_split());
  return is_saved(earlier) ? earlier : honest;
}

Metadata run_settings(const nn::Classifier& classifier, const TrainingData& data,
                      const nn::TrainOptions& options) {
  int64_t frozen = 0;
  for (const Tensor& parameter : classifier.model->parameters()) frozen += parameter.requires_grad() ? 0 : 1;
  const Preprocessing& input = classifier.preprocessing;
  const Augmentation& augmentation = options.augmentation;
  return {{"model", classifier.architecture},
          {"task", to_string(classifier.task)},
          {"freeze", fmt::format("{} tensors", frozen)},
          {"training data", describe_dataset(data.train)},
          {"validation data", describe_dataset(data.validation)},
          {"image size", to_string(input.image_shape)},
          {"mean and std", fmt::format("{} and {}", input.mean, input.std)},
          {"epochs", text_or_none(options.epochs)},
          {"max steps", options.epochs ? "none" : text_or_none(options.max_steps)},
          {"batch size", text_or_none(options.batch_size)},
          {"optimizer", options.optimizer},
          {"lr", text_or_none(options.lr)},
          {"warmup", fmt::format("{}", options.warmup)},
          {"momentum", fmt::format("{}", options.momentum)},
          {"weight decay", text_or_none(options.weight_decay)},
          {"label smoothing", fmt::format("{}", options.label_smoothing)},
          {"max grad norm", options.max_grad_norm == INFINITY ? "none" : text_or_none(options.max_grad_norm)},
          {"augmentation",
           fmt::format("(flip {}, crop {}, erase {}) and (vflip {}, rotate {}, scale {}, color {})",
                       augmentation.flip, augmentation.crop_padding, augmentation.erase_probability,
                       augmentation.vertical_flip, augmentation.max_rotation, augmentation.max_scaling,
                       augmentation.color_jitter)},
          {"seed", std::to_string(options.seed)},
          {"fit", to_string(input.fit)},
          {"balance", options.balance ? "on" : "off"},
          {"backbone lr", text_or_none(options.backbone_lr)}};
}

void check_same_settings(const Metadata& saved, const Metadata& wanted, const std::filesystem::path& path) {
  std::string differences;
  Metadata all = saved;
  all.insert(wanted.begin(), wanted.end());
  for (const auto& entry : all) {
    const std::string& name = entry.first;
    const auto value_in = [&](const Metadata& settings) {
      return settings.contains(name) ? settings.at(name) : "not set";
    };
    if (value_in(saved) != value_in(wanted))
      differences += fmt::format("\n  {}: was {}, is now {}", name, value_in(saved), value_in(wanted));
  }
  check(differences.empty(), "cannot resume from {}, as these settings differ:{}", path.string(),
        differences);
}

}  // namespace reelgrad::detail

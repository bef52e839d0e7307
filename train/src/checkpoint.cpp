#include "train/src/checkpoint.h"

#include <fmt/ranges.h>
#include <zlib.h>

#include <cmath>

#include "core/src/tensor_impl.h"
#include "io/src/file.h"

namespace reelgrad::detail {
namespace {

constexpr std::string_view checkpoint_version = "1";
constexpr int64_t history_columns = 4;

template <class Map>
void put_under(Map& all, const std::string& prefix, const Map& part) {
  for (const auto& [key, value] : part) all[prefix + key] = value;
}

template <class Map>
Map take_under(const Map& all, const std::string& prefix) {
  Map part;
  for (const auto& [key, value] : all) {
    if (key.starts_with(prefix)) part[key.substr(prefix.size())] = value;
  }
  return part;
}

/// A CRC-32, to tell whether values have changed.
class Checksum {
 public:
  Checksum& add(const void* bytes, size_t count) {
    if (count > 0) value_ = crc32_z(value_, static_cast<const Bytef*>(bytes), count);
    return *this;
  }
  Checksum& add(const std::string& text) { return add(text.c_str(), text.size() + 1); }
  Checksum& add(const Tensor& tensor) {
    return add(packed("checksum", tensor).data_ptr(), tensor.numel() * element_size(tensor.dtype()));
  }
  Checksum& add(const StateDict& tensors) {
    for (const auto& [name, tensor] : tensors) add(name).add(tensor);
    return *this;
  }
  std::string text() const { return fmt::format("{:08x}", value_); }

 private:
  uLong value_ = 0;
};

/// Covers every label and class, and a sample of the pixels.
std::string describe_dataset(const Dataset& dataset) {
  Checksum sum;
  for (const std::string& name : dataset.classes()) sum.add(name);
  sum.add(dataset.labels().data(), dataset.size() * sizeof(int64_t));
  const int64_t sample = std::min<int64_t>(dataset.size(), 64);
  for (int64_t i = 0; i < sample; ++i) sum.add(dataset.image(i * dataset.size() / sample));
  return fmt::format("{} images in {} classes (checksum {})", dataset.size(), dataset.classes().size(),
                     sum.text());
}

template <class T>
std::string text_or_none(const std::optional<T>& value) {
  return value ? fmt::format("{}", *value) : "none";
}

/// Adds what the checkpoints of earlier releases lack. Those of 0.1 have no balanced accuracies. They and
/// those of 0.2 leave out the settings that came with 0.2, where these have their defaults.
void upgrade_checkpoint(StateDict& tensors, Metadata& metadata) {
  tensors.try_emplace("run.balanced", tensor(std::vector<double>()));
  metadata.insert({{"setting.fit", "stretch"}, {"setting.balance", "off"}, {"setting.backbone lr", "none"}});
  std::string& augmentation = metadata["setting.augmentation"];
  if (augmentation.find("vflip") == std::string::npos)
    augmentation += " and (vflip false, rotate 0, scale 0, color 0)";
}

}  // namespace

void save_checkpoint(const Checkpoint& checkpoint, const std::filesystem::path& path) {
  const RunPosition& position = checkpoint.position;
  std::vector<double> history, balanced;
  for (const nn::EpochMetrics& row : position.history) {
    history.insert(history.end(), {row.train_loss, row.val_loss, row.val_accuracy, row.seconds});
    balanced.push_back(row.val_balanced_accuracy);
  }
  StateDict tensors = {
      {"run.step", tensor(std::vector{position.step})},
      {"run.epoch", tensor(std::vector{position.loss_sum, position.images, position.seconds})},
      {"run.history", tensor(history)},
      {"run.balanced", tensor(balanced)}};
  put_under(tensors, "model.", checkpoint.model);
  put_under(tensors, "optimizer.", checkpoint.optimizer);
  // Notes such as paths need not be UTF-8, which metadata must be.
  for (const auto& [key, text] : checkpoint.notes) {
    tensors["note." + key] = tensor(std::vector<std::uint8_t>(text.begin(), text.end()));
  }
  Metadata metadata = {{"checkpoint_version", std::string(checkpoint_version)},
                       {"checksum", Checksum().add(tensors).text()}};
  put_under(metadata, "setting.", checkpoint.settings);
  save(tensors, path, metadata);
}

Checkpoint load_checkpoint(const std::filesystem::path& path) {
  Metadata metadata;
  StateDict tensors = load(path, metadata);
  check_file(metadata.contains("checkpoint_version"), path, "is not a reelgrad checkpoint");
  check_file(metadata["checkpoint_version"] == checkpoint_version, path,
             "has checkpoint version {:.20}, but this reelgrad reads version {}",
             metadata["checkpoint_version"], checkpoint_version);
  check_file(metadata["checksum"] == Checksum().add(tensors).text(), path,
             "is damaged: its tensors do not match their checksum");
  upgrade_checkpoint(tensors, metadata);
  const auto values = [&](const char* name) {
    check_file(tensors.contains(name), path, "is damaged: it has no tensor \"{}\"", name);
    return tensors[name].to_vector<double>();
  };
  const std::vector<double> step = values("run.step");
  const std::vector<double> epoch = values("run.epoch");
  const std::vector<double> history = values("run.history");
  check_file(step.size() == 1 && step[0] >= 0 && step[0] < 0x1p53 && epoch.size() == 3 &&
                 history.size() % history_columns == 0,
             path, "is damaged: its position in the run makes no sense");

  std::vector<double> balanced = values("run.balanced");
  balanced.resize(history.size() / history_columns, NAN);

  RunPosition position = {static_cast<int64_t>(step[0]), {}, epoch[0], epoch[1], epoch[2]};
  for (int64_t i = 0; i < std::ssize(history) / history_columns; ++i) {
    const double* row = history.data() + i * history_columns;
    position.history.push_back({i + 1, row[0], row[1], row[2], row[3], balanced[i]});
  }
  Metadata notes;
  for (const auto& [key, stored] : take_under(tensors, "note.")) {
    const std::vector<std::uint8_t> bytes = stored.to_vector<std::uint8_t>();
    notes[key].assign(bytes.begin(), bytes.end());
  }
  return {take_under(tensors, "model."), take_under(tensors, "optimizer."), std::move(position),
          take_under(metadata, "setting."), std::move(notes)};
}

Metadata run_settings(const nn::Classifier& classifier, const TrainingData& data,
                      const nn::TrainOptions& options) {
  int64_t frozen = 0;
  for (const Tensor& parameter : classifier.model->parameters()) frozen += parameter.requires_grad() ? 0 : 1;
  const Preprocessing& input = classifier.preprocessing;
  const Augmentation& augmentation = options.augmentation;
  return {{"model", classifier.architecture},
          {"freeze", fmt::format("{} tensors", frozen)},
          {"training data", describe_dataset(data.train)},
          {"validation data", describe_dataset(data.validation)},
          {"image size", to_string(input.image_shape)},
          {"mean and std", fmt::format("{} and {}", input.mean, input.std)},
          {"epochs", text_or_none(options.epochs)},
          {"max steps", options.epochs ? "none" : text_or_none(options.max_steps)},
          {"batch size", std::to_string(options.batch_size)},
          {"optimizer", options.optimizer},
          {"lr", text_or_none(options.lr)},
          {"warmup", fmt::format("{}", options.warmup)},
          {"momentum", fmt::format("{}", options.momentum)},
          {"weight decay", text_or_none(options.weight_decay)},
          {"label smoothing", fmt::format("{}", options.label_smoothing)},
          {"max grad norm", text_or_none(options.max_grad_norm)},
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

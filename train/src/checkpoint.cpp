#include "train/src/checkpoint.h"

#include <reelgrad/core/factory.h>

#include <cmath>

#include "io/src/file.h"
#include "train/src/checksum.h"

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

/// Adds what the checkpoints of earlier releases lack. Those of 0.1 have no balanced accuracies. They and
/// those of 0.2 leave out the settings that came with 0.2, where these have their defaults. Both know only
/// classes.
void upgrade_checkpoint(StateDict& tensors, Metadata& metadata) {
  tensors.try_emplace("run.balanced", tensor(std::vector<double>()));
  tensors.try_emplace("run.scores", tensors.at("run.balanced"));
  metadata.insert({{"setting.task", "classes"},
                   {"setting.fit", "stretch"},
                   {"setting.balance", "off"},
                   {"setting.backbone lr", "none"}});
  std::string& augmentation = metadata["setting.augmentation"];
  if (augmentation.find("vflip") == std::string::npos)
    augmentation += " and (vflip false, rotate 0, scale 0, color 0)";
}

}  // namespace

void save_checkpoint(const Checkpoint& checkpoint, const std::filesystem::path& path) {
  const RunPosition& position = checkpoint.position;
  std::vector<double> history, balanced, scores;
  for (const nn::EpochMetrics& row : position.history) {
    history.insert(history.end(), {row.train_loss, row.val_loss, row.val_accuracy, row.seconds});
    balanced.push_back(row.val_balanced_accuracy);
    scores.push_back(row.val_score);
  }
  StateDict tensors = {
      {"run.step", tensor(std::vector{position.step})},
      {"run.epoch", tensor(std::vector{position.loss_sum, position.images, position.seconds})},
      {"run.history", tensor(history)},
      {"run.balanced", tensor(balanced)},
      {"run.scores", tensor(scores)}};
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

  std::vector<double> balanced = values("run.balanced"), scores = values("run.scores");
  scores.resize(history.size() / history_columns, NAN);
  balanced.resize(history.size() / history_columns, NAN);

  RunPosition position = {static_cast<int64_t>(step[0]), {}, epoch[0], epoch[1], epoch[2]};
  for (int64_t i = 0; i < std::ssize(history) / history_columns; ++i) {
    const double* row = history.data() + i * history_columns;
    position.history.push_back({i + 1, row[0], row[1], row[2], row[3], balanced[i], scores[i]});
  }
  Metadata notes;
  for (const auto& [key, stored] : take_under(tensors, "note.")) {
    const std::vector<std::uint8_t> bytes = stored.to_vector<std::uint8_t>();
    notes[key].assign(bytes.begin(), bytes.end());
  }
  return {take_under(tensors, "model."), take_under(tensors, "optimizer."), std::move(position),
          take_under(metadata, "setting."), std::move(notes)};
}

}  // namespace reelgrad::detail

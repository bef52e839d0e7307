#pragma once

#include <reelgrad/train/train.h>

namespace reelgrad::detail {

/// How far a run has come. Rates, batches and random numbers all follow from `step`.
struct RunPosition {
  std::int64_t step = 0;
  std::vector<nn::EpochMetrics> history;  // of the epochs that are done
  // Of the epoch under way.
  double loss_sum = 0;
  double images = 0;
  double seconds = 0;
};

struct Checkpoint {
  StateDict model;
  StateDict optimizer;
  RunPosition position;
  /// All that decides the result, which must not change on resuming.
  Metadata settings;
  Metadata notes;
};

void save_checkpoint(const Checkpoint& checkpoint, const std::filesystem::path& path);
Checkpoint load_checkpoint(const std::filesystem::path& path);

/// For a run that has not begun, with `lr` and `weight_decay` set.
Metadata run_settings(const nn::Classifier& classifier, const TrainingData& data,
                      const nn::TrainOptions& options);
/// Throws an error that names each setting that differs.
void check_same_settings(const Metadata& saved, const Metadata& wanted, const std::filesystem::path& path);

}  // namespace reelgrad::detail

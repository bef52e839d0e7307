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

}  // namespace reelgrad::detail

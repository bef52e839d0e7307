#pragma once

// What a run needs when several processes share it.

#include <reelgrad/nn/batch_norm.h>

#include "distributed/src/collectives.h"
#include "train/src/checkpoint.h"

namespace reelgrad::detail {

/// Throws on all processes unless they have the same `run_settings`, and stop at the same step.
void check_same_run(ProcessGroup& processes, Metadata settings, const nn::TrainOptions& options);

/// Gives every process the checkpoint of rank 0, or the lack of one, so that only that rank needs the folder.
void broadcast_checkpoint(ProcessGroup& processes, std::optional<Checkpoint>& checkpoint);

/// While it lives, a model's batch norms share their statistics in a step that calls for it.
class SharedStatistics {
 public:
  SharedStatistics(nn::Module& model, ProcessGroup& processes, std::int64_t batch_size, bool always);
  SharedStatistics(const SharedStatistics&) = delete;
  SharedStatistics& operator=(const SharedStatistics&) = delete;
  ~SharedStatistics();

  /// Whether a process must run the model even on no images, as the others wait for its sums.
  bool needs_every_process() const { return needs_every_process_; }

 private:
  std::vector<nn::BatchNorm*> changed_;
  bool needs_every_process_ = false;
};

}  // namespace reelgrad::detail

#include "train/src/across_ranks.h"

#include <reelgrad/core/runtime.h>

namespace reelgrad::detail {

void check_same_run(ProcessGroup& processes, Metadata settings, const nn::TrainOptions& options) {
  settings["max steps"] = options.max_steps ? std::to_string(*options.max_steps) : "none";
  settings["patience"] = std::to_string(options.patience.value_or(0));
  settings["sync batch norm"] = options.sync_batch_norm ? "on" : "off";
  settings["reelgrad version"] = version();
  check_agreement(processes, "their data or settings", settings);
}

void broadcast_checkpoint(ProcessGroup& processes, std::optional<Checkpoint>& checkpoint) {
  bool exists = checkpoint.has_value();
  broadcast_value(processes, exists);
  if (!exists) return;
  if (!checkpoint) checkpoint.emplace();
  checkpoint->model = broadcast_tensors(processes, checkpoint->model);
  checkpoint->optimizer = broadcast_tensors(processes, checkpoint->optimizer);
  checkpoint->settings = broadcast_texts(processes, checkpoint->settings);
  RunPosition& position = checkpoint->position;
  broadcast_value(processes, position.step);
  broadcast_list(processes, position.history);
  for (double* value : {&position.loss_sum, &position.images, &position.seconds})
    broadcast_value(processes, *value);
}

SharedStatistics::SharedStatistics(nn::Module& model, ProcessGroup& processes, std::int64_t batch_size,
                                   bool always) {
  if (processes.size() == 1) return;
  // A share of one image may have no variance, where the whole batch has.
  const bool sharing = always || batch_size / processes.size() < 2;
  for (const auto& entry : model.named_modules()) {
    auto* norm = dynamic_cast<nn::BatchNorm*>(entry.second);
    if (norm == nullptr) continue;
    auto& sum = norm->options().sum_across_processes;
    if (sharing && !sum) {
      changed_.push_back(norm);
      sum = [&processes](std::span<double> values) { processes.sum(values); };
    }
    needs_every_process_ |= sum != nullptr;
  }
}

SharedStatistics::~SharedStatistics() {
  for (nn::BatchNorm* norm : changed_) norm->options().sum_across_processes = nullptr;
}

}  // namespace reelgrad::detail

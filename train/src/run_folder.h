#pragma once

#include "io/src/file.h"
#include "train/src/checkpoint.h"
#include "train/src/report.h"

namespace reelgrad::detail {

/// The files of a training run. While it lives, no other run can use the folder.
///
/// A new run's first best model and checkpoint wait under other names. Writing that checkpoint is the one
/// moment at which the new run takes the place of an earlier one: whoever opens the folder afterwards moves
/// them in.
class RunFolder {
 public:
  explicit RunFolder(const std::filesystem::path& path);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  static std::filesystem::path checkpoint_in(const std::filesystem::path& folder);
  std::filesystem::path checkpoint() const { return checkpoint_in(path_); }
  /// Of this run.
  bool has_checkpoint() const;

  /// Begins a new run. An earlier one is an error unless `overwrite` is set.
  void start_afresh(bool overwrite);
  void write_best(const nn::Classifier& classifier) const;
  StateDict read_best() const;
  void write_checkpoint(const Checkpoint& checkpoint);
  /// After the checkpoint. They do not change, so only the first call writes them.
  void write_groups(const nn::Classifier& classifier);
  /// Writes the model, the metrics and the report.
  void write_results(const ReportContent& results) const;

 private:
  void move_new_run_in() const;
  void write_metrics(const std::vector<nn::EpochMetrics>& history, Task task) const;

  std::filesystem::path path_;
  Descriptor lock_;
  bool is_new_ = false;  // until the first checkpoint
  bool has_groups_ = false;
};

}  // namespace reelgrad::detail

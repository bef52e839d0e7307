#pragma once

#include "io/src/file.h"
#include "train/src/checkpoint.h"
#include "train/src/report.h"

namespace reelgrad::detail {

/// The files of a training run. While it lives, no other run can use the folder.
class RunFolder {
 public:
  explicit RunFolder(const std::filesystem::path& path);

  static std::filesystem::path checkpoint_in(const std::filesystem::path& folder);
  std::filesystem::path checkpoint() const { return checkpoint_in(path_); }
  bool has_checkpoint() const;

  /// Makes way for a new run. An earlier one is an error unless `overwrite` is set.
  void start_afresh(bool overwrite) const;
  void write_best(const nn::Classifier& classifier) const;
  /// Writes the model, the metrics and the report.
  void write_results(const ReportContent& results) const;

 private:
  void write_metrics(const std::vector<nn::EpochMetrics>& history) const;

  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace reelgrad::detail

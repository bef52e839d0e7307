#pragma once

#include <reelgrad/nn/models.h>

#include "commands.h"

namespace reelgrad::cli {

/// The model that a run starts from: a ready-made one or an ONNX file, perhaps with the weights of --init.
class StartingPoint {
 public:
  /// `earlier` are the notes of the run that is being resumed.
  StartingPoint(const TrainArguments& arguments, const std::optional<Metadata>& earlier);

  /// To notice another --init on resuming.
  const std::string& fingerprint() const { return fingerprint_; }
  /// Sets the size and the fit that the flags or the weights call for.
  void shape_pictures(DataOptions& options) const;
  /// Says what it changed.
  nn::Classifier classifier_for(const Dataset& train) const;

 private:
  void read_init();
  void read_onnx(const std::optional<Metadata>& earlier);
  Fit fit() const;
  Preprocessing preprocessing_for(const Dataset& train) const;
  void load_init(nn::Module& model, std::int64_t classes) const;

  const TrainArguments& arguments_;
  StateDict weights_;
  std::string fingerprint_;
  std::optional<nn::Classifier> imported_;
  std::vector<std::string> import_notes_;
  bool needs_head_ = false;
  /// The input that the weights were trained on, if their file says so; or else what their keys suggest.
  std::optional<Preprocessing> known_input_;
  nn::PretrainedInput likely_input_;
};

}  // namespace reelgrad::cli

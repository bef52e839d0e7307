#pragma once

// The model that a run starts from. It shapes how the data is read, and the data then shapes its head:
//
//   const nn::StartingPoint start({.model = "resnet18", .init = "resnet18.safetensors"});
//   const TrainingData data = open_training_data("photos", start.data_options(picture_options()));
//   nn::train(start.classifier_for(data.train), data, {.out = "runs/photos"});

#include <reelgrad/data/data_files.h>
#include <reelgrad/nn/models.h>
#include <reelgrad/train/classifier.h>

namespace reelgrad::nn {

/// What is left out is the pretrained model's, or else the data's.
struct ModelRecipe {
  /// The name of a ready-made model, or an ONNX file.
  std::string model;
  /// A safetensors file of weights, from reelgrad or PyTorch.
  std::filesystem::path init = {};
  /// Train only the head.
  bool freeze = false;
  /// Height and width.
  std::optional<std::array<std::int64_t, 2>> image_size = {};
  std::optional<Fit> fit = {};
  /// One value, or one per channel.
  std::vector<double> mean = {}, std = {};
  /// For an ONNX file, as in `ImportClassifierOptions`.
  bool bgr = false;
  std::string features = {};
  bool as_version_0_2 = false;
  /// For the new weights.
  std::uint64_t seed = 0;
  /// A model file of the run that is being resumed. If it exists, it stands in for the ONNX file.
  std::filesystem::path resumed = {};
  /// Is told what was found, assumed and changed.
  std::function<void(const std::string& note)> on_note = {};
};

class StartingPoint {
 public:
  explicit StartingPoint(ModelRecipe recipe);

  /// Of the weights of `init`, to notice others on resuming.
  const std::string& fingerprint() const { return fingerprint_; }
  /// The images that the weights have met.
  ImageHistory& history() { return history_; }
  /// With the size, the fit and the history that the model calls for.
  DataOptions data_options(DataOptions options) const;
  Classifier classifier_for(const Dataset& train) const;

 private:
  void read_init(bool is_onnx);
  void read_onnx();
  Fit fit() const;
  Preprocessing preprocessing_for(const Dataset& train) const;

  ModelRecipe recipe_;
  ClassifierFile init_;
  std::string fingerprint_;
  std::optional<Classifier> imported_;
  bool needs_head_ = false;
  ImageHistory history_;
  /// The input that the weights were trained on, if their file says so; or else what their keys suggest.
  std::optional<Preprocessing> known_input_;
  PretrainedInput likely_input_;
};

/// Whether `make_model` knows the name, or it is a list of layers.
bool is_ready_made(std::string_view architecture);

}  // namespace reelgrad::nn

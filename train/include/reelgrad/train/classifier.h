#pragma once

#include <reelgrad/data/preprocessing.h>
#include <reelgrad/io/safetensors.h>
#include <reelgrad/nn/module.h>

#include <optional>

namespace reelgrad::nn {

/// A model from images to logits, with all else that predicting needs. Copies share the model.
struct Classifier {
  std::shared_ptr<Module> model;
  /// What `make_model` was given, or any other name for a model of your own.
  std::string architecture;
  std::vector<std::string> classes;
  Preprocessing preprocessing;
};

/// A new ready-made model that fits the images and classes of `dataset`.
Classifier make_classifier(std::string_view architecture, const Dataset& dataset);

/// Writes the state dict as a safetensors file, with the other members in its metadata.
void save_classifier(const Classifier& classifier, const std::filesystem::path& path);
/// Reads such a file, and builds its ready-made model in evaluation mode.
Classifier load_classifier(const std::filesystem::path& path);
/// The same for a model of your own, which receives the weights.
Classifier load_classifier(const std::filesystem::path& path, const AnyModule& model);

/// What `save_classifier` wrote beside the weights, with a null model. Nothing for files of other programs.
std::optional<Classifier> classifier_from_metadata(const Metadata& metadata,
                                                   const std::filesystem::path& path);

/// Loads weights to fine-tune. If they have another number of classes, the model keeps its own head and the
/// result is false. Any other difference is an error that changes nothing.
bool load_pretrained(Module& model, StateDict weights);
/// Leaves only the head to be trained.
void freeze_backbone(Module& model);
/// Like `train()`, but layers whose parameters are all frozen evaluate, so they keep their running
/// statistics.
void enter_training_mode(Module& model);

/// The probabilities [N, classes] of images [C, H, W] of any sizes. Puts the model in evaluation mode.
Tensor predict(const Classifier& classifier, const std::vector<Tensor>& images);

struct Evaluation {
  /// The mean cross-entropy, without label smoothing.
  double loss = 0;
  /// From 0 to 1.
  double accuracy = 0;
  /// For each image, the likeliest of the classifier's classes, and its probability.
  std::vector<std::int64_t> predictions;
  std::vector<double> confidences;
};

/// Matches classes as `Dataset::with_classes` does. Puts the model in evaluation mode.
Evaluation evaluate(const Classifier& classifier, const Dataset& dataset);

}  // namespace reelgrad::nn

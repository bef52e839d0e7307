#pragma once

#include <reelgrad/data/preprocessing.h>
#include <reelgrad/data/split.h>
#include <reelgrad/io/safetensors.h>
#include <reelgrad/nn/module.h>

#include <map>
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

/// Writes the state dict as a safetensors file, with the other members in its metadata. The file
/// of an imported model holds its graph too.
void save_classifier(const Classifier& classifier, const std::filesystem::path& path);
/// Reads such a file, and builds its ready-made or imported model in evaluation mode.
Classifier load_classifier(const std::filesystem::path& path);
/// The same for a model of your own, which receives the weights.
Classifier load_classifier(const std::filesystem::path& path, const AnyModule& model);

/// The contents of such a file. A program may add metadata of its own, and tensors whose keys start with a
/// dot.
struct ClassifierFile {
  StateDict tensors;
  Metadata metadata;
};
ClassifierFile read_classifier_file(const std::filesystem::path& path);
ClassifierFile pack_classifier(const Classifier& classifier);
/// `path` is for error messages.
Classifier unpack_classifier(const ClassifierFile& file, const std::filesystem::path& path);

/// What `save_classifier` wrote beside the weights, with a null model. Nothing for files of other programs.
std::optional<Classifier> classifier_from_metadata(const Metadata& metadata,
                                                   const std::filesystem::path& path);

/// Loads weights to fine-tune. If they have no head or another number of classes, the model keeps its own
/// head and the result is false. Any other difference is an error that changes nothing.
bool load_pretrained(Module& model, StateDict weights);
/// Leaves only the head to be trained.
void freeze_backbone(Module& model);
/// Like `train()`, but layers whose parameters are all frozen evaluate, so they keep their running
/// statistics.
void enter_training_mode(Module& model);

/// The probabilities [N, classes] of images [C, H, W] of any sizes. Puts the model in evaluation mode.
Tensor predict(const Classifier& classifier, const std::vector<Tensor>& images);

/// How one class fared. A ratio whose denominator is 0 is 0.
struct ClassMetrics {
  std::int64_t images = 0;
  /// Images that were taken for this class, and those of them that belong to it.
  std::int64_t predicted = 0;
  std::int64_t correct = 0;
  double precision = 0;
  double recall = 0;
  double f1 = 0;
};

struct Evaluation {
  /// The mean cross-entropy, without label smoothing.
  double loss = 0;
  /// From 0 to 1.
  double accuracy = 0;
  /// For each image, the likeliest of the classifier's classes, and its probability.
  std::vector<std::int64_t> predictions;
  std::vector<double> confidences;
  /// The mean recall of the classes that have images, so a rare class counts as much as a common one.
  double balanced_accuracy = 0;
  std::vector<ClassMetrics> per_class = {};
  /// For each true class, how many of its images were taken for each class. Counts of 0 are left out.
  std::vector<std::map<std::int64_t, std::int64_t>> confusion = {};
};

/// Matches classes as `Dataset::with_classes` does. Puts the model in evaluation mode.
Evaluation evaluate(const Classifier& classifier, const Dataset& dataset);

}  // namespace reelgrad::nn

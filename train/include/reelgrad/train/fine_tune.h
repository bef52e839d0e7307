#pragma once

// Adapting a trained model to new classes:
//
//   nn::Classifier classifier = nn::import_classifier("backbone.onnx").classifier;
//   nn::replace_head(classifier, {"cat", "dog"});
//   nn::freeze_all_but_last(*classifier.model, 3);

#include <reelgrad/train/classifier.h>

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace reelgrad::nn {

/// The `architecture` of a classifier whose model is an `OnnxModel`.
inline constexpr std::string_view onnx_architecture = "onnx";

struct ImportClassifierOptions {
  /// Height and width. If left out, the file's, or 224 where the file takes any.
  std::optional<std::array<std::int64_t, 2>> image_size = {};
  /// Of red, green and blue from 0 to 1: one value, or one per channel. If left out, what the file shows.
  std::vector<double> mean = {};
  std::vector<double> std = {};
  /// The file takes blue first, though it does not show that.
  bool bgr = false;
  /// The name of a value. The graph ends there, and that is taken for its features.
  std::string features = {};
  /// For outputs that no activation explains.
  std::optional<Task> task = {};
  /// Where the file leaves the mean or the deviation open, set `Classifier::input_question` rather than
  /// throw.
  bool may_leave_open = false;
  /// For a run that version 0.2 began.
  bool as_version_0_2 = false;
};

struct ImportedClassifier {
  /// It takes [N, C, H, W] in the order red, green, blue, whatever the file's layout, and gives logits. A
  /// file with no head has no classes, and gives features until `replace_head` adds one.
  Classifier classifier;
  /// What was found and changed, a line each.
  std::vector<std::string> notes;
};

/// Reads an ONNX file with one input of images or signals, and finds its head. A closing sigmoid makes its
/// task tags, a single plain number values, and maps of the image's size masks.
ImportedClassifier import_classifier(const std::filesystem::path& path,
                                     const ImportClassifierOptions& options = {});

/// The same for the content of a file that has no weights beside it.
ImportedClassifier import_classifier_from_bytes(std::string_view bytes,
                                                const ImportClassifierOptions& options = {});

/// What an ONNX file holds, and what `import_classifier` makes of it, a line each. It runs nothing large.
std::vector<std::string> describe_onnx(const std::filesystem::path& path);

/// Gives an imported or a ready-made classifier a new model, with the old one's backbone and a new, random
/// head for `classes`. For masks, the head is a small decoder. Frozen layers stay frozen. Returns a line that
/// says what it did.
std::string replace_head(Classifier& classifier, const std::vector<std::string>& classes,
                         Task task = Task::classes);

/// Gives the classifier a new model with one more class, tag or value, which it does not predict yet. The
/// others keep what they have learnt.
void add_class(Classifier& classifier, const std::string& name);

/// The names of the parameters of each layer that has some, from the input to the output.
std::vector<std::vector<std::string>> layer_keys(const Module& model);
/// Like `head_keys`, but for imported models too, and with all of a mask's decoder.
std::vector<std::string> classifier_head_keys(const Module& model);

/// The parameters that require gradients. A backbone usually gets the smaller rate.
struct FineTuningGroups {
  std::vector<Tensor> backbone;
  std::vector<Tensor> head;
};
FineTuningGroups fine_tuning_groups(const Module& model);
/// The backbone's share of the head's rate: 0.1 for an imported model, whose batch norms are usually folded
/// into its convolutions and no longer steady their training, and otherwise 1.
double default_backbone_scale(const Classifier& classifier);

/// Leaves the last `layers` of `layer_keys` to be trained, or all if there are no more, and freezes the
/// others.
void freeze_all_but_last(const Module& model, std::int64_t layers);

/// What the head of an imported or a ready-made model reads, [N, features], for a batch of the model's
/// inputs.
Tensor head_input(const Classifier& classifier, const Tensor& inputs);
/// The same, without gradients, for images [C, H, W] of any sizes. Puts the model in evaluation mode.
Tensor extract_features(const Classifier& classifier, const std::vector<Tensor>& images);

/// An imported model as two functions, so that what a frozen backbone gives can be kept.
struct ModelParts {
  std::function<Tensor(const Tensor&)> features;
  std::function<Tensor(const Tensor&)> head;
};
/// Nothing unless the model is an imported one that ends in a linear layer, as it does after `replace_head`.
std::optional<ModelParts> split_at_head(const Classifier& classifier);

/// Writes an ONNX file from normalised images [N, C, H, W] to logits, or to values in their own units. Its
/// metadata is that of a model file, with `metadata` on top.
void export_classifier(const Classifier& classifier, const std::filesystem::path& path,
                       Metadata metadata = {});
/// The same from bytes [N, H, W, C] of any size to what `predict` gives: "probabilities", "values", or a
/// "mask" [N, H, W] of `mask_values`.
void export_with_preprocessing(const Classifier& classifier, const std::filesystem::path& path,
                               Metadata metadata = {});

}  // namespace reelgrad::nn

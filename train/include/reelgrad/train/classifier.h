#pragma once

#include <reelgrad/data/preprocessing.h>
#include <reelgrad/data/split.h>
#include <reelgrad/io/safetensors.h>
#include <reelgrad/nn/module.h>

#include <optional>

namespace reelgrad::nn {

/// What training gives a model beside its weights.
struct Learnt {
  ImageHistory images;
  /// For values, one of each per value: it is `value_mean + value_std *` the model's output. `train` sets
  /// them if they are empty.
  std::vector<double> value_mean, value_std;
};

/// A model of any task, with all else that predicting needs. Copies share the model and what it has learnt.
struct Classifier {
  /// From images [N, C, H, W] to logits or scaled values [N, classes], or for masks [N, classes, H, W].
  std::shared_ptr<Module> model;
  /// What `make_model` was given, or any other name for a model of your own.
  std::string architecture;
  std::vector<std::string> classes;
  Preprocessing preprocessing;
  Task task = Task::classes;
  /// Whether its weights have been trained before, which changes the defaults of training.
  bool pretrained = false;
  std::shared_ptr<Learnt> learnt = std::make_shared<Learnt>();
  /// Why `preprocessing` is not known yet, if it is not. Until this is cleared, the model cannot be used.
  std::string input_question = {};
};

/// A new ready-made model that fits the images, the task and the classes of `dataset`. For masks, any but
/// "unet" gets a small decoder in the place of its head.
Classifier make_classifier(std::string_view architecture, const Dataset& dataset);
/// The same for images [C, H, W], with numbered classes and no normalisation.
Classifier make_classifier(std::string_view architecture, const Shape& image_shape, std::int64_t classes,
                           Task task);

/// Writes the state dict as a safetensors file, with the other members in its metadata. The file
/// of an imported model holds its graph too. So does that of your own, if it can be exported.
void save_classifier(const Classifier& classifier, const std::filesystem::path& path);
/// Reads such a file, and builds its model in evaluation mode.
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

/// Loads weights to fine-tune. If they have no head or another one, the model keeps its own head and the
/// result is false. Any other difference is an error that changes nothing.
bool load_pretrained(Module& model, StateDict weights);

struct PretrainedChanges {
  bool loaded_whole_head = false;
  /// What was dropped, kept and added, a line each.
  std::vector<std::string> notes = {};
};
/// The same, and drops a prefix that all keys have. If `file` is reelgrad's, its head's rows go to the
/// classes of the same names, and the classifier takes over the images that it has met.
PretrainedChanges load_pretrained(Classifier& classifier, ClassifierFile file,
                                  const std::filesystem::path& path);

/// The input that the weights in `file` were trained on, as far as it or its keys show, and otherwise
/// `input`. The shape stays.
Preprocessing pretrained_preprocessing(Preprocessing input, std::string_view architecture,
                                       const ClassifierFile& file, const std::filesystem::path& path);

/// Leaves only the head to be trained.
void freeze_backbone(Module& model);
/// Like `train()`, but layers whose parameters are all frozen evaluate, so they keep their running
/// statistics.
void enter_training_mode(Module& model);

/// The fewest images whose statistics stand for those of the data.
inline constexpr std::int64_t least_batch_for_statistics = 8;
/// The same for batches of that size. If they are too small for statistics, batch norms use their running
/// ones, unless a new model has none yet.
void enter_training_mode(const Classifier& classifier, std::int64_t batch_size);

/// For images [C, H, W] of any sizes: the probabilities of classes or tags, or the values in their own units,
/// as [N, classes]. For masks, probabilities [N, classes, H, W] at the model's size. Puts the model in
/// evaluation mode.
Tensor predict(const Classifier& classifier, const std::vector<Tensor>& images);
/// The same for a batch that has been preprocessed.
Tensor predict_batch(const Classifier& classifier, const Tensor& inputs);
/// The likeliest class of each pixel, as uint8 [height, width], from what `predict` gave for an image of that
/// size.
Tensor likeliest_mask(const Classifier& classifier, const Tensor& probabilities, std::int64_t height,
                      std::int64_t width);
/// What stands for each class in a mask's picture: its name, if all are numbers as in the masks of training,
/// or else its position.
std::vector<std::uint8_t> mask_values(const Classifier& classifier);

}  // namespace reelgrad::nn

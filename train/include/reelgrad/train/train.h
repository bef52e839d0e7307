#pragma once

#include <reelgrad/core/error.h>
#include <reelgrad/data/data_loader.h>
#include <reelgrad/distributed/process_group.h>
#include <reelgrad/train/evaluation.h>

#include <atomic>
#include <functional>
#include <iosfwd>

namespace reelgrad::nn {

/// A row of metrics.csv.
struct EpochMetrics {
  std::int64_t epoch = 0;  ///< from 1
  double train_loss = 0;   ///< the mean over the epoch, with label smoothing
  double val_loss = 0;
  double val_accuracy = 0;           ///< from 0 to 1
  double seconds = 0;                ///< of training and validation
  double val_balanced_accuracy = 0;  ///< for classes
  /// The one that `score_name` names. Both are NaN for an epoch that version 0.1 trained.
  double val_score = 0;
};

/// The one with the best score, and among those the lowest validation loss.
std::optional<EpochMetrics> best_epoch(const std::vector<EpochMetrics>& history, Task task = Task::classes);

struct TrainProgress {
  std::int64_t epoch = 0;  ///< from 1
  std::int64_t epochs = 0;
  std::int64_t step = 0;  ///< steps taken, over all epochs
  std::int64_t steps = 0;
  double loss = 0;  ///< the mean over this epoch so far
  double images_per_second = 0;
  double seconds_left = 0;
  /// Set in one more call after each validation, once its files are written.
  std::optional<EpochMetrics> metrics = {};
  Task task = Task::classes;
};

/// What is left out follows from the model and the data, or on resuming from the checkpoint.
struct TrainOptions {
  /// The folder for the checkpoint, the last and the best model, metrics.csv and report.html. None if empty.
  std::filesystem::path out = {};
  /// Continue from the checkpoint in `out`, if there is one, to the same bits as an unbroken run.
  bool resume = false;
  /// Replace an earlier run in `out`, which is otherwise an error. It stays until this one has a checkpoint.
  bool overwrite = false;

  /// If left out, the run lasts `max_steps`, or else 10 epochs, and up to 30 for few images.
  std::optional<std::int64_t> epochs = {};
  /// With `epochs`, stops early and keeps their schedule, so that the run can be resumed.
  std::optional<std::int64_t> max_steps = {};
  /// If left out, 128, and down to 16 for few images.
  std::optional<std::int64_t> batch_size = {};

  /// "sgd", with Nesterov momentum, "adam", "adamw" or "rmsprop". If empty, "sgd", or "adamw" to train the
  /// backbone of a pretrained model.
  std::string optimizer = {};
  /// The peak of a linear one-cycle schedule. If left out, 0.05 for "sgd", less for small batches, and 0.001
  /// for the others.
  std::optional<double> lr = {};
  /// The share of the steps that come before the peak.
  double warmup = 0.25;
  /// For "sgd".
  double momentum = 0.9;
  /// If left out, 0.01 for "adamw" and 5e-4 for the others.
  std::optional<double> weight_decay = {};
  /// For all but values.
  double label_smoothing = 0.1;
  /// Gradients with a larger norm are scaled down to it. If left out, 5. It may be infinite.
  std::optional<double> max_grad_norm = {};
  Augmentation augmentation = {};
  /// For the order of the images, augmentation and dropout.
  std::uint64_t seed = 0;

  /// Called after each step, on the calling thread.
  std::function<void(const TrainProgress&)> on_progress = {};
  /// Once this is true, the run writes a checkpoint and returns. A signal handler may set it.
  const std::atomic<bool>* stop = nullptr;
  /// Kept in the checkpoint for `checkpoint_notes`.
  Metadata notes = {};

  /// Processes that all call `train` with the same data and settings, and each compute a share of every
  /// batch. Only rank 0 uses `out` and calls `on_progress`. A `stop` on any of them stops all.
  std::shared_ptr<distributed::ProcessGroup> processes = {};
  /// Batch norms take their statistics over the whole batch, rather than over each process's share.
  bool sync_batch_norm = false;

  /// Corrects for uneven classes or tags: the training loss adds half the logarithm of each one's odds to its
  /// logit.
  bool balance = false;
  /// Ends the run once this many epochs have followed the best one, and goes back to that.
  std::optional<std::int64_t> patience = {};
  /// The peak rate of all but the head. If left out, `lr` times `default_backbone_scale`.
  std::optional<double> backbone_lr = {};
  /// If set, and there are no masks and no augmentation, what the frozen first layers give for an image is
  /// computed once, and kept within this many bytes. Epochs may then take less time than writing their files,
  /// which happens only every half minute and at the end.
  std::optional<std::int64_t> feature_cache_bytes = {};
  /// Is told the settings that the run has chosen.
  std::function<void(const std::string& note)> on_note = {};
};

struct TrainResult {
  /// One per epoch, those before resuming included.
  std::vector<EpochMetrics> history;
  std::int64_t steps = 0;
  /// Whether `stop` ended the run.
  bool stopped = false;
  /// Whether `patience` ended it.
  bool out_of_patience = false;
  /// Of the epochs that were completed; its model is best.safetensors.
  std::optional<EpochMetrics> best = {};
  /// Of the model as it is left, on the validation data, unless the run was stopped.
  Evaluation evaluation = {};
  /// The same on the test data, if there is some and the run has reached its end.
  std::optional<Evaluation> test = {};
};

/// Trains the parameters that require gradients, for the classifier's task. A layer whose parameters are all
/// frozen stays in evaluation mode. Images that the model trains on, or has before, are left out of the
/// validation and test data, unless that would leave none. After a `DivergenceError`, model and files are as
/// after the last good epoch.
TrainResult train(const Classifier& classifier, const TrainingData& data, const TrainOptions& options = {});

/// The `notes` of the checkpoint in the folder `out`, or nothing if there is no checkpoint. With `processes`,
/// which all call it, rank 0 reads them for all.
std::optional<Metadata> checkpoint_notes(const std::filesystem::path& out,
                                         const std::shared_ptr<distributed::ProcessGroup>& processes = {});

/// For `on_progress`: a bar that redraws itself if `out` is a terminal, or else plain lines.
std::function<void(const TrainProgress&)> progress_printer(std::ostream& out, bool is_terminal);

}  // namespace reelgrad::nn

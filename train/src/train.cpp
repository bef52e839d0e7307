#include <reelgrad/core/factory.h>
#include <reelgrad/distributed/data_parallel.h>
#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/loss.h>
#include <reelgrad/optim/algorithms.h>
#include <reelgrad/optim/guarded_step.h>
#include <reelgrad/optim/rates.h>
#include <reelgrad/train/fine_tune.h>
#include <reelgrad/train/train.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "core/src/tensor_impl.h"
#include "data/src/data_stream.h"
#include "train/src/across_ranks.h"
#include "train/src/read_ahead.h"
#include "train/src/rng_guard.h"
#include "train/src/run_folder.h"
#include "train/src/scoring.h"

namespace reelgrad {
namespace detail {
namespace {

nn::TrainOptions checked_with_defaults(nn::TrainOptions options) {
  if (!options.epochs && !options.max_steps) options.epochs = 10;
  if (!options.lr)
    options.lr = options.optimizer == "sgd" ? 0.05 : options.optimizer == "adadelta" ? 1 : 1e-3;
  if (!options.weight_decay) options.weight_decay = options.optimizer == "adamw" ? 0.01 : 5e-4;
  const auto check_range = [](const char* name, double value, double low, double high) {
    check(value >= low && value <= high, "train: {} is {}, but must be from {} to {}", name, value, low,
          high);
  };
  check_range("epochs", options.epochs.value_or(1), 1, 1e6);
  check_range("max_steps", options.max_steps.value_or(1), 1, 1e15);
  check_range("patience", options.patience.value_or(1), 1, 1e15);
  check(options.backbone_lr.value_or(1) > 0, "train: backbone_lr must be positive");
  check_range("warmup", options.warmup, 0, 1);
  check_range("label_smoothing", options.label_smoothing, 0, 1);
  check(*options.lr > 0 && options.max_grad_norm.value_or(1) > 0, "train: {} must be positive",
        *options.lr > 0 ? "max_grad_norm" : "lr");
  if (!options.processes) options.processes = lone_process();
  if (options.processes->rank() > 0) options.on_progress = {};
  check(!options.resume || !options.out.empty() || options.processes->rank() > 0,
        "train: resume needs a folder in out");
  return options;
}

optim::ParamGroup::Options optimizer_options(const nn::TrainOptions& options) {
  optim::ParamGroup::Options named = {{"lr", *options.lr}, {"weight_decay", *options.weight_decay}};
  if (options.optimizer == "sgd")
    named.insert({{"momentum", options.momentum}, {"nesterov", options.momentum > 0}});
  return named;
}

/// Copies of all but the frozen parameters.
StateDict copy_changing_state(const nn::Module& model) {
  StateDict state = model.state_dict();
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (!parameter.requires_grad()) state.erase(name);
  }
  for (auto& entry : state) entry.second = raw_copy(entry.second);
  return state;
}

/// With `backbone_lr`, its second group is the backbone.
std::unique_ptr<optim::Optimizer> optimizer_for(const nn::Module& model, const nn::TrainOptions& options) {
  auto [backbone, first] =
      options.backbone_lr ? nn::fine_tuning_groups(model) : nn::FineTuningGroups{{}, model.parameters()};
  std::erase_if(first, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  check(!first.empty(), "train: the model{} has no parameter that requires a gradient",
        backbone.empty() ? "" : "'s head");
  auto optimizer = optim::make_optimizer(options.optimizer, first, optimizer_options(options));
  if (!backbone.empty()) optimizer->add_group(backbone, {{"lr", options.backbone_lr.value_or(0)}});
  return optimizer;
}

DataLoader training_loader(const nn::Classifier& classifier, const Dataset& dataset,
                           const nn::TrainOptions& options) {
  // Batch norm can do nothing with a last batch of one image.
  const bool lone_image =
      options.batch_size > 1 && dataset.size() > 1 && dataset.size() % options.batch_size == 1;
  return DataLoader(dataset, {.batch_size = options.batch_size,
                              .shuffle = true,
                              .drop_last = lone_image,
                              .seed = options.seed,
                              .preprocessing = classifier.preprocessing,
                              .augmentation = options.augmentation});
}

/// What balanced training adds to the logits, [classes]. It accounts for the classes' sizes, so the model
/// does not learn them. Repeating rare images instead does little, as a network learns those by heart. The
/// factor is a half because label smoothing keeps the logits close together, and the whole logarithm then
/// overshoots.
Tensor size_offsets(const Dataset& dataset) {
  const std::vector<int64_t> sizes = dataset.class_sizes();
  const auto largest = static_cast<double>(*std::max_element(sizes.begin(), sizes.end()));
  std::vector<double> offsets(sizes.size());
  for (size_t c = 0; c < sizes.size(); ++c) {
    if (sizes[c] > 0) offsets[c] = 0.5 * std::log(static_cast<double>(sizes[c]) / largest);
  }
  return tensor(offsets);
}

bool is_finite_tensor(const Tensor& tensor) {
  const std::vector<double> values = tensor.to_vector<double>();
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

class Trainer {
 public:
  Trainer(const nn::Classifier& classifier, const TrainingData& data, const nn::TrainOptions& options)
      : classifier_(classifier),
        model_(*classifier.model),
        data_{data.train.with_classes(classifier.classes), data.validation.with_classes(classifier.classes)},
        options_(checked_with_defaults(options)),
        processes_(*options_.processes),
        loader_(training_loader(classifier, data_.train, options_)),
        size_offsets_(options_.balance ? size_offsets(data_.train) : Tensor()),
        optimizer_(optimizer_for(model_, options_)),
        total_steps_(options_.epochs ? *options_.epochs * loader_.size() : *options_.max_steps),
        last_step_(std::min(total_steps_, options_.max_steps.value_or(total_steps_))) {
    if (!options_.out.empty() || processes_.size() > 1)
      settings_ = run_settings(classifier_, data_, options_);
    check_same_run(processes_, settings_, options_);
    parallel_.emplace(options_.processes, model_.parameters(), model_.buffers());
    std::optional<Checkpoint> checkpoint;
    fail_together(processes_, [&] {
      if (processes_.rank() == 0 && !options_.out.empty()) checkpoint = open_folder();
    });
    broadcast_checkpoint(processes_, checkpoint);
    if (checkpoint) resume_from(*checkpoint);
    good_weights_ = copy_changing_state(model_);
    if (options_.feature_cache_bytes && options_.augmentation == Augmentation()) {
      cache_features(*options_.feature_cache_bytes);
    }
  }

  nn::TrainResult run() {
    const RngGuard keep_random_numbers;
    last_write_ = lap_start_ = std::chrono::steady_clock::now();
    bool going = true;
    do {
      going = train_epoch() && finish_epoch();
    } while (going && position_.step < last_step_);
    if (!going) {
      parallel_->broadcast_state();
      accept_weights();
      save_state();
    }
    model_.zero_grad();
    model_.eval();
    return {.history = going ? shown_history_ : position_.history,
            .steps = position_.step,
            .stopped = !going,
            .out_of_patience = going && is_out_of_patience(),
            .best = nn::best_epoch(position_.history),
            .evaluation = going ? evaluation_ : nn::Evaluation()};
  }

 private:
  /// Returns the checkpoint to resume from, if any.
  std::optional<Checkpoint> open_folder() {
    const RunFolder& folder = folder_.emplace(options_.out);
    if (!options_.resume || !folder.has_checkpoint()) {
      folder.start_afresh(options_.overwrite);
      return {};
    }
    Checkpoint checkpoint = load_checkpoint(folder.checkpoint());
    check_same_settings(checkpoint.settings, settings_, folder.checkpoint());
    position_ = checkpoint.position;
    const int64_t first = std::min(epoch_start(), total_steps_);
    check_file(position_.step >= first && position_.step <= epoch_end() &&
                   (position_.step > first) == (position_.images > 0),
               folder.checkpoint(), "is damaged: step {} is not in epoch {}", position_.step,
               epochs_done() + 1);
    return checkpoint;
  }

  void resume_from(const Checkpoint& checkpoint) {
    position_ = checkpoint.position;
    optimizer_->load_state_dict(checkpoint.optimizer);
    model_.load_state_dict(checkpoint.model);
    saved_step_ = position_.step;
    last_step_ = is_out_of_patience() ? position_.step : std::max(last_step_, position_.step);
  }

  void cache_features(int64_t bytes) {
    const std::optional<FrozenSplit> split = split_frozen(classifier_);
    if (!split) return;
    training_features_.emplace(*split, data_.train, classifier_.preprocessing, bytes);
    validation_features_.emplace(*split, data_.validation, classifier_.preprocessing, bytes);
  }

  bool is_out_of_patience() const {
    const std::optional<nn::EpochMetrics> best = nn::best_epoch(position_.history);
    return options_.patience && best && epochs_done() - best->epoch >= *options_.patience &&
           position_.step < total_steps_;
  }

  int64_t epochs_done() const { return std::ssize(position_.history); }
  int64_t epoch_start() const { return epochs_done() * loader_.size(); }
  int64_t epoch_end() const { return std::min(epoch_start() + loader_.size(), total_steps_); }

  /// False if it was stopped.
  bool train_epoch() {
    enter_training_mode(model_);
    const int64_t end = std::min(epoch_end(), last_step_);
    ReadAhead batches(loader_, epochs_done(), end - epoch_start(), processes_, data_.train.streams());
    while (position_.step < end) {
      if (should_stop()) return false;
      take_step(batches, position_.step - epoch_start());
      show_progress(epochs_done() + 1, position_.loss_sum / position_.images, {});
    }
    return true;
  }

  void take_step(ReadAhead& batches, int64_t index) {
    const auto batch_size = static_cast<double>(loader_.batch_size(index));
    seed_this_step();
    const std::span groups = optimizer_->param_groups();
    groups[0]["lr"] = scheduled_rate(*options_.lr);
    if (groups.size() > 1) groups[1]["lr"] = scheduled_rate(*options_.backbone_lr);
    double loss = 0;
    try {  // every process has the same loss and parameters, so all throw or none does
      loss = optim::guarded_step(
          *optimizer_,
          [&] { return parallel_->backward(loss_of_share(batches, index), loader_.batch_size(index)); },
          {.max_grad_norm = options_.max_grad_norm, .undo = false});
    } catch (const DivergenceError& error) {
      diverge(error.what(), position_.step + 1);
    }

    ++position_.step;
    position_.loss_sum += loss * batch_size;
    position_.images += batch_size;
    pace_.steps += 1;
    pace_.images += batch_size;
    pace_.seconds += lap();
  }

  double scheduled_rate(double peak) const {
    return optim::one_cycle(peak, position_.step, total_steps_,
                            {.pct_start = options_.warmup, .anneal_strategy = optim::AnnealStrategy::linear})
        .lr;
  }

  /// Summed over this process's images of the batch.
  Tensor loss_of_share(ReadAhead& batches, int64_t index) {
    const std::vector<int64_t> share = batches.indices(index);
    const SharedStatistics statistics(model_, processes_, loader_.batch_size(index),
                                      options_.sync_batch_norm);
    if (share.empty() && !statistics.needs_every_process()) return {};
    std::vector<int64_t> labels = share;
    for (int64_t& image : labels) image = data_.train.labels()[image];
    Tensor logits = training_features_ ? classifier_logits(classifier_, *training_features_, share)
                                       : classifier_logits(classifier_, batches.images(index));
    if (size_offsets_.defined()) logits = logits + size_offsets_.to(logits.dtype());
    return cross_entropy(logits, tensor(labels),
                         {.reduction = Reduction::sum, .label_smoothing = options_.label_smoothing});
  }

  /// Gives dropout numbers that depend on the step alone, so a checkpoint need not hold them.
  void seed_this_step() const {
    set_rng_state(
        {.seed = data_stream(options_.seed, RandomUse::model).child(processes_.rank()).bits(position_.step)});
  }

  /// Validates and writes the files, also where `max_steps` has cut the epoch short. False if it was stopped.
  bool finish_epoch() {
    parallel_->broadcast_state();  // so that every process evaluates the running statistics that are saved
    const auto evaluation = score(
        classifier_, data_.validation, processes_, [this] { return should_stop(); },
        validation_features_ ? &*validation_features_ : nullptr);
    lap();
    if (!evaluation) return false;
    evaluation_ = *evaluation;
    if (!std::isfinite(evaluation_.loss))
      diverge(fmt::format("the validation loss is {}", evaluation_.loss), position_.step);
    accept_weights();
    shown_history_ = position_.history;
    if (position_.images > 0) {  // there are none when a run that is over has been resumed
      shown_history_.push_back({epochs_done() + 1, position_.loss_sum / position_.images, evaluation_.loss,
                                evaluation_.accuracy, position_.seconds, evaluation_.balanced_accuracy});
      if (position_.step == epoch_end()) complete_epoch();
    }
    if (files_are_due()) {
      save_state();
      fail_together(processes_, [&] {
        if (!folder_) return;
        folder_->write_results({classifier_, data_.validation, evaluation_, shown_history_,
                                nn::best_epoch(position_.history), data_.train.size(),
                                position_.step >= last_step_});
      });
      last_write_ = std::chrono::steady_clock::now();
    }
    lap_start_ = std::chrono::steady_clock::now();
    show_progress(shown_history_.back().epoch, shown_history_.back().train_loss, shown_history_.back());
    return true;
  }

  void complete_epoch() {
    position_ = {.step = position_.step, .history = shown_history_};
    const std::optional<nn::EpochMetrics> best = nn::best_epoch(position_.history);
    if (folder_ && best && best->epoch == epochs_done()) unsaved_best_ = good_weights_;
    if (is_out_of_patience()) last_step_ = position_.step;
  }

  bool files_are_due() const {
    if (!training_features_ || position_.step >= last_step_) return true;
    bool due = std::chrono::steady_clock::now() - last_write_ > std::chrono::seconds(30);
    broadcast_value(processes_, due);
    return due;
  }

  bool should_stop() const {
    std::array votes = {options_.stop != nullptr && *options_.stop ? 1.0 : 0.0};
    processes_.sum(votes);
    return votes[0] > 0;
  }

  /// Makes the weights those to go back to after a divergence.
  void accept_weights() {
    StateDict weights = copy_changing_state(model_);
    for (const auto& [name, tensor] : weights) {
      if (!is_finite_tensor(tensor)) diverge(fmt::format("\"{}\" has overflowed", name), position_.step);
    }
    good_weights_ = std::move(weights);
  }

  /// After `accept_weights`. The best model comes first: a run that is killed between the two repeats its
  /// epoch.
  void save_state() {
    fail_together(processes_, [&] {
      if (!folder_) return;
      if (!unsaved_best_.empty()) {
        model_.load_state_dict(std::exchange(unsaved_best_, {}), {.strict = false});
        folder_->write_best(classifier_);
        model_.load_state_dict(good_weights_, {.strict = false});
      }
      save_checkpoint({model_.state_dict(), optimizer_->state_dict(), position_, settings_, options_.notes},
                      folder_->checkpoint());
    });
    saved_step_ = position_.step;
  }

  [[noreturn]] void diverge(std::string_view cause, int64_t step) {
    model_.load_state_dict(good_weights_, {.strict = false});
    const std::string kept = folder_ && folder_->has_checkpoint()
                                 ? fmt::format(" The last good state, of step {}, is kept in {}.",
                                               saved_step_, options_.out.string())
                                 : "";
    fail<DivergenceError>(
        "values became NaN or infinite at step {}: {}. Try a lower learning rate than {}, such as {:.2g}.{}",
        step, cause, *options_.lr, std::min(*options_.lr / 10, 0.01), kept);
  }

  /// The seconds since the last call, which count towards the epoch.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    const double seconds = std::chrono::duration<double>(now - std::exchange(lap_start_, now)).count();
    position_.seconds += seconds;
    return seconds;
  }

  void show_progress(int64_t epoch, double loss, const std::optional<nn::EpochMetrics>& metrics) const {
    if (!options_.on_progress) return;
    const auto steps_left = static_cast<double>(last_step_ - position_.step);
    options_.on_progress({.epoch = epoch,
                          .epochs = ceil_div(last_step_, loader_.size()),
                          .step = position_.step,
                          .steps = last_step_,
                          .loss = loss,
                          .images_per_second = pace_.seconds > 0 ? pace_.images / pace_.seconds : 0,
                          .seconds_left = steps_left * pace_.seconds / std::max(pace_.steps, 1.0),
                          .metrics = metrics});
  }

  const nn::Classifier& classifier_;
  nn::Module& model_;
  const TrainingData data_;
  const nn::TrainOptions options_;
  ProcessGroup& processes_;
  const DataLoader loader_;
  const Tensor size_offsets_;
  const std::unique_ptr<optim::Optimizer> optimizer_;
  const int64_t total_steps_;  // of the schedule
  int64_t last_step_;          // where this call ends

  std::optional<distributed::DataParallel> parallel_;
  std::optional<RunFolder> folder_;  // of rank 0
  Metadata settings_;
  RunPosition position_;
  std::vector<nn::EpochMetrics> shown_history_;  // with the epoch that `max_steps` cut short
  nn::Evaluation evaluation_;
  std::optional<FrozenFeatures> training_features_, validation_features_;
  StateDict good_weights_, unsaved_best_;  // without the frozen parameters
  int64_t saved_step_ = 0;

  std::chrono::steady_clock::time_point lap_start_, last_write_;
  struct {
    double steps = 0;
    double images = 0;
    double seconds = 0;
  } pace_;  // of this call
};

}  // namespace
}  // namespace detail

std::optional<nn::EpochMetrics> nn::best_epoch(const std::vector<EpochMetrics>& history) {
  const auto merit = [](const EpochMetrics& row) {
    return std::pair(row.val_balanced_accuracy, -row.val_loss);
  };
  std::optional<EpochMetrics> best;
  for (const EpochMetrics& row : history) {
    if (!std::isnan(row.val_balanced_accuracy) && (!best || merit(row) > merit(*best))) best = row;
  }
  return best;
}

nn::TrainResult nn::train(const Classifier& classifier, const TrainingData& data,
                          const TrainOptions& options) {
  detail::check_classifier("train", classifier);
  detail::check(data.train.size() > 0 && data.validation.size() > 0,
                "train: there are {} training and {} validation images, but both are needed",
                data.train.size(), data.validation.size());
  return detail::Trainer(classifier, data, options).run();
}

}  // namespace reelgrad

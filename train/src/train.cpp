#include <reelgrad/optim/algorithms.h>
#include <reelgrad/optim/rates.h>
#include <reelgrad/train/fine_tune.h>
#include <reelgrad/train/train.h>
#include <reelgrad/train/training_step.h>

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
#include "train/src/run_settings.h"
#include "train/src/scoring.h"
#include "train/src/task_rules.h"

namespace reelgrad {
namespace detail {
namespace {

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
  const int64_t batch_size = *options.batch_size;
  const bool lone_image = batch_size > 1 && dataset.size() > 1 && dataset.size() % batch_size == 1;
  return DataLoader(dataset, {.batch_size = batch_size,
                              .shuffle = true,
                              .drop_last = lone_image,
                              .seed = options.seed,
                              .preprocessing = classifier.preprocessing,
                              .augmentation = options.augmentation});
}

nn::StepOptions step_options(const Dataset& dataset, const nn::TrainOptions& options) {
  return {.label_smoothing = options.label_smoothing,
          .max_grad_norm = options.max_grad_norm == INFINITY ? std::nullopt : options.max_grad_norm,
          .logit_offsets = options.balance ? balancing_offsets(dataset) : Tensor(),
          .undo = false};
}

bool is_finite_tensor(const Tensor& tensor) {
  const std::vector<double> values = tensor.to_vector<double>();
  return std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); });
}

class Trainer {
 public:
  /// `options` are complete, and only rank 0 has a `folder`.
  Trainer(const nn::Classifier& classifier, TrainingData data, nn::TrainOptions options, RunFolder* folder,
          const std::optional<Checkpoint>& checkpoint)
      : classifier_(classifier),
        model_(*classifier.model),
        data_(std::move(data)),
        options_(std::move(options)),
        processes_(*options_.processes),
        loader_(training_loader(classifier, data_.train, options_)),
        total_steps_(options_.epochs ? *options_.epochs * loader_.size() : *options_.max_steps),
        last_step_(std::min(total_steps_, options_.max_steps.value_or(total_steps_))),
        folder_(folder) {
    if (!options_.out.empty() || processes_.size() > 1)
      settings_ = run_settings(classifier_, data_, options_);
    check_same_run(processes_, settings_, options_);
    step_.emplace(classifier_, optimizer_for(model_, options_), step_options(data_.train, options_),
                  options_.processes);
    if (checkpoint) resume_from(*checkpoint);
    fit_value_scale(classifier_, data_.train);
    classifier_.learnt->images.add_trained(data_.train);
    classifier_.learnt->images.validated.add(data_.validation);
    good_weights_ = copy_changing_state(model_);
    if (options_.feature_cache_bytes && options_.augmentation == Augmentation() &&
        classifier_.task != Task::masks)
      cache_features(*options_.feature_cache_bytes);
    if (options_.on_note) {
      options_.on_note(fmt::format(
          "{} in batches of {}, at a peak rate of {:g}{}", options_.optimizer, *options_.batch_size,
          *options_.lr,
          options_.backbone_lr ? fmt::format(", and {:g} for the backbone", *options_.backbone_lr) : ""));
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
      step_->broadcast_state();
      accept_weights();
      save_state();
    }
    model_.zero_grad();
    model_.eval();
    return {.history = going ? shown_history_ : position_.history,
            .steps = position_.step,
            .stopped = !going,
            .out_of_patience = going && is_out_of_patience(),
            .best = best(),
            .evaluation = going ? evaluation_ : nn::Evaluation(),
            .test = test_};
  }

 private:
  void resume_from(const Checkpoint& checkpoint) {
    const std::filesystem::path path = RunFolder::checkpoint_in(options_.out);
    check_same_settings(checkpoint.settings, settings_, path);
    position_ = checkpoint.position;
    const int64_t first = std::min(epoch_start(), total_steps_);
    check_file(position_.step >= first && position_.step <= epoch_end() &&
                   (position_.step > first) == (position_.images > 0),
               path, "is damaged: step {} is not in epoch {}", position_.step, epochs_done() + 1);
    if (options_.patience && best()) {
      fail_together(processes_,
                    [&] { best_weights_ = folder_ != nullptr ? folder_->read_best() : StateDict(); });
      best_weights_ = broadcast_tensors(processes_, best_weights_);
    }
    step_->optimizer().load_state_dict(checkpoint.optimizer);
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

  std::optional<nn::EpochMetrics> best() const { return nn::best_epoch(position_.history, classifier_.task); }

  bool is_out_of_patience() const {
    const std::optional<nn::EpochMetrics> leader = best();
    return options_.patience && leader && epochs_done() - leader->epoch >= *options_.patience &&
           position_.step < total_steps_;
  }

  int64_t epochs_done() const { return std::ssize(position_.history); }
  int64_t epoch_start() const { return epochs_done() * loader_.size(); }
  int64_t epoch_end() const { return std::min(epoch_start() + loader_.size(), total_steps_); }

  /// False if it was stopped.
  bool train_epoch() {
    enter_training_mode(classifier_, *options_.batch_size);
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
    const std::span groups = step_->optimizer().param_groups();
    groups[0]["lr"] = scheduled_rate(*options_.lr);
    if (groups.size() > 1) groups[1]["lr"] = scheduled_rate(*options_.backbone_lr);
    double loss = 0;
    try {  // every process has the same loss and parameters, so all throw or none does
      loss = step_on_share(batches, index);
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

  double step_on_share(ReadAhead& batches, int64_t index) {
    const std::vector<int64_t> share = batches.indices(index);
    const Batch batch = training_features_ ? Batch{{}, data_.train.targets(share)} : batches.batch(index);
    const SharedStatistics statistics(model_, processes_, loader_.batch_size(index),
                                      options_.sync_batch_norm);
    const auto outputs = [&] {
      if (share.empty() && !statistics.needs_every_process()) return Tensor();
      return training_features_ ? training_features_->logits(share) : model_(batch.images);
    };
    return step_->on_share(outputs, batch.labels, loader_.batch_size(index));
  }

  /// Gives dropout numbers that depend on the step alone, so a checkpoint need not hold them.
  void seed_this_step() const {
    set_rng_state(
        {.seed = data_stream(options_.seed, RandomUse::model).child(processes_.rank()).bits(position_.step)});
  }

  /// Validates and writes the files, also where `max_steps` has cut the epoch short. False if it was stopped.
  bool finish_epoch() {
    step_->broadcast_state();  // so that every process evaluates the running statistics that are saved
    const std::optional<nn::Evaluation> evaluation = validate();
    lap();
    if (!evaluation) return false;
    evaluation_ = *evaluation;
    if (!std::isfinite(evaluation_.loss))
      diverge(fmt::format("the validation loss is {}", evaluation_.loss), position_.step);
    accept_weights();
    shown_history_ = position_.history;
    if (position_.images > 0) {  // there are none when a run that is over has been resumed
      shown_history_.push_back({epochs_done() + 1, position_.loss_sum / position_.images, evaluation_.loss,
                                evaluation_.accuracy, position_.seconds, evaluation_.balanced_accuracy,
                                evaluation_.score});
      if (position_.step == epoch_end()) complete_epoch();
    }
    const bool due = files_are_due();
    if (due) save_state();
    if (position_.step >= total_steps_ || is_out_of_patience()) conclude();
    if (due) write_results();
    lap_start_ = std::chrono::steady_clock::now();
    show_progress(shown_history_.back().epoch, shown_history_.back().train_loss, shown_history_.back());
    return true;
  }

  /// Batches are no larger than in training, so they need no more memory.
  ScoringOptions scoring_options(std::optional<FrozenFeatures>* features = nullptr) const {
    return {.batch_size = std::min<int64_t>(*options_.batch_size, ScoringOptions().batch_size),
            .features = features != nullptr && *features ? &**features : nullptr};
  }

  std::optional<nn::Evaluation> validate() {
    ScoringOptions scoring = scoring_options(&validation_features_);
    scoring.should_stop = [this] { return should_stop(); };
    try {
      return score(classifier_, data_.validation, processes_, scoring);
    } catch (...) {
      if (processes_.size() == 1) accept_weights(), save_state();  // the epoch's steps are not lost
      throw;
    }
  }

  void complete_epoch() {
    position_ = {.step = position_.step, .history = shown_history_};
    if (const auto leader = best(); leader && leader->epoch == epochs_done())
      best_weights_ = good_weights_, best_is_saved_ = false;
    if (is_out_of_patience()) last_step_ = position_.step;
  }

  /// After the last checkpoint: goes back to the best epoch if the later ones were in vain, and scores the
  /// test data.
  void conclude() {
    if (is_out_of_patience()) {
      model_.load_state_dict(best_weights_, {.strict = false});
      evaluation_ =
          score(classifier_, data_.validation, processes_, scoring_options(&validation_features_)).value();
    }
    if (data_.test) test_ = score(classifier_, *data_.test, processes_, scoring_options());
  }

  void write_results() {
    fail_together(processes_, [&] {
      if (folder_ == nullptr) return;
      folder_->write_results({.classifier = classifier_,
                              .dataset = data_.validation,
                              .evaluation = evaluation_,
                              .history = shown_history_,
                              .best = best(),
                              .shows_best = is_out_of_patience(),
                              .test = test_ ? &*test_ : nullptr,
                              .training_images = data_.train.size(),
                              .heat_maps = position_.step >= last_step_});
    });
    last_write_ = std::chrono::steady_clock::now();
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
      if (folder_ == nullptr) return;
      if (!std::exchange(best_is_saved_, true)) {
        model_.load_state_dict(best_weights_, {.strict = false});
        folder_->write_best(classifier_);
        model_.load_state_dict(good_weights_, {.strict = false});
      }
      folder_->write_checkpoint(
          {model_.state_dict(), step_->optimizer().state_dict(), position_, settings_, options_.notes});
      folder_->write_groups(classifier_);
    });
    if (!options_.patience) best_weights_ = {};
    saved_step_ = position_.step;
  }

  [[noreturn]] void diverge(std::string_view cause, int64_t step) {
    model_.load_state_dict(good_weights_, {.strict = false});
    const std::string kept = folder_ != nullptr && folder_->has_checkpoint()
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
                          .metrics = metrics,
                          .task = classifier_.task});
  }

  const nn::Classifier& classifier_;
  nn::Module& model_;
  const TrainingData data_;
  const nn::TrainOptions options_;
  ProcessGroup& processes_;
  const DataLoader loader_;
  const int64_t total_steps_;  // of the schedule
  int64_t last_step_;          // where this call ends

  RunFolder* const folder_;
  std::optional<nn::TrainingStep> step_;
  Metadata settings_;
  RunPosition position_;
  std::vector<nn::EpochMetrics> shown_history_;  // with the epoch that `max_steps` cut short
  nn::Evaluation evaluation_;
  std::optional<nn::Evaluation> test_;
  std::optional<FrozenFeatures> training_features_, validation_features_;
  StateDict good_weights_, best_weights_;  // without the frozen parameters
  bool best_is_saved_ = true;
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

std::optional<nn::EpochMetrics> nn::best_epoch(const std::vector<EpochMetrics>& history, Task task) {
  const auto merit = [&](const EpochMetrics& row) {
    return std::pair(task == Task::values ? -row.val_score : row.val_score, -row.val_loss);
  };
  std::optional<EpochMetrics> best;
  for (const EpochMetrics& row : history) {
    if (!std::isnan(row.val_score) && (!best || merit(row) > merit(*best))) best = row;
  }
  return best;
}

nn::TrainResult nn::train(const Classifier& classifier, const TrainingData& data,
                          const TrainOptions& options) {
  using namespace detail;
  check_classifier("train", classifier);
  check(data.train.size() > 0 && data.validation.size() > 0,
        "train: there are {} training and {} validation images, but both are needed", data.train.size(),
        data.validation.size());
  TrainOptions given = options;
  if (!given.processes) given.processes = lone_process();
  ProcessGroup& processes = *given.processes;
  if (processes.rank() > 0) given.on_progress = {}, given.on_note = {};

  std::optional<RunFolder> folder;
  std::optional<Checkpoint> checkpoint;
  fail_together(processes, [&] {
    if (processes.rank() > 0) return;
    check(!given.resume || !given.out.empty(), "train: resume needs a folder in out");
    if (given.out.empty()) return;
    folder.emplace(given.out);
    if (given.resume && folder->has_checkpoint()) checkpoint = load_checkpoint(folder->checkpoint());
    if (!checkpoint) folder->start_afresh(given.overwrite);
  });
  broadcast_checkpoint(processes, checkpoint);
  const Metadata saved = checkpoint ? checkpoint->settings : Metadata();
  const TrainingData own = data_of_run(classifier, data, saved);
  if (given.on_note && own.validation.size() < data.validation.size() && saved.empty()) {
    given.on_note(fmt::format("left out {} validation images, as the model trains on them, or has before",
                              data.validation.size() - own.validation.size()));
  }
  Trainer trainer(classifier, own, completed_options(given, classifier, own.train.size(), saved),
                  folder ? &*folder : nullptr, std::exchange(checkpoint, std::nullopt));
  return trainer.run();
}

}  // namespace reelgrad

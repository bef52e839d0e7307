#include <fmt/format.h>
#include <reelgrad/core/runtime.h>
#include <reelgrad/train/diagnostics.h>
#include <reelgrad/train/fine_tune.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <csignal>
#include <iostream>

#include "run_notes.h"
#include "starting_point.h"

namespace reelgrad::cli {
namespace {

std::atomic<bool> stop_requested = false;
std::atomic<int> stop_signal = 0;

/// A signal may come twice, from a terminal and from a launcher, so a second one does not cut the save short.
/// mpirun passes SIGUSR1 on without killing the ranks soon after.
void stop_on_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGUSR1, SIGHUP}) {
    const auto before = std::signal(number, [](int received) {
      stop_signal = received;
      stop_requested = true;
    });
    if (number == SIGHUP && before == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // under nohup
  }
}

Augmentation chosen_augmentation(const std::vector<std::string>& names, const Shape& image_shape) {
  const auto has = [&](std::string_view name) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  const bool all = has("all");
  return {.flip = all || has("flip"),
          .crop_padding = all || has("crop") ? (std::min(image_shape[1], image_shape[2]) + 7) / 8 : 0,
          .erase_probability = all || has("erase") ? 0.25 : 0,
          .vertical_flip = has("vflip"),
          .max_rotation = has("rotate") ? 15.0 : 0,
          .max_scaling = has("scale") ? 0.15 : 0,
          .color_jitter = has("color") ? 0.2 : 0};
}

/// Half of --cache-mb, where a frozen backbone sees the same images in each epoch.
std::optional<std::int64_t> feature_cache_bytes(const TrainArguments& arguments) {
  if (!arguments.freeze || chosen_augmentation(arguments.augment, {1, 1, 1}) != Augmentation()) return {};
  return arguments.data.cache_mb << 19;
}

TrainingData open_data_for(const TrainArguments& arguments, const StartingPoint& start) {
  std::int64_t skipped = 0;
  const DataArguments& flags = arguments.data;
  DataOptions options = data_options(flags, skipped);
  options.validation_fraction = arguments.validation_fraction;
  options.seed = arguments.options.seed;
  options.cache_bytes -= feature_cache_bytes(arguments).value_or(0);
  decode_as_run(arguments.options.notes, true, options);
  options.on_note = [last = std::string()](const std::string& note) mutable {
    if (std::exchange(last, note) != note) std::cout << printable(note) << '\n';
  };
  start.shape_pictures(options);
  TrainingData data = open_training_data(flags.path, options);
  report_skipped(skipped);
  if (data.train.classes().size() < 2) {
    throw ArgumentError(fmt::format("{} has only the class \"{}\", and training needs two or more",
                                    flags.path, data.train.classes()[0]));
  }
  return data;
}

void warn_about(const TrainingData& data, const nn::TrainOptions& options) {
  try {
    for (const std::string& warning : nn::data_warnings(data)) warn("warning: " + warning);
  } catch (const ArgumentError& error) {
    if (!has_first_decoding(options.notes)) throw;
    warn(fmt::format("warning: {}. A new run would read pictures of 16 bits at their full depth",
                     error.what()));
  }
  const std::optional<std::string> uneven = nn::imbalance_warning(data.train);
  if (uneven && !options.balance) warn(fmt::format("warning: {}; --balance corrects for that", *uneven));
}

/// Small data sets get smaller batches and more epochs, or they would end after a handful of steps.
nn::TrainOptions options_for(const TrainArguments& arguments, const Dataset& train,
                             const nn::Classifier& classifier) {
  nn::TrainOptions options = arguments.options;
  const auto fitting =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(train.size() / 50)));
  options.batch_size = arguments.batch_size.value_or(std::clamp<std::int64_t>(fitting, 16, 128));
  if (!options.epochs && !options.max_steps)
    options.epochs = std::clamp<std::int64_t>(8000 / train.size(), 10, 30);
  // The weights of others come at any scale, which a step of Adam follows better than one of SGD.
  options.optimizer =
      arguments.optimizer.value_or(!arguments.is_pretrained() || arguments.freeze ? "sgd" : "adamw");
  if (!options.lr && options.optimizer == "sgd") {
    options.lr = 0.05 * std::min(1.0, std::sqrt(static_cast<double>(options.batch_size) / 128));
  }
  const double backbone_scale = nn::default_backbone_scale(classifier);
  if (!options.backbone_lr && backbone_scale != 1 && !arguments.freeze)
    options.backbone_lr = options.lr.value_or(1e-3) * backbone_scale;
  options.feature_cache_bytes = feature_cache_bytes(arguments);
  options.max_grad_norm = 5;
  options.augmentation = chosen_augmentation(arguments.augment, train.image_shape());
  // mpirun gives its ranks a terminal even when its own output goes to a file.
  options.on_progress = nn::progress_printer(std::cout, !arguments.distributed && isatty(STDOUT_FILENO) == 1);
  options.stop = &stop_requested;
  return options;
}

/// Shows how the data was understood.
void print_data(const DataArguments& flags, const TrainingData& data, const nn::Classifier& classifier) {
  constexpr size_t most_named = 10;
  const std::vector<std::string>& classes = classifier.classes;
  std::string names;
  for (size_t i = 0; i < std::min(classes.size(), most_named); ++i)
    names += (i > 0 ? ", " : "") + printable(classes[i]);
  std::int64_t skipped = 0;
  const std::vector<Split> splits = find_splits(flags.path, data_options(flags, skipped));
  std::cout << fmt::format(
      "{} training and {} validation images {} in {} classes: {}{}\nvalidating on {}\n", data.train.size(),
      data.validation.size(), to_string(classifier.preprocessing.image_shape), classes.size(), names,
      classes.size() > most_named ? ", ..." : "",
      splits.size() > 1 ? fmt::format("the {} split", to_string(splits[1])) : "a part of each class");
}

void print_outcome(const nn::TrainResult& result, const nn::Classifier& classifier,
                   const nn::TrainOptions& options) {
  if (result.out_of_patience)
    std::cout << fmt::format("stopped early, after --patience {} epochs with no new best\n",
                             options.patience.value_or(0));
  if (const auto& best = result.best) {
    std::cout << fmt::format(
        "the best epoch was {}: accuracy {:.2f}%, balanced {:.2f}%; --best takes it from best.safetensors\n",
        best->epoch, 100 * best->val_accuracy, 100 * best->val_balanced_accuracy);
  }
  std::cout << fmt::format("wrote model.safetensors, metrics.csv and report.html to {}\n",
                           options.out.string());
  if (const auto warning = nn::unpredicted_warning(classifier, result.evaluation))
    warn(fmt::format("warning: after the last epoch, {}", *warning));
}

}  // namespace

int received_stop_signal() { return stop_signal; }

int run_train(const TrainArguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // the run matters more than who reads its progress
  const std::filesystem::path& out = arguments.options.out;
  std::optional<Metadata> earlier =
      arguments.options.resume ? read_notes(out, arguments.options.processes) : std::nullopt;
  const StartingPoint start(arguments, earlier);
  if (earlier && (*earlier)[init_note] != start.fingerprint()) {
    throw ArgumentError(
        fmt::format("cannot resume in {}: the run did not start from the weights of --init {}", out.string(),
                    arguments.init));
  }

  const TrainingData data = open_data_for(arguments, start);
  const nn::Classifier classifier = start.classifier_for(data.train);
  nn::TrainOptions options = options_for(arguments, data.train, classifier);
  options.notes[init_note] = start.fingerprint();
  options.notes[trained_note] = fingerprints_text(data.train);
  options.notes[held_out_note] = fingerprints_text(data.validation);
  stop_on_signals();
  const std::string ranks = options.processes ? fmt::format("{} ranks of ", options.processes->size()) : "";
  print_data(arguments.data, data, classifier);
  warn_about(data, options);
  if (options.backbone_lr) {
    std::cout << fmt::format("peak rates: {:g} for the backbone, {:g} for the head\n", *options.backbone_lr,
                             options.lr.value_or(1e-3));
  }
  std::cout << fmt::format("{}: batches of {}, {}{} threads, {}{}\n", arguments.model, options.batch_size,
                           ranks, get_num_threads(), to_string(active_isa()),
                           earlier ? "; resuming from the checkpoint" : "")
            << std::flush;

  const nn::TrainResult result = nn::train(classifier, data, options);
  if (result.stopped) {
    std::cout << fmt::format("\nstopped after step {} and wrote a checkpoint; continue with --resume\n",
                             result.steps);
  } else {
    print_outcome(result, classifier, options);
  }
  std::cout.flush().clear();  // that nobody reads it any more is no failure
  return result.stopped ? 128 + stop_signal : 0;
}

}  // namespace reelgrad::cli

#include <fmt/format.h>
#include <reelgrad/core/runtime.h>
#include <reelgrad/train/diagnostics.h>
#include <reelgrad/train/starting_point.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <iostream>

#include "run_notes.h"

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

void say(const std::string& line) { std::cout << printable(line) << '\n' << std::flush; }

/// From "32" or "48x64".
std::optional<std::array<std::int64_t, 2>> parse_image_size(std::string_view text) {
  if (text.empty()) return {};
  const auto side = [&](std::string_view digits) {
    std::int64_t value = 0;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, value).ptr != end || value < 1 || value > 4096) {
      throw ArgumentError(
          fmt::format("--image-size is \"{}\", but must be SIDE or HEIGHTxWIDTH, from 1 to 4096", text));
    }
    return value;
  };
  const size_t cross = text.find('x');
  return std::array{side(text.substr(0, cross)), side(cross == text.npos ? text : text.substr(cross + 1))};
}

std::filesystem::path init_file(const TrainArguments& arguments) {
  if (arguments.init.empty()) return {};
  std::filesystem::path path = model_file({arguments.init});
  for (const char* name : {"model.safetensors", "best.safetensors"}) {
    std::error_code absent;
    if (!std::filesystem::equivalent(path, arguments.options.out / name, absent)) continue;
    throw ArgumentError(
        fmt::format("the run would replace the weights of --init {}; name another --out", arguments.init));
  }
  return path;
}

/// `earlier` are the notes of the run that is being resumed.
nn::StartingPoint starting_point(const TrainArguments& arguments, const std::optional<Metadata>& earlier) {
  const std::filesystem::path &out = arguments.options.out, init = init_file(arguments);
  if (!(arguments.options.backbone_lr.value_or(1) > 0))
    throw ArgumentError("--backbone-lr must be positive; --freeze trains only the head");
  const std::string& model = arguments.options.notes.at("--model");
  if (earlier && arguments.is_onnx() && note_or(*earlier, "--model", model) != model) {
    throw ArgumentError(fmt::format("cannot resume in {}: the run started from --model {}", out.string(),
                                    earlier->at("--model")));
  }
  nn::StartingPoint start(
      {.model = arguments.model,
       .init = init,
       .freeze = arguments.freeze,
       .image_size = parse_image_size(arguments.image_size),
       .fit = arguments.fit.empty() ? std::nullopt : std::optional(parse_fit(arguments.fit)),
       .mean = arguments.mean,
       .std = arguments.std,
       .bgr = arguments.bgr,
       .features = arguments.features,
       .as_version_0_2 = earlier && note_or(*earlier, version_note) != this_version,
       .seed = arguments.options.seed,
       .resumed = earlier ? out / "model.safetensors" : "",
       .on_note = say});
  if (earlier && note_or(*earlier, init_note) != start.fingerprint()) {
    throw ArgumentError(
        fmt::format("cannot resume in {}: the run did not start from the weights of --init {}", out.string(),
                    arguments.init));
  }
  if (earlier) {
    start.history() = noted_history(*earlier);
  } else if (const Metadata notes = start.history().trained.empty() ? notes_beside(init) : Metadata();
             !notes.empty()) {
    start.history() = history_of_earlier_run(notes, nn::load_classifier(init).preprocessing);
  }
  if (GroupHistory& groups = start.history().groups; arguments.data.new_groups)
    groups.set_aside(groups.all_named());
  return start;
}

TrainingData open_data_for(const TrainArguments& arguments, const nn::StartingPoint& start) {
  std::int64_t skipped = 0;
  const DataArguments& flags = arguments.data;
  DataOptions options = start.data_options(data_options(flags, skipped));
  if (!arguments.task.empty()) options.task = parse_task(arguments.task);
  options.validation_fraction = arguments.validation_fraction;
  options.seed = arguments.options.seed;
  options.cache_bytes -= feature_cache_bytes(arguments).value_or(0);
  read_as_run(arguments.options.notes, options);
  options.on_note = [last = std::string()](const std::string& note) mutable {
    if (std::exchange(last, note) != note) say(note);
  };
  TrainingData data = open_training_data(flags.path, options);
  report_skipped(skipped);
  const Task task = data.train.task();
  if (data.train.classes().size() < 2 && (task == Task::classes || task == Task::masks)) {
    throw ArgumentError(fmt::format("{} has only the class \"{}\", and training needs two or more",
                                    flags.path, data.train.classes().at(0)));
  }
  return data;
}

void warn_about(const TrainingData& data, const nn::TrainOptions& options) {
  try {
    for (const std::string& warning : nn::data_warnings(data)) warn("warning: " + warning);
  } catch (const ArgumentError& error) {
    if (options.notes.at(version_note) != "0.1") throw;
    warn(fmt::format("warning: {}. A new run would read pictures of 16 bits at their full depth",
                     error.what()));
  }
  const std::optional<std::string> uneven = nn::imbalance_warning(data.train);
  if (uneven && !options.balance) warn(fmt::format("warning: {}; --balance corrects for that", *uneven));
}

/// Shows how the data was understood.
void print_data(const TrainingData& data, const nn::Classifier& classifier) {
  constexpr size_t most_named = 10;
  constexpr std::array<const char*, 4> targets = {"in {} classes", "with {} tags", "with {} values",
                                                  "with masks of {} classes"};
  const std::vector<std::string>& classes = classifier.classes;
  std::string names;
  for (size_t i = 0; i < std::min(classes.size(), most_named); ++i) names += (i > 0 ? ", " : "") + classes[i];
  say(fmt::format("{} training and {} validation images {} {}: {}{}", data.train.size(),
                  data.validation.size(), to_string(classifier.preprocessing.image_shape),
                  fmt::format(fmt::runtime(targets.at(static_cast<size_t>(classifier.task))), classes.size()),
                  names, classes.size() > most_named ? ", ..." : ""));
}

void print_outcome(const nn::TrainResult& result, const nn::Classifier& classifier,
                   const nn::TrainOptions& options) {
  if (result.out_of_patience)
    say(fmt::format("stopped early, after --patience {} epochs with no new best",
                    options.patience.value_or(0)));
  if (const auto& best = result.best) {
    say(fmt::format(
        "the best epoch was {}: {}; {}", best->epoch,
        nn::score_text(classifier.task, best->val_score, best->val_accuracy),
        result.out_of_patience ? "the model has gone back to it" : "--best takes it from best.safetensors"));
  }
  if (const auto& test = result.test) {
    say(fmt::format("model.safetensors on {} test images: {}", test->losses.size(),
                    nn::score_text(classifier.task, test->score, test->accuracy)));
  }
  say(fmt::format("wrote model.safetensors, metrics.csv and report.html to {}", options.out.string()));
  if (const auto warning = nn::unpredicted_warning(classifier, result.evaluation))
    warn(fmt::format("warning: in the end, {}", *warning));
}

}  // namespace

int received_stop_signal() { return stop_signal; }

int run_train(const TrainArguments& arguments) {
  std::signal(SIGPIPE, SIG_IGN);  // the run matters more than who reads its progress
  nn::TrainOptions options = arguments.options;
  const std::optional<Metadata> earlier =
      options.resume ? read_notes(options.out, options.processes) : std::nullopt;
  nn::StartingPoint start = starting_point(arguments, earlier);
  const TrainingData data = open_data_for(arguments, start);
  const nn::Classifier classifier = start.classifier_for(data.train);

  options.notes[init_note] = start.fingerprint();
  note_history(options.notes, start.history());
  options.feature_cache_bytes = feature_cache_bytes(arguments);
  options.augmentation = chosen_augmentation(arguments.augment, data.train.image_shape());
  // mpirun gives its ranks a terminal even when its own output goes to a file.
  options.on_progress = nn::progress_printer(std::cout, !arguments.distributed && isatty(STDOUT_FILENO) == 1);
  options.on_note = say;
  options.stop = &stop_requested;
  stop_on_signals();
  print_data(data, classifier);
  warn_about(data, options);
  const std::string ranks = options.processes ? fmt::format("{} ranks of ", options.processes->size()) : "";
  say(fmt::format("{}: {}{} threads, {}{}", arguments.model, ranks, get_num_threads(),
                  to_string(active_isa()), earlier ? "; resuming from the checkpoint" : ""));

  const nn::TrainResult result = nn::train(classifier, data, options);
  if (result.stopped) {
    say(fmt::format("\nstopped after step {} and wrote a checkpoint; continue with --resume", result.steps));
  } else {
    print_outcome(result, classifier, options);
  }
  std::cout.clear();  // that nobody reads it any more is no failure
  return result.stopped ? 128 + stop_signal : 0;
}

}  // namespace reelgrad::cli

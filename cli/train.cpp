#include <fmt/core.h>
#include <reelgrad/core/random.h>
#include <reelgrad/core/runtime.h>
#include <reelgrad/nn/models.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <csignal>
#include <iostream>

#include "commands.h"

namespace reelgrad::cli {
namespace {

std::atomic<bool> stop_requested = false;
std::atomic<int> stop_signal = 0;

/// A signal may come twice, from a terminal and from a launcher, so a second one does not cut the save short.
/// mpirun passes SIGUSR1 on without killing the ranks soon after.
void stop_on_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) {
    std::signal(number, [](int received) {
      stop_signal = received;
      stop_requested = true;
    });
  }
}

/// From "32" or "48x64".
std::array<std::int64_t, 2> parse_image_size(std::string_view text) {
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
  return {side(text.substr(0, cross)), side(cross == text.npos ? text : text.substr(cross + 1))};
}

Augmentation chosen_augmentation(const std::vector<std::string>& names, const Shape& image_shape) {
  const auto has = [&](std::string_view name) {
    return std::any_of(names.begin(), names.end(),
                       [&](const auto& given) { return given == name || given == "all"; });
  };
  return {.flip = has("flip"),
          .crop_padding = has("crop") ? (std::min(image_shape[1], image_shape[2]) + 7) / 8 : 0,
          .erase_probability = has("erase") ? 0.25 : 0};
}

/// The weights of --init, and what is known of the inputs that they were trained on.
struct Pretrained {
  StateDict weights;
  std::optional<nn::Classifier> description;  // if reelgrad wrote the file
};

Pretrained read_pretrained(const TrainArguments& arguments) {
  if (arguments.init.empty()) return {};
  const std::filesystem::path path = model_file(arguments.init);
  std::error_code absent;
  if (std::filesystem::equivalent(path, model_file(arguments.options.out), absent)) {
    throw ArgumentError(
        fmt::format("the run would replace the weights of --init {}; name another --out", arguments.init));
  }
  Metadata metadata;
  Pretrained pretrained = {load(path, metadata), nn::classifier_from_metadata(metadata, path)};
  if (pretrained.description && pretrained.description->architecture != arguments.model) {
    throw ArgumentError(fmt::format("--init {} holds a {} model, but --model is {}", arguments.init,
                                    pretrained.description->architecture, arguments.model));
  }
  return pretrained;
}

/// FNV-1a of the weights, to notice another --init on resuming.
std::string fingerprint(const StateDict& weights) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const auto& entry : weights) {
    const auto* bytes = static_cast<const std::uint8_t*>(entry.second.data_ptr());
    const std::int64_t count =
        std::min<std::int64_t>(entry.second.numel() * element_size(entry.second.dtype()), 4096);
    for (std::int64_t i = 0; i < count; ++i) hash = (hash ^ bytes[i]) * 0x100000001b3;
  }
  return std::to_string(hash);
}

bool is_imagenet_model(const TrainArguments& arguments, const Pretrained& pretrained) {
  return arguments.model == "resnet18" && !arguments.init.empty() && !pretrained.description;
}

TrainingData open_data_for(const TrainArguments& arguments, const Pretrained& pretrained) {
  std::int64_t skipped = 0;
  DataOptions options = data_options(arguments.data, skipped);
  options.validation_fraction = arguments.validation_fraction;
  options.seed = arguments.options.seed;
  if (is_imagenet_model(arguments, pretrained)) options.max_default_side = 224;
  if (!arguments.image_size.empty()) {
    options.image_size = parse_image_size(arguments.image_size);
  } else if (pretrained.description) {
    const Shape& shape = pretrained.description->preprocessing.image_shape;
    options.image_size = {shape[1], shape[2]};
  }
  TrainingData data = open_training_data(arguments.data.path, options);
  report_skipped(skipped);
  if (data.train.classes().size() < 2) {
    throw ArgumentError(fmt::format("{} has only the class \"{}\", and training needs two or more",
                                    arguments.data.path, data.train.classes()[0]));
  }
  return data;
}

/// Pretrained weights keep the channels and, where it is known, the normalisation that they were trained
/// with.
Preprocessing preprocessing_for(const TrainArguments& arguments, const Pretrained& pretrained,
                                const Dataset& train) {
  Shape shape = train.image_shape();
  for (const char* first_layer : {"0.weight", "conv1.weight"}) {
    const auto found = pretrained.weights.find(first_layer);
    if (found != pretrained.weights.end() && found->second.dim() == 4) shape[0] = found->second.size(1);
  }
  if (pretrained.description) {
    const Preprocessing& known = pretrained.description->preprocessing;
    return {{known.image_shape[0], shape[1], shape[2]}, known.mean, known.std};
  }
  if (is_imagenet_model(arguments, pretrained) && shape[0] == 3) {
    return {shape, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
  }
  return fit_preprocessing(train, shape);
}

nn::Classifier classifier_for(const TrainArguments& arguments, const Pretrained& pretrained,
                              const Dataset& train) {
  const Preprocessing preprocessing = preprocessing_for(arguments, pretrained, train);
  const std::int64_t classes = std::ssize(train.classes());
  manual_seed(arguments.options.seed);
  const nn::AnyModule model = nn::make_model(arguments.model, preprocessing.image_shape, classes);
  if (!arguments.init.empty()) {
    try {
      if (!nn::load_pretrained(*model.ptr(), pretrained.weights)) {
        std::cout << fmt::format("replaced the head: --init has {} classes, and the data has {}\n",
                                 pretrained.weights.at(nn::head_keys(*model.ptr())[0]).size(0), classes);
      }
    } catch (const ArgumentError& error) {
      throw ArgumentError(
          fmt::format("--init {} does not fit {}: {}", arguments.init, arguments.model, error.what()));
    }
  }
  if (arguments.freeze) nn::freeze_backbone(*model.ptr());
  return {model.ptr(), arguments.model, train.classes(), preprocessing};
}

/// Small data sets get smaller batches and more epochs, or they would end after a handful of steps.
nn::TrainOptions options_for(const TrainArguments& arguments, const Dataset& train) {
  nn::TrainOptions options = arguments.options;
  const auto fitting =
      static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(train.size() / 50)));
  options.batch_size = arguments.batch_size.value_or(std::clamp<std::int64_t>(fitting, 16, 128));
  if (!options.epochs && !options.max_steps)
    options.epochs = std::clamp<std::int64_t>(8000 / train.size(), 10, 30);
  // The weights of others come at any scale, which a step of Adam follows better than one of SGD.
  options.optimizer =
      arguments.optimizer.value_or(arguments.init.empty() || arguments.freeze ? "sgd" : "adamw");
  if (!options.lr && options.optimizer == "sgd") {
    options.lr = 0.05 * std::min(1.0, std::sqrt(static_cast<double>(options.batch_size) / 128));
  }
  options.max_grad_norm = 5;
  options.augmentation = chosen_augmentation(arguments.augment, train.image_shape());
  // mpirun gives its ranks a terminal even when its own output goes to a file.
  options.on_progress = nn::progress_printer(std::cout, !arguments.distributed && isatty(STDOUT_FILENO) == 1);
  options.stop = &stop_requested;
  return options;
}

/// Shows how the data was understood.
void print_data(const std::string& path, const TrainingData& data, const nn::Classifier& classifier) {
  constexpr size_t most_named = 10;
  const std::vector<std::string>& classes = classifier.classes;
  std::string names;
  for (size_t i = 0; i < std::min(classes.size(), most_named); ++i)
    names += (i > 0 ? ", " : "") + printable(classes[i]);
  const std::vector<Split> splits = find_splits(path);
  std::cout << fmt::format(
      "{} training and {} validation images {} in {} classes: {}{}\nvalidating on {}\n", data.train.size(),
      data.validation.size(), to_string(classifier.preprocessing.image_shape), classes.size(), names,
      classes.size() > most_named ? ", ..." : "",
      splits.size() > 1 ? fmt::format("the {} split", to_string(splits[1])) : "a part of each class");
}

}  // namespace

int run_train(const TrainArguments& arguments) {
  if (arguments.freeze && arguments.init.empty()) throw ArgumentError("--freeze needs weights from --init");
  const std::filesystem::path& out = arguments.options.out;
  const Pretrained pretrained = read_pretrained(arguments);
  const std::string init_fingerprint = fingerprint(pretrained.weights);
  std::optional<Metadata> earlier =
      arguments.options.resume ? nn::checkpoint_notes(out, arguments.options.processes) : std::nullopt;
  if (earlier && (*earlier)["init fingerprint"] != init_fingerprint) {
    throw ArgumentError(
        fmt::format("cannot resume in {}: the run did not start from the weights of --init {}", out.string(),
                    arguments.init));
  }

  const TrainingData data = open_data_for(arguments, pretrained);
  const nn::Classifier classifier = classifier_for(arguments, pretrained, data.train);
  nn::TrainOptions options = options_for(arguments, data.train);
  options.notes["init fingerprint"] = init_fingerprint;
  stop_on_signals();
  const std::string ranks = options.processes ? fmt::format("{} ranks of ", options.processes->size()) : "";
  print_data(arguments.data.path, data, classifier);
  std::cout << fmt::format("{}: batches of {}, {}{} threads, {}{}\n", arguments.model, options.batch_size,
                           ranks, get_num_threads(), to_string(active_isa()),
                           earlier ? "; resuming from the checkpoint" : "")
            << std::flush;

  const nn::TrainResult result = nn::train(classifier, data, options);
  if (result.stopped) {
    std::cout << fmt::format("\nstopped after step {} and wrote a checkpoint; continue with --resume\n",
                             result.steps);
    return 128 + stop_signal;
  }
  std::cout << fmt::format("wrote model.safetensors, metrics.csv and report.html to {}\n", out.string());
  return 0;
}

}  // namespace reelgrad::cli

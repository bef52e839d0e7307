#include "starting_point.h"

#include <fmt/ranges.h>
#include <reelgrad/core/random.h>
#include <reelgrad/train/fine_tune.h>

#include <algorithm>
#include <charconv>
#include <iostream>

namespace reelgrad::cli {
namespace {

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

/// FNV-1a of the start of each tensor, with int32 as int64. Checkpoints hold it, so it must not change.
std::string fingerprint_of(const StateDict& weights) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const auto& entry : weights) {
    const Tensor values = entry.second.dtype() == int32 ? entry.second.to(int64) : entry.second;
    const auto* bytes = static_cast<const std::uint8_t*>(values.data_ptr());
    const std::int64_t count = std::min<std::int64_t>(values.numel() * element_size(values.dtype()), 4096);
    for (std::int64_t i = 0; i < count; ++i) hash = (hash ^ bytes[i]) * 0x100000001b3;
  }
  return std::to_string(hash);
}

/// Removes what wrappers such as DataParallel and torch.compile put before every key, and returns it.
std::string drop_key_prefix(StateDict& weights) {
  for (const std::string prefix : {"module.", "_orig_mod.", "model.", "net.", "backbone.", "encoder."}) {
    const auto has_it = [&](const auto& entry) { return entry.first.starts_with(prefix); };
    if (weights.empty() || !std::all_of(weights.begin(), weights.end(), has_it)) continue;
    StateDict shorter;
    for (const auto& entry : weights) shorter[entry.first.substr(prefix.size())] = entry.second;
    weights = std::move(shorter);
    return prefix + drop_key_prefix(weights);
  }
  return "";
}

void override_per_channel(std::vector<double>& values, const std::vector<double>& given, const char* flag) {
  if (given.size() > 1 && given.size() != values.size()) {
    throw ArgumentError(fmt::format("{} has {} values, but needs one, or one for each of {} channels", flag,
                                    given.size(), values.size()));
  }
  for (size_t c = 0; c < values.size() && !given.empty(); ++c) values[c] = given[c % given.size()];
}

}  // namespace

StartingPoint::StartingPoint(const TrainArguments& arguments, const std::optional<Metadata>& earlier)
    : arguments_(arguments) {
  if (arguments.freeze && !arguments.is_pretrained())
    throw ArgumentError("--freeze needs weights from --init, or an ONNX file as --model");
  if (!(arguments.options.backbone_lr.value_or(1) > 0))
    throw ArgumentError("--backbone-lr must be positive; --freeze trains only the head");
  if (arguments.is_onnx()) read_onnx(earlier);
  fingerprint_ = fingerprint_of({});
  if (!arguments.init.empty()) read_init();
  for (const std::string& note : import_notes_) std::cout << printable(note) << '\n';
}

void StartingPoint::read_init() {
  const std::filesystem::path path = model_file({arguments_.init});
  for (const char* name : {"model.safetensors", "best.safetensors"}) {
    std::error_code absent;
    if (!std::filesystem::equivalent(path, arguments_.options.out / name, absent)) continue;
    throw ArgumentError(
        fmt::format("the run would replace the weights of --init {}; name another --out", arguments_.init));
  }
  Metadata metadata;
  weights_ = load(path, metadata);
  fingerprint_ = fingerprint_of(weights_);
  const std::optional<nn::Classifier> description = nn::classifier_from_metadata(metadata, path);
  if (description) {
    if (description->architecture != (imported_ ? imported_->architecture : arguments_.model)) {
      throw ArgumentError(fmt::format("--init {} holds a {} model, but --model is {}", arguments_.init,
                                      description->architecture, arguments_.model));
    }
    known_input_ = description->preprocessing;
    import_notes_.clear();  // the size, the normalisation and the head are now those of --init
  } else if (!imported_) {
    const std::string prefix = drop_key_prefix(weights_);
    if (!prefix.empty())
      std::cout << fmt::format("dropped the prefix \"{}\" from the keys of --init\n", prefix);
    likely_input_ = nn::pretrained_input(arguments_.model, weights_);
  }
}

/// A run that is resumed has the graph in its own model file.
void StartingPoint::read_onnx(const std::optional<Metadata>& earlier) {
  const std::filesystem::path own = arguments_.options.out / "model.safetensors";
  if (earlier && earlier->contains("--model") &&
      earlier->at("--model") != arguments_.options.notes.at("--model")) {
    throw ArgumentError(fmt::format("cannot resume in {}: the run started from --model {}",
                                    arguments_.options.out.string(), earlier->at("--model")));
  }
  if (earlier && std::filesystem::exists(own)) {
    imported_ = nn::load_classifier(own);
  } else {
    const nn::ImportedClassifier file =
        nn::import_classifier(arguments_.model, {.image_size = parse_image_size(arguments_.image_size),
                                                 .mean = arguments_.mean,
                                                 .std = arguments_.std});
    import_notes_ = file.notes;
    imported_ = file.classifier;
    needs_head_ = true;
  }
  known_input_ = imported_->preprocessing;
}

Fit StartingPoint::fit() const {
  if (!arguments_.fit.empty()) return parse_fit(arguments_.fit);
  return known_input_ ? known_input_->fit : Fit::stretch;
}

void StartingPoint::shape_pictures(DataOptions& options) const {
  options.fit = fit();
  if (likely_input_.image_side > 0) options.max_default_side = likely_input_.image_side;
  options.image_size = parse_image_size(arguments_.image_size);
  if (!options.image_size && known_input_)
    options.image_size = {known_input_->image_shape[1], known_input_->image_shape[2]};
}

/// Pretrained weights keep the channels and, where it is known, the normalisation that they were trained
/// with.
Preprocessing StartingPoint::preprocessing_for(const Dataset& train) const {
  Shape shape = train.image_shape();
  if (likely_input_.channels > 0) shape[0] = likely_input_.channels;
  if (known_input_) shape[0] = known_input_->image_shape[0];
  Preprocessing input = known_input_ ? Preprocessing{shape, known_input_->mean, known_input_->std}
                        : likely_input_.mean.empty()
                            ? fit_preprocessing(train, shape, fit())
                            : Preprocessing{shape, likely_input_.mean, likely_input_.std};
  input.fit = fit();
  input.pixel_scale = train.has_pixel_scale();
  override_per_channel(input.mean, arguments_.mean, "--mean");
  override_per_channel(input.std, arguments_.std, "--std");
  if (!likely_input_.mean.empty()) {
    const bool given = !arguments_.mean.empty() || !arguments_.std.empty();
    std::cout << fmt::format("mean {} and std {}{}\n", input.mean, input.std,
                             given ? "" : " are ImageNet's; --mean and --std set others");
  }
  return input;
}

void StartingPoint::load_init(nn::Module& model, std::int64_t classes) const {
  try {
    if (nn::load_pretrained(model, weights_)) return;
  } catch (const ArgumentError& error) {
    throw ArgumentError(
        fmt::format("--init {} does not fit {}: {}", arguments_.init, arguments_.model, error.what()));
  }
  const auto head = weights_.find(nn::classifier_head_keys(model)[0]);
  std::cout << (head == weights_.end()
                    ? fmt::format("added a new head for {} classes, as --init has none\n", classes)
                    : fmt::format("replaced the head: --init has {} classes, and the data has {}\n",
                                  head->second.size(0), classes));
}

nn::Classifier StartingPoint::classifier_for(const Dataset& train) const {
  const Preprocessing input = preprocessing_for(train);
  const std::int64_t classes = std::ssize(train.classes());
  manual_seed(arguments_.options.seed);
  nn::Classifier classifier =
      imported_
          ? *imported_
          : nn::Classifier{nn::AnyModule(nn::make_model(arguments_.model, input.image_shape, classes)).ptr(),
                           arguments_.model, train.classes(), input};
  classifier.preprocessing = input;
  if (needs_head_) {
    const std::string change = nn::replace_head(classifier, train.classes());
    if (arguments_.init.empty()) std::cout << printable(change) << '\n';  // or else `load_init` says it
  }
  if (!arguments_.init.empty()) load_init(*classifier.model, classes);
  if (arguments_.freeze) nn::freeze_backbone(*classifier.model);
  return classifier;
}

}  // namespace reelgrad::cli

#include <fmt/format.h>
#include <reelgrad/train/diagnostics.h>

#include <algorithm>
#include <iostream>
#include <unordered_set>

#include "commands.h"
#include "json_output.h"
#include "run_notes.h"

namespace reelgrad::cli {
namespace {

constexpr size_t max_printed_matrix_classes = 30;
constexpr size_t max_json_matrix_classes = 1000;

/// Those of the run that wrote the model, if its checkpoint lies beside it.
Metadata notes_beside(const std::filesystem::path& model) {
  if (model.filename() != "model.safetensors" && model.filename() != "best.safetensors") return {};
  try {
    return read_notes(model.parent_path()).value_or(Metadata());
  } catch (const FileError& error) {
    warn(fmt::format("warning: cannot tell what the model was trained on: {}", error.what()));
    return {};
  }
}

std::string note_or(const Metadata& notes, const char* name, const std::string& otherwise) {
  return notes.contains(name) ? notes.at(name) : otherwise;
}

bool is_data_of_run(const DataArguments& data, const Metadata& notes) {
  std::error_code absent;
  return std::filesystem::equivalent(data.path, note_or(notes, "--data", ""), absent);
}

/// The run's own data is read as the run read it.
DataArguments data_to_score(const EvalArguments& arguments, const Metadata& notes) {
  DataArguments data = arguments.data;
  if (data.path.empty()) data.path = note_or(notes, "--data", "");
  if (data.path.empty())
    throw ArgumentError("--data is required, as no checkpoint beside the model remembers it");
  if (!is_data_of_run(data, notes)) return data;
  LabelOptions& labels = data.labels;
  if (labels.file.empty()) labels.file = note_or(notes, "--labels", "");
  if (labels.file == note_or(notes, "--labels", "")) {
    if (labels.file_column.empty()) labels.file_column = note_or(notes, "--file-column", "");
    if (labels.label_column.empty()) labels.label_column = note_or(notes, "--label-column", "");
    if (labels.split_column.empty()) labels.split_column = note_or(notes, "--split-column", "");
  }
  data.skip_damaged = data.skip_damaged || notes.contains("--skip-damaged");
  return data;
}

/// The part of undivided data that the run validated on.
Dataset held_out_part(const Dataset& all, const Metadata& notes, const std::string& path) {
  const auto seed = std::strtoull(note_or(notes, "--seed", "0").c_str(), nullptr, 0);
  Dataset same_draw =
      stratified_split(all, std::stod(note_or(notes, "--val-fraction", "0.1")), seed).validation;
  const std::vector<std::uint64_t> noted = noted_fingerprints(notes, held_out_note);
  if (noted.empty() || noted == same_draw.fingerprints()) return same_draw;

  // The data has changed since, so look for the images themselves.
  std::unordered_multiset<std::uint64_t> wanted(noted.begin(), noted.end());
  const std::vector<std::uint64_t> present = all.fingerprints();
  std::vector<std::int64_t> found;
  for (std::int64_t i = 0; i < all.size(); ++i) {
    if (!wanted.extract(present[i]).empty()) found.push_back(i);
  }
  if (found.empty())
    throw FileError(path + ": has no validation split, and none of the images that the run held out");
  if (!wanted.empty())
    warn(fmt::format("warning: {} of the {} images that the run held out are gone", wanted.size(),
                     noted.size()));
  return all.subset(found);
}

struct Part {
  Dataset dataset;
  std::string name;
};

/// By default the split that training validates on, or else all the data.
Part open_part(const std::string& asked, const std::string& path, const DataOptions& options,
               const Metadata& notes) {
  const std::vector<Split> splits = find_splits(path, options);
  const bool undivided = splits == std::vector{Split::train};
  if (asked == "validation" && undivided) {
    if (notes.empty()) {
      throw FileError(
          path + ": has no validation split, and no checkpoint beside the model says what the run held out");
    }
    return {held_out_part(open_dataset(path, Split::train, options), notes, path), asked};
  }
  const Split usual = splits[splits.size() > 1 && splits[0] == Split::train ? 1 : 0];
  const Split split = asked == "train" ? Split::train : asked == "test" ? Split::test : usual;
  return {open_dataset(path, split, options), undivided ? "all" : to_string(split)};
}

void warn_if_trained_on(const Part& part, const DataArguments& data, const Metadata& notes) {
  const std::vector<std::uint64_t> noted = noted_fingerprints(notes, trained_note);
  std::string amount;
  if (!noted.empty()) {
    const std::unordered_set<std::uint64_t> trained(noted.begin(), noted.end());
    const std::vector<std::uint64_t> scored = part.dataset.fingerprints();
    const auto count = std::count_if(scored.begin(), scored.end(),
                                     [&](std::uint64_t image) { return trained.contains(image); });
    if (count > 0) amount = fmt::format("{} of these {}", count, scored.size());
  } else if (is_data_of_run(data, notes) && (part.name == "all" || part.name == "train")) {
    amount = "most of these";
  }
  if (amount.empty()) return;
  warn(fmt::format("warning: the model was trained on {} images, which flatters the scores{}", amount,
                   part.name == "all" ? "; --split validation scores the part that the run held out" : ""));
}

std::int64_t taken_for(const nn::Evaluation& result, size_t label, size_t prediction) {
  const auto found = result.confusion[label].find(static_cast<std::int64_t>(prediction));
  return found == result.confusion[label].end() ? 0 : found->second;
}

void print_as_json(const Part& part, const std::vector<std::string>& classes, const nn::Evaluation& result) {
  Json per_class = Json::array(), matrix;
  for (size_t c = 0; c < classes.size(); ++c) {
    const nn::ClassMetrics& metrics = result.per_class[c];
    per_class.push_back({{"class", classes[c]},
                         {"images", metrics.images},
                         {"predicted", metrics.predicted},
                         {"precision", metrics.precision},
                         {"recall", metrics.recall},
                         {"f1", metrics.f1}});
    if (classes.size() > max_json_matrix_classes) continue;
    for (size_t p = 0; p < classes.size(); ++p) matrix[c].push_back(taken_for(result, c, p));
  }
  std::cout << json_text({{"split", part.name},
                          {"images", part.dataset.size()},
                          {"loss", result.loss},
                          {"accuracy", result.accuracy},
                          {"balanced_accuracy", result.balanced_accuracy},
                          {"classes", per_class},
                          {"confusion_matrix", matrix}})
            << '\n';
}

/// Names end their lines, so that the columns are straight in any script.
void print_as_text(const Part& part, const std::vector<std::string>& classes, const nn::Evaluation& result) {
  std::cout << fmt::format("accuracy {:.2f}%  loss {:.4f}  on {} images ({})\nbalanced accuracy {:.2f}%\n\n",
                           100 * result.accuracy, result.loss, part.dataset.size(), part.name,
                           100 * result.balanced_accuracy);
  constexpr std::string_view columns = "{:>9} {:>7} {:>7} {:>8}  {}\n";
  std::cout << fmt::format(columns, "precision", "recall", "F1", "images", "class");
  for (size_t c = 0; c < classes.size(); ++c) {
    const nn::ClassMetrics& metrics = result.per_class[c];
    const auto percent = [](double ratio, std::int64_t of) {
      return of > 0 ? fmt::format("{:.1f}%", 100 * ratio) : "-";
    };
    std::cout << fmt::format(
        columns, percent(metrics.precision, metrics.predicted), percent(metrics.recall, metrics.images),
        percent(metrics.f1, metrics.images + metrics.predicted), metrics.images, printable(classes[c]));
  }
  if (classes.size() > max_printed_matrix_classes) return;
  const size_t width = std::max<size_t>(std::to_string(part.dataset.size()).size(), 3) + 1;
  std::cout << "\nconfusion matrix: a row for each true class, and a column for each prediction\n";
  for (size_t p = 0; p < classes.size(); ++p)
    std::cout << fmt::format("{:>{}}", fmt::format("#{}", p), width);
  std::cout << '\n';
  for (size_t c = 0; c < classes.size(); ++c) {
    for (size_t p = 0; p < classes.size(); ++p)
      std::cout << fmt::format("{:>{}}", taken_for(result, c, p), width);
    std::cout << fmt::format("  #{} {}\n", c, printable(classes[c]));
  }
}

}  // namespace

int run_eval(const EvalArguments& arguments) {
  const std::filesystem::path model = model_file(arguments.model);
  const nn::Classifier classifier = nn::load_classifier(model);
  const Preprocessing& input = classifier.preprocessing;
  const Metadata notes = notes_beside(model);
  const DataArguments data = data_to_score(arguments, notes);
  std::int64_t skipped = 0;
  DataOptions options = data_options(data, skipped);
  options.image_size = {input.image_shape[1], input.image_shape[2]};
  options.fit = input.fit;
  decode_as_run(notes, arguments.split == "validation" && data.skip_damaged, options);
  const Part part = open_part(arguments.split, data.path, options, notes);
  report_skipped(skipped);
  warn_if_trained_on(part, data, notes);
  if (input.pixel_scale != part.dataset.has_pixel_scale()) {
    warn(
        fmt::format("warning: {} pixels from 0 to 255 or 0 to 1, but {} values of another scale, so the "
                    "scores may mean nothing",
                    input.pixel_scale ? "the model was trained on" : "the data has",
                    input.pixel_scale ? "the data has" : "the model was trained on"));
  }

  const nn::Evaluation result = nn::evaluate(classifier, part.dataset);
  (arguments.json ? print_as_json : print_as_text)(part, classifier.classes, result);
  if (const auto warning = nn::unpredicted_warning(classifier, result)) warn("warning: " + *warning);
  if (!arguments.report.empty()) nn::write_report(classifier, part.dataset, result, arguments.report);
  return 0;
}

}  // namespace reelgrad::cli

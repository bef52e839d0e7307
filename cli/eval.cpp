#include <fmt/format.h>
#include <reelgrad/train/diagnostics.h>

#include <algorithm>
#include <iostream>

#include "commands.h"
#include "json_output.h"
#include "run_notes.h"

namespace reelgrad::cli {
namespace {

constexpr size_t max_printed_matrix_classes = 30;
constexpr size_t max_json_matrix_classes = 1000;

using Part = nn::ScoredData;

/// The run's own data is read with the run's flags.
DataArguments data_to_score(DataArguments data, const DataArguments& own) {
  LabelOptions& labels = data.labels;
  if (labels.file.empty()) labels.file = own.labels.file;
  for (const auto column : {&LabelOptions::file_column, &LabelOptions::label_column,
                            &LabelOptions::split_column, &LabelOptions::group_column}) {
    if (labels.file == own.labels.file && (labels.*column).empty()) labels.*column = own.labels.*column;
  }
  data.path = own.path;
  data.skip_damaged = data.skip_damaged || own.skip_damaged;
  return data;
}

Part open_part(const EvalArguments& arguments, const nn::Classifier& classifier) {
  const Metadata notes = notes_beside(model_file(arguments.model));
  const DataArguments own = data_of_run(notes);
  if (arguments.data.path.empty() && own.path.empty())
    throw ArgumentError("--data is required, as no checkpoint beside the model remembers it");
  ImageHistory& history = classifier.learnt->images;
  if (history.trained.empty()) history = history_of_earlier_run(notes, classifier.preprocessing);
  if (arguments.data.new_groups) history.groups.set_aside(history.groups.all_named());

  std::error_code absent;
  const bool is_own =
      arguments.data.path.empty() || std::filesystem::equivalent(arguments.data.path, own.path, absent);
  if (is_own && notes.contains("--new-groups")) history.groups.set_aside(noted_history(notes).groups.named);
  const DataArguments data = is_own ? data_to_score(arguments.data, own) : arguments.data;
  std::int64_t skipped = 0;
  DataOptions options = data_options(data, skipped);
  options.on_note = [](const std::string& note) {
    if (note.starts_with("left out")) warn(note);
  };
  if (is_own) read_as_run(notes, options);
  if (options.earlier_run) options.earlier_run = ImageSet();  // pictures that came since count too
  std::optional<Split> split;
  for (const Split one : {Split::train, Split::validation, Split::test}) {
    if (arguments.split == to_string(one)) split = one;
  }
  Part part = nn::open_data_to_score(classifier, data.path, split, options);
  report_skipped(skipped);
  return part;
}

std::int64_t taken_for(const nn::Evaluation& result, size_t label, size_t prediction) {
  const auto found = result.confusion[label].find(static_cast<std::int64_t>(prediction));
  return found == result.confusion[label].end() ? 0 : found->second;
}

Json class_as_json(Task task, const std::string& name, const nn::ClassMetrics& metrics) {
  Json entry = {{task == Task::tags ? "tag" : "class", name},
                {task == Task::masks ? "pixels" : "images", metrics.images},
                {"predicted", metrics.predicted},
                {"precision", metrics.precision},
                {"recall", metrics.recall},
                {"f1", metrics.f1}};
  if (task == Task::masks) entry["iou"] = metrics.iou;
  return entry;
}

void print_as_json(const Part& part, const nn::Classifier& classifier, const nn::Evaluation& result) {
  const std::vector<std::string>& names = classifier.classes;
  const Task task = classifier.task;
  Json all = {{"task", to_string(task)},
              {"split", part.name},
              {"images", part.dataset.size()},
              {"loss", result.loss}};
  if (task != Task::values) all["accuracy"] = result.accuracy;
  all[nn::score_name(task)] = result.score;
  for (size_t c = 0; c < result.per_class.size(); ++c)
    all[task == Task::tags ? "tags" : "classes"].push_back(
        class_as_json(task, names[c], result.per_class[c]));
  for (size_t c = 0; c < result.per_value.size(); ++c) {
    const nn::ValueMetrics& value = result.per_value[c];
    all["values"].push_back({{"value", names[c]},
                             {"mean_absolute_error", value.mean_absolute_error},
                             {"root_mean_square_error", value.root_mean_square_error},
                             {"r2", value.r2}});
  }
  if (!result.confusion.empty()) {
    Json& matrix = all["confusion_matrix"];
    for (size_t c = 0; c < names.size() && names.size() <= max_json_matrix_classes; ++c) {
      for (size_t p = 0; p < names.size(); ++p) matrix[c].push_back(taken_for(result, c, p));
    }
  }
  std::cout << json_text(all) << '\n';
}

// Names end their lines, so that the columns are straight in any script.

void print_values(const std::vector<std::string>& names, const nn::Evaluation& result) {
  std::cout << fmt::format("{:>11} {:>11} {:>7}  value\n", "mean error", "RMS error", "R2");
  for (size_t c = 0; c < names.size(); ++c) {
    const nn::ValueMetrics& value = result.per_value[c];
    std::cout << fmt::format("{:>11.5g} {:>11.5g} {:>7.3f}  {}\n", value.mean_absolute_error,
                             value.root_mean_square_error, value.r2, printable(names[c]));
  }
}

void print_classes(const nn::Classifier& classifier, const nn::Evaluation& result) {
  const bool masks = classifier.task == Task::masks;
  constexpr std::string_view columns = "{:>9} {:>7} {:>7} {:>9}  {}\n";
  std::cout << fmt::format(columns, "precision", "recall", masks ? "IoU" : "F1", masks ? "pixels" : "images",
                           classifier.task == Task::tags ? "tag" : "class");
  for (size_t c = 0; c < classifier.classes.size(); ++c) {
    const nn::ClassMetrics& metrics = result.per_class[c];
    const auto percent = [](double ratio, std::int64_t of) {
      return of > 0 ? fmt::format("{:.1f}%", 100 * ratio) : "-";
    };
    std::cout << fmt::format(columns, percent(metrics.precision, metrics.predicted),
                             percent(metrics.recall, metrics.images),
                             percent(masks ? metrics.iou : metrics.f1, metrics.images + metrics.predicted),
                             metrics.images, printable(classifier.classes[c]));
  }
}

void print_confusion(const std::vector<std::string>& classes, const nn::Evaluation& result) {
  const std::int64_t most = std::ranges::max(result.per_class, {}, &nn::ClassMetrics::images).images;
  const size_t width = std::max<size_t>(std::to_string(most).size(), 3) + 1;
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

void print_as_text(const Part& part, const nn::Classifier& classifier, const nn::Evaluation& result) {
  std::cout << fmt::format("{}  loss {:.4f}  on {} images ({})\n\n",
                           nn::score_text(classifier.task, result.score, result.accuracy), result.loss,
                           part.dataset.size(), part.name);
  classifier.task == Task::values ? print_values(classifier.classes, result)
                                  : print_classes(classifier, result);
  if (!result.confusion.empty() && classifier.classes.size() <= max_printed_matrix_classes)
    print_confusion(classifier.classes, result);
}

}  // namespace

int run_eval(const EvalArguments& arguments) {
  const nn::Classifier classifier = load_model(arguments.model);
  const Part part = open_part(arguments, classifier);
  const nn::Evaluation result = nn::evaluate(classifier, part.dataset);
  (arguments.json ? print_as_json : print_as_text)(part, classifier, result);
  if (const auto warning = nn::unpredicted_warning(classifier, result)) warn("warning: " + *warning);
  if (!arguments.report.empty()) nn::write_report(classifier, part.dataset, result, arguments.report);
  return 0;
}

}  // namespace reelgrad::cli

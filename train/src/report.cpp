#include "train/src/report.h"

#include <reelgrad/train/diagnostics.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/arithmetic.h"
#include "io/src/file.h"
#include "train/src/html.h"
#include "train/src/task_rules.h"

namespace reelgrad {
namespace detail {
namespace {

constexpr size_t max_matrix_classes = 30;
constexpr size_t max_listed_classes = 1000;
constexpr size_t max_charts = 12;
constexpr int64_t max_points = 1000;

constexpr std::string_view report_head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 14px/1.4 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1040px; margin: 24px auto; padding: 0 20px }
h1 { font-size: 24px; margin: 0 }
h2 { font-size: 16px; margin: 22px 0 6px }
p { color: #566070; margin: 4px 0 }
main { display: flex; flex-wrap: wrap; gap: 0 40px }
section { flex: 1 1 440px; max-width: 100%; overflow-x: auto }
section.wide { flex-basis: 100% }
svg { max-width: 520px }
svg text { font-size: 12px; fill: #566070 }
table { border-collapse: collapse; font-size: 12px; font-variant-numeric: tabular-nums }
th, td { padding: 4px 6px; font-weight: normal; text-align: right; white-space: nowrap }
th bdi { display: inline-block; max-inline-size: 130px; overflow: hidden; text-overflow: ellipsis; vertical-align: bottom }
.matrix td { text-align: center; min-width: 22px }
.matrix thead th { text-align: center; vertical-align: bottom }
.matrix thead bdi { writing-mode: vertical-rl; transform: rotate(180deg) }
.bar { width: 100%; min-width: 80px }
.bar div { height: 12px; background: #2563eb }
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(200px, 1fr)); gap: 12px }
figure { margin: 0; font-size: 12px; overflow-wrap: anywhere }
figure img { width: 96px; height: 96px; object-fit: contain; image-rendering: pixelated; margin-right: 3px }
.masks { grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)) }
i { display: inline-block; width: 10px; height: 10px; margin: 0 4px 0 10px }
p.warning { color: #8a3b00; background: #fff4e5; padding: 6px 10px; margin-top: 10px }
small { color: #566070 }
</style>
)";

/// In the order of the labels: all classes, or the `limit` with the most mistakes.
std::vector<int64_t> shown_classes(const nn::Evaluation& evaluation, size_t limit) {
  std::vector<int64_t> labels(evaluation.per_class.size());
  std::iota(labels.begin(), labels.end(), int64_t{0});
  const auto mistakes = [&](int64_t label) {
    return evaluation.per_class[label].images - evaluation.per_class[label].correct;
  };
  std::stable_sort(labels.begin(), labels.end(),
                   [&](int64_t a, int64_t b) { return mistakes(a) > mistakes(b); });
  labels.resize(std::min(labels.size(), limit));
  std::sort(labels.begin(), labels.end());
  return labels;
}

std::string selection_note(const ReportContent& content, size_t shown) {
  const size_t all = content.classifier.classes.size();
  return shown == all ? "" : fmt::format("<p>The {} of {} classes with the most mistakes.</p>", shown, all);
}

std::string curves_html(const ReportContent& content) {
  if (content.history.empty()) return "";
  Curve train_loss = {"training", "#d9730d", {}};
  Curve val_loss = {"validation", "#2563eb", {}};
  const Task task = content.classifier.task;
  constexpr std::array<const char*, 4> titles = {"Accuracy", "Mean F1", "Mean absolute error", "Mean IoU"};
  const double factor = task == Task::values ? 1 : 100;
  Curve accuracy = val_loss;
  Curve score = {task == Task::classes ? "balanced" : "validation", "#15803d", {}};
  for (const nn::EpochMetrics& row : content.history) {
    train_loss.values.push_back(row.train_loss);
    val_loss.values.push_back(row.val_loss);
    accuracy.values.push_back(factor * row.val_accuracy);
    score.values.push_back(factor * row.val_score);
  }
  std::vector<Curve> scores;
  if (task == Task::classes) scores.push_back(accuracy);
  if (!std::isnan(score.values[0])) scores.push_back(score);
  return section_html("Loss", line_chart({train_loss, val_loss}, "")) +
         section_html(titles.at(static_cast<size_t>(task)),
                      line_chart(scores, task == Task::values ? "" : "%"));
}

std::string confusion_html(const ReportContent& content) {
  const std::vector<int64_t> shown = shown_classes(content.evaluation, max_matrix_classes);
  const std::vector<std::string>& classes = content.classifier.classes;
  std::string html = selection_note(content, shown.size());
  html += fmt::format(
      R"(<p>Rows are true classes, and columns predictions{}.</p><table class="matrix"><thead><tr><td>)",
      content.classifier.task == Task::masks ? ", in pixels" : "");
  for (const int64_t column : shown) html += "<th>" + name_html(classes[column]);
  html += "</thead>\n";
  for (const int64_t row : shown) {
    const auto& counts = content.evaluation.confusion[row];
    const auto images = static_cast<double>(std::max<int64_t>(content.evaluation.per_class[row].images, 1));
    html += "<tr><th>" + name_html(classes[row]);
    for (const int64_t column : shown) {
      const int64_t count = counts.contains(column) ? counts.at(column) : 0;
      const double share = static_cast<double>(count) / images;
      html += fmt::format(R"(<td style="background:rgba({},{:.2f});color:{}">{})",
                          row == column ? "37,99,235" : "220,38,38", std::sqrt(share),
                          share > 0.5  ? "#fff"
                          : count == 0 ? "#a9b0ba"
                                       : "inherit",
                          count);
    }
    html += '\n';
  }
  return section_html("Confusion matrix", html + "</table>", shown.size() > 10);
}

std::string class_metrics_html(const ReportContent& content) {
  const std::vector<int64_t> shown = shown_classes(content.evaluation, max_listed_classes);
  const Task task = content.classifier.task;
  const char* const noun = task == Task::tags ? "tag" : "class";
  std::string html = selection_note(content, shown.size()) +
                     fmt::format(
                         "<p>Recall is the share of a {} that is found, and precision the share of its "
                         "predictions that is right.</p>"
                         "<table><tr><td><td><th>recall<th>precision<th>{}<th>found\n",
                         noun, task == Task::masks ? "IoU" : "F1");
  for (const int64_t label : shown) {
    const nn::ClassMetrics& metrics = content.evaluation.per_class[label];
    const auto percent = [](double ratio, int64_t of) {
      return of > 0 ? fmt::format("{:.1f}%", 100 * ratio) : "–";
    };
    html += fmt::format(
        "<tr><th>{}<td class=\"bar\"><div style=\"width:{:.1f}%\"></div><td>{}<td>{}<td>{}<td>{} of {}\n",
        name_html(content.classifier.classes[label]), 100 * metrics.recall,
        percent(metrics.recall, metrics.images), percent(metrics.precision, metrics.predicted),
        percent(task == Task::masks ? metrics.iou : metrics.f1, metrics.images + metrics.predicted),
        metrics.correct, metrics.images);
  }
  return section_html(fmt::format("Each {}", noun), html + "</table>");
}

std::string values_html(const ReportContent& content) {
  const std::vector<std::string>& names = content.classifier.classes;
  const nn::Evaluation& evaluation = content.evaluation;
  std::string table = "<table><tr><td><th>mean absolute error<th>root mean square error<th>R²\n", charts;
  for (size_t c = 0; c < std::min(names.size(), max_listed_classes); ++c) {
    const nn::ValueMetrics& value = evaluation.per_value[c];
    table += fmt::format("<tr><th>{}<td>{:.5g}<td>{:.5g}<td>{}\n", name_html(names[c]),
                         value.mean_absolute_error, value.root_mean_square_error,
                         std::isnan(value.r2) ? "–" : fmt::format("{:.3f}", value.r2));
  }
  const int64_t stride = ceil_div(content.dataset.size(), max_points);
  for (size_t c = 0; c < std::min(names.size(), max_charts); ++c) {
    std::vector<std::array<double, 2>> points;
    for (int64_t i = 0; i < content.dataset.size(); i += stride)
      points.push_back(
          {content.dataset.target(i).to_vector<double>()[c], evaluation.outputs[i * names.size() + c]});
    charts += section_html("Predicted against true: " + name_html(names[c]), scatter_chart(points));
  }
  return section_html("Each value", table + "</table>", true) + charts;
}

std::string summary_html(const ReportContent& content) {
  constexpr std::array<const char*, 4> meanings = {
      "Balanced accuracy is the mean recall of the classes.",
      "A tag counts as found above a probability of a half.", "Errors are in the values' own units.",
      "IoU is the overlap of true and predicted pixels, divided by their union."};
  const Task task = content.classifier.task;
  const bool of_run = !content.history.empty();
  std::string kind = task == Task::masks ? "classes" : to_string(task);
  if (content.classifier.classes.size() == 1) kind.resize(kind.size() - (kind == "classes" ? 2 : 1));
  std::string html = fmt::format(
      "<p>{} {}, {} {}, input {}.", content.dataset.size(),
      of_run ? fmt::format("validation images, {} training images", content.training_images) : "images",
      content.classifier.classes.size(), kind, content.classifier.preprocessing.image_shape);
  double seconds = 0;
  for (const nn::EpochMetrics& row : content.history) seconds += row.seconds;
  if (of_run) html += fmt::format(" Epoch {}, after {:.1f} s.", content.history.size(), seconds);
  html += fmt::format(" {}</p>\n", meanings.at(static_cast<size_t>(task)));
  if (const auto& best = content.best) {
    html += fmt::format(
        "<p>The best epoch, kept as best.safetensors, is {}: {}.{}</p>\n", best->epoch,
        nn::score_text(task, best->val_score, best->val_accuracy),
        content.shows_best ? " The run stopped early, so this page and model.safetensors are its too." : "");
  }
  if (const nn::Evaluation* test = content.test) {
    html += fmt::format("<p>On {} test images: {}.</p>\n", test->losses.size(),
                        nn::score_text(task, test->score, test->accuracy));
  }
  if (const auto warning = nn::unpredicted_warning(content.classifier, content.evaluation)) {
    html += fmt::format("<p class=\"warning\">Warning: {}.</p>\n", escape_html(*warning));
  }
  return html;
}

}  // namespace

std::string report_html(const ReportContent& content) {
  const Task task = content.classifier.task;
  const std::string scores = task == Task::values ? values_html(content)
                             : task == Task::tags ? class_metrics_html(content)
                                                  : confusion_html(content) + class_metrics_html(content);
  return fmt::format("{0}<title>{1}</title>\n<h1>{1}: {2}</h1>\n{3}<main>\n{4}</main>\n</html>\n",
                     report_head, escape_html(content.classifier.architecture),
                     nn::score_text(task, content.evaluation.score, content.evaluation.accuracy),
                     summary_html(content), curves_html(content) + scores + gallery_html(content));
}

}  // namespace detail

void nn::write_report(const Classifier& classifier, const Dataset& dataset, const Evaluation& evaluation,
                      const std::filesystem::path& path) {
  detail::check_classifier("write_report", classifier);
  const size_t classes = classifier.classes.size(), scored = classifier.task == Task::values
                                                                 ? evaluation.per_value.size()
                                                                 : evaluation.per_class.size();
  detail::check(std::ssize(evaluation.losses) == dataset.size() && scored == classes,
                "write_report: the evaluation is of {} images in {} classes, but there are {} in {}",
                evaluation.losses.size(), scored, dataset.size(), classes);
  if (std::filesystem::is_regular_file(path)) {
    const detail::InputFile file(path);
    const std::string_view start = detail::report_head.substr(0, detail::report_head.find("<style>"));
    detail::check_file(start.starts_with(file.read(0, std::min(file.size(), std::ssize(start)))), path,
                       "is not a report of reelgrad's, so it is not replaced");
  }
  detail::write_file(path,
                     detail::report_html({classifier, detail::data_for(classifier, dataset), evaluation}));
}

}  // namespace reelgrad

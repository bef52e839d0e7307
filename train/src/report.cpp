#include "train/src/report.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"
#include "train/src/html.h"

namespace reelgrad::detail {
namespace {

constexpr size_t max_matrix_classes = 30;
constexpr size_t max_listed_classes = 1000;
constexpr size_t max_mistakes = 24;
constexpr int64_t max_thumbnail_side = 96;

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
svg text { font-size: 12px; fill: #566070 }
table { border-collapse: collapse; font-size: 12px; font-variant-numeric: tabular-nums }
th, td { padding: 4px 6px; font-weight: normal; text-align: right; white-space: nowrap }
th bdi { display: inline-block; max-inline-size: 130px; overflow: hidden; text-overflow: ellipsis; vertical-align: bottom }
.matrix td { text-align: center; min-width: 22px }
.matrix thead th { text-align: center; vertical-align: bottom }
.matrix thead bdi { writing-mode: vertical-rl; transform: rotate(180deg) }
.bar { width: 100%; min-width: 80px }
.bar div { height: 12px; background: #2563eb }
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(116px, 1fr)); gap: 12px }
figure { margin: 0; font-size: 12px; overflow-wrap: anywhere }
figure img { display: block; width: 96px; height: 96px; object-fit: contain; image-rendering: pixelated; margin-bottom: 4px }
small { color: #566070 }
</style>
)";

struct ClassScore {
  int64_t label = 0;
  int64_t images = 0;
  int64_t correct = 0;
};

/// A name that stays text, and whose direction does not leak into its neighbours.
std::string name_html(std::string_view name) {
  return fmt::format(R"(<bdi title="{0}">{0}</bdi>)", escape_html(name));
}

std::string section_html(std::string_view title, std::string_view body, bool wide = false) {
  return fmt::format("<section{}><h2>{}</h2>\n{}</section>\n", wide ? R"( class="wide")" : "", title, body);
}

/// In the order of the labels: all classes, or the `limit` with the most mistakes.
std::vector<ClassScore> class_scores(const ReportContent& content, size_t limit) {
  std::vector<ClassScore> scores(content.classifier.classes.size());
  for (int64_t label = 0; label < std::ssize(scores); ++label) scores[label].label = label;
  const std::vector<int64_t>& labels = content.data.validation.labels();
  for (size_t i = 0; i < labels.size(); ++i) {
    ++scores[labels[i]].images;
    scores[labels[i]].correct += content.evaluation.predictions[i] == labels[i] ? 1 : 0;
  }
  std::stable_sort(scores.begin(), scores.end(), [](const ClassScore& a, const ClassScore& b) {
    return a.images - a.correct > b.images - b.correct;
  });
  scores.resize(std::min(scores.size(), limit));
  std::sort(scores.begin(), scores.end(),
            [](const ClassScore& a, const ClassScore& b) { return a.label < b.label; });
  return scores;
}

std::string selection_note(const ReportContent& content, size_t shown) {
  const size_t all = content.classifier.classes.size();
  return shown == all ? "" : fmt::format("<p>The {} of {} classes with the most mistakes.</p>", shown, all);
}

std::string curves_html(const ReportContent& content) {
  Curve train_loss = {"training", "#d9730d", {}};
  Curve val_loss = {"validation", "#2563eb", {}};
  Curve accuracy = val_loss;
  for (const nn::EpochMetrics& row : content.history) {
    train_loss.values.push_back(row.train_loss);
    val_loss.values.push_back(row.val_loss);
    accuracy.values.push_back(100 * row.val_accuracy);
  }
  return section_html("Loss", line_chart({train_loss, val_loss}, "")) +
         section_html("Accuracy", line_chart({accuracy}, "%"));
}

std::string confusion_html(const ReportContent& content) {
  const std::vector<ClassScore> scores = class_scores(content, max_matrix_classes);
  const std::vector<std::string>& classes = content.classifier.classes;
  const std::vector<int64_t>& labels = content.data.validation.labels();
  std::string html = selection_note(content, scores.size());
  html += R"(<p>Rows are true classes, and columns predictions.</p><table class="matrix"><thead><tr><td>)";
  for (const ClassScore& column : scores) html += "<th>" + name_html(classes[column.label]);
  html += "</thead>\n";
  for (const ClassScore& row : scores) {
    std::vector<int64_t> counts(classes.size());
    for (size_t i = 0; i < labels.size(); ++i)
      counts[content.evaluation.predictions[i]] += labels[i] == row.label ? 1 : 0;
    html += "<tr><th>" + name_html(classes[row.label]);
    for (const ClassScore& column : scores) {
      const int64_t count = counts[column.label];
      const double share = static_cast<double>(count) / static_cast<double>(std::max<int64_t>(row.images, 1));
      html += fmt::format(R"(<td style="background:rgba({},{:.2f});color:{}">{})",
                          row.label == column.label ? "37,99,235" : "220,38,38", std::sqrt(share),
                          share > 0.5  ? "#fff"
                          : count == 0 ? "#a9b0ba"
                                       : "inherit",
                          count);
    }
    html += '\n';
  }
  return section_html("Confusion matrix", html + "</table>", scores.size() > 10);
}

std::string class_accuracy_html(const ReportContent& content) {
  const std::vector<ClassScore> scores = class_scores(content, max_listed_classes);
  std::string html = selection_note(content, scores.size()) + "<table>";
  for (const ClassScore& score : scores) {
    html += "<tr><th>" + name_html(content.classifier.classes[score.label]);
    if (score.images == 0) {
      html += "<td class=\"bar\"><td><td>no images\n";
    } else {
      html +=
          fmt::format("<td class=\"bar\"><div style=\"width:{0:.1f}%\"></div><td>{0:.1f}%<td>{1} of {2}\n",
                      100.0 * static_cast<double>(score.correct) / static_cast<double>(score.images),
                      score.correct, score.images);
    }
  }
  return section_html("Accuracy per class", html + "</table>");
}

/// The image as the model sees it, in RGB bytes. Floats outside [0, 1] are stretched to fit.
Tensor thumbnail(const Tensor& source, const Shape& input) {
  const int64_t shrink = ceil_div(std::max(input[1], input[2]), max_thumbnail_side);
  const Tensor shown = source.size(0) == 3 ? source : source.slice(0, 0, 1);
  Tensor image = resize_image(shown, {3, ceil_div(input[1], shrink), ceil_div(input[2], shrink)});
  if (image.dtype() == uint8) return image;
  std::vector<float> values = image.to_vector<float>();
  const float low = std::min(0.0F, *std::min_element(values.begin(), values.end()));
  const float high = std::max(1.0F, *std::max_element(values.begin(), values.end()));
  for (float& value : values) value = std::round(255 * ((value - low) / (high - low)));
  return raw_copy(from_blob(values.data(), image.shape()), uint8);
}

std::string mistakes_html(const ReportContent& content) {
  const Dataset& dataset = content.data.validation;
  const nn::Evaluation& evaluation = content.evaluation;
  std::vector<int64_t> wrong(dataset.size());
  std::iota(wrong.begin(), wrong.end(), int64_t{0});
  std::erase_if(wrong, [&](int64_t i) { return evaluation.predictions[i] == dataset.labels()[i]; });
  std::stable_sort(wrong.begin(), wrong.end(), [&](int64_t a, int64_t b) {
    return evaluation.confidences[a] > evaluation.confidences[b];
  });
  wrong.resize(std::min(wrong.size(), max_mistakes));
  std::string html = wrong.empty() ? "<p>None.</p>" : "";
  for (const int64_t i : wrong) {
    html += fmt::format(
        "<figure><img alt=\"\" src=\"{}\"><figcaption><b>{}</b> taken for {} ({:.0f}%)<br><small>{}</small>"
        "</figcaption></figure>\n",
        image_url(thumbnail(dataset.image(i), content.classifier.preprocessing.image_shape)),
        name_html(dataset.classes()[dataset.labels()[i]]),
        name_html(dataset.classes()[evaluation.predictions[i]]), 100 * evaluation.confidences[i],
        name_html(dataset.name(i)));
  }
  return section_html("Most confident mistakes", R"(<div class="mistakes">)" + html + "</div>", true);
}

}  // namespace

std::string report_html(const ReportContent& content) {
  const nn::Classifier& classifier = content.classifier;
  double seconds = 0;
  for (const nn::EpochMetrics& row : content.history) seconds += row.seconds;
  return fmt::format(
      "{0}<title>{1}</title>\n<h1>{1}: {2:.2f}% accuracy</h1>\n"
      "<p>{3} validation images, {4} training images, {5} classes, input {6}. Epoch {7}, after {8:.1f} "
      "s.</p>\n"
      "<main>\n{9}</main>\n</html>\n",
      report_head, escape_html(classifier.architecture), 100 * content.evaluation.accuracy,
      content.data.validation.size(), content.data.train.size(), classifier.classes.size(),
      classifier.preprocessing.image_shape, content.history.size(), seconds,
      curves_html(content) + confusion_html(content) + class_accuracy_html(content) + mistakes_html(content));
}

}  // namespace reelgrad::detail

#include "train/src/report.h"

#include <reelgrad/nn/grad_cam.h>
#include <reelgrad/train/diagnostics.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"
#include "data/src/pixels.h"
#include "io/src/file.h"
#include "train/src/html.h"
#include "train/src/scoring.h"

namespace reelgrad {
namespace detail {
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
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(200px, 1fr)); gap: 12px }
figure { margin: 0; font-size: 12px; overflow-wrap: anywhere }
figure img { width: 96px; height: 96px; object-fit: contain; image-rendering: pixelated; margin-right: 3px }
p.warning { color: #8a3b00; background: #fff4e5; padding: 6px 10px; margin-top: 10px }
small { color: #566070 }
</style>
)";

/// A name that stays text, and whose direction does not leak into its neighbours.
std::string name_html(std::string_view name) {
  return fmt::format(R"(<bdi title="{0}">{0}</bdi>)", escape_html(name));
}

std::string section_html(std::string_view title, std::string_view body, bool wide = false) {
  return fmt::format("<section{}><h2>{}</h2>\n{}</section>\n", wide ? R"( class="wide")" : "", title, body);
}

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
  Curve accuracy = val_loss;
  Curve balanced = {"balanced", "#15803d", {}};
  for (const nn::EpochMetrics& row : content.history) {
    train_loss.values.push_back(row.train_loss);
    val_loss.values.push_back(row.val_loss);
    accuracy.values.push_back(100 * row.val_accuracy);
    balanced.values.push_back(100 * row.val_balanced_accuracy);
  }
  std::vector<Curve> accuracies = {accuracy};
  if (!std::isnan(balanced.values[0])) accuracies.push_back(balanced);
  return section_html("Loss", line_chart({train_loss, val_loss}, "")) +
         section_html("Accuracy", line_chart(accuracies, "%"));
}

std::string confusion_html(const ReportContent& content) {
  const std::vector<int64_t> shown = shown_classes(content.evaluation, max_matrix_classes);
  const std::vector<std::string>& classes = content.classifier.classes;
  std::string html = selection_note(content, shown.size());
  html += R"(<p>Rows are true classes, and columns predictions.</p><table class="matrix"><thead><tr><td>)";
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
  std::string html = selection_note(content, shown.size()) +
                     "<p>Recall is the share of a class that is found, and precision the share of its "
                     "predictions that is right.</p>"
                     "<table><tr><td><td><th>recall<th>precision<th>F1<th>found\n";
  for (const int64_t label : shown) {
    const nn::ClassMetrics& metrics = content.evaluation.per_class[label];
    const auto percent = [](double ratio, int64_t of) {
      return of > 0 ? fmt::format("{:.1f}%", 100 * ratio) : "–";
    };
    html += fmt::format(
        "<tr><th>{}<td class=\"bar\"><div style=\"width:{:.1f}%\"></div><td>{}<td>{}<td>{}<td>{} of {}\n",
        name_html(content.classifier.classes[label]), 100 * metrics.recall,
        percent(metrics.recall, metrics.images), percent(metrics.precision, metrics.predicted),
        percent(metrics.f1, metrics.images + metrics.predicted), metrics.correct, metrics.images);
  }
  return section_html("Each class", html + "</table>");
}

/// The image as the model sees it, in RGB bytes. Floats that leave [0, 1], or use little of it, are
/// stretched.
Tensor thumbnail(const Tensor& source, const Preprocessing& input) {
  const Shape& shape = input.image_shape;
  const int64_t shrink = ceil_div(std::max(shape[1], shape[2]), max_thumbnail_side);
  const Tensor shown = source.size(0) == 3 ? source : source.slice(0, 0, 1);
  Tensor image = fit_image(shown, {3, ceil_div(shape[1], shrink), ceil_div(shape[2], shrink)}, input.fit);
  if (image.dtype() == uint8) return image;
  std::vector<float> values = image.to_vector<float>();
  const float least = *std::min_element(values.begin(), values.end());
  const float most = *std::max_element(values.begin(), values.end());
  const bool faint = most > least && most - least < 0.1F;
  const float low = faint ? least : std::min(0.0F, least), high = faint ? most : std::max(1.0F, most);
  for (float& value : values) value = std::round(255 * ((value - low) / (high - low)));
  return raw_copy(from_blob(values.data(), image.shape()), uint8);
}

/// How much each place of an image spoke for a class, [1, H, W] from 0 to 1. Undefined if the model has no
/// feature maps.
Tensor heat_map(const nn::Classifier& classifier, const Tensor& image, int64_t label) {
  try {
    return nn::grad_cam(*classifier.model, preprocess(image, classifier.preprocessing),
                        {.classes = tensor(std::vector{label})})
        .maps;
  } catch (const ArgumentError&) {
    return {};
  }
}

/// A thumbnail in grey, which turns from blue through red to yellow with the heat.
Tensor with_heat(const Tensor& picture, const Tensor& map) {
  const std::vector<float> heat = resize_image(map, {1, picture.size(1), picture.size(2)}).to_vector<float>();
  std::vector<float> pixels = picture.to_vector<float>();
  const size_t count = heat.size();
  for (size_t i = 0; i < count; ++i) {
    const float grey = luma(pixels[i], pixels[count + i], pixels[2 * count + i]);
    const std::array color = {2 * heat[i], 2 * heat[i] - 1, 0.6F - 1.5F * heat[i]};
    for (size_t c = 0; c < 3; ++c)
      pixels[c * count + i] = 0.45F * grey + 0.55F * 255 * std::clamp(color[c], 0.0F, 1.0F);
  }
  return raw_copy(from_blob(pixels.data(), picture.shape()), uint8);
}

std::string mistakes_html(const ReportContent& content) {
  const Dataset& dataset = content.dataset;
  const nn::Evaluation& evaluation = content.evaluation;
  std::vector<int64_t> wrong(dataset.size());
  std::iota(wrong.begin(), wrong.end(), int64_t{0});
  std::erase_if(wrong, [&](int64_t i) { return evaluation.predictions[i] == dataset.labels()[i]; });
  std::stable_sort(wrong.begin(), wrong.end(), [&](int64_t a, int64_t b) {
    return evaluation.confidences[a] > evaluation.confidences[b];
  });
  wrong.resize(std::min(wrong.size(), max_mistakes));
  std::string html, note = wrong.empty() ? "<p>None.</p>" : "";
  for (const int64_t i : wrong) {
    const Tensor image = dataset.image(i);
    const Tensor picture = thumbnail(image, content.classifier.preprocessing);
    html += fmt::format(R"(<figure><img alt="" src="{}">)", image_url(picture));
    if (const Tensor map =
            content.heat_maps ? heat_map(content.classifier, image, evaluation.predictions[i]) : Tensor();
        map.defined()) {
      html +=
          fmt::format(R"(<img alt="where the model looked" src="{}">)", image_url(with_heat(picture, map)));
      note =
          "<p>Beside each image, yellow and red show where the model found the class that it chose "
          "(Grad-CAM).</p>";
    }
    html += fmt::format(
        "<figcaption><b>{}</b> taken for {} ({:.0f}%)<br><small>{}</small></figcaption></figure>\n",
        name_html(dataset.classes()[dataset.labels()[i]]),
        name_html(dataset.classes()[evaluation.predictions[i]]), 100 * evaluation.confidences[i],
        name_html(dataset.name(i)));
  }
  return section_html("Most confident mistakes", note + R"(<div class="mistakes">)" + html + "</div>", true);
}

std::string summary_html(const ReportContent& content) {
  const bool of_run = !content.history.empty();
  std::string html = fmt::format(
      "<p>{} {}, {} classes, input {}.", content.dataset.size(),
      of_run ? fmt::format("validation images, {} training images", content.training_images) : "images",
      content.classifier.classes.size(), content.classifier.preprocessing.image_shape);
  double seconds = 0;
  for (const nn::EpochMetrics& row : content.history) seconds += row.seconds;
  if (of_run) html += fmt::format(" Epoch {}, after {:.1f} s.", content.history.size(), seconds);
  html += " Balanced accuracy is the mean recall of the classes.</p>\n";
  if (const auto& best = content.best) {
    html += fmt::format(
        "<p>The best epoch, kept as best.safetensors, is {}: {:.2f}% accuracy, {:.2f}% balanced.</p>\n",
        best->epoch, 100 * best->val_accuracy, 100 * best->val_balanced_accuracy);
  }
  if (const auto warning = nn::unpredicted_warning(content.classifier, content.evaluation)) {
    html += fmt::format("<p class=\"warning\">Warning: {}.</p>\n", escape_html(*warning));
  }
  return html;
}

}  // namespace

std::string report_html(const ReportContent& content) {
  return fmt::format(
      "{0}<title>{1}</title>\n<h1>{1}: {2:.2f}% accuracy, {3:.2f}% "
      "balanced</h1>\n{4}<main>\n{5}</main>\n</html>\n",
      report_head, escape_html(content.classifier.architecture), 100 * content.evaluation.accuracy,
      100 * content.evaluation.balanced_accuracy, summary_html(content),
      curves_html(content) + confusion_html(content) + class_metrics_html(content) + mistakes_html(content));
}

}  // namespace detail

void nn::write_report(const Classifier& classifier, const Dataset& dataset, const Evaluation& evaluation,
                      const std::filesystem::path& path) {
  detail::check_classifier("write_report", classifier);
  const size_t classes = classifier.classes.size();
  detail::check(
      std::ssize(evaluation.predictions) == dataset.size() && evaluation.per_class.size() == classes,
      "write_report: the evaluation is of {} images in {} classes, but there are {} in {}",
      evaluation.predictions.size(), evaluation.per_class.size(), dataset.size(), classes);
  detail::write_file(path,
                     detail::report_html({classifier, dataset.with_classes(classifier.classes), evaluation}));
}

}  // namespace reelgrad

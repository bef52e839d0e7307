// The worst images of a report.

#include <reelgrad/core/factory.h>
#include <reelgrad/nn/grad_cam.h>
#include <reelgrad/ops/reduce.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/src/tensor_impl.h"
#include "data/src/pixels.h"
#include "train/src/html.h"
#include "train/src/report.h"

namespace reelgrad::detail {
namespace {

constexpr size_t max_figures = 24;
constexpr int64_t max_thumbnail_side = 96;
constexpr size_t max_caption_entries = 6;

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

/// Neighbouring classes get hues that are far apart.
std::array<float, 3> class_color(int64_t label) {
  const float hue = 2.4F * static_cast<float>(label - 1);
  return {128 + 127 * std::cos(hue), 128 + 127 * std::cos(hue - 2.1F), 128 + 127 * std::cos(hue + 2.1F)};
}

/// A thumbnail in grey, with a mask [H, W] of the model's size laid over it. The first class stays clear.
Tensor with_mask(const Tensor& picture, const Tensor& mask) {
  const std::vector<int64_t> labels = mask.to_vector<int64_t>();
  std::vector<float> pixels = picture.to_vector<float>();
  const int64_t height = picture.size(1), width = picture.size(2), count = height * width;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t label =
        labels[i / width * mask.size(0) / height * mask.size(1) + i % width * mask.size(1) / width];
    const float grey = luma(pixels[i], pixels[count + i], pixels[2 * count + i]);
    for (int64_t c = 0; c < 3; ++c)
      pixels[c * count + i] =
          label == 0 || label == unlabelled_pixel ? grey : 0.4F * grey + 0.6F * class_color(label)[c];
  }
  return raw_copy(from_blob(pixels.data(), picture.shape()), uint8);
}

std::string image_html(const Tensor& picture, std::string_view meaning = "") {
  return fmt::format(R"(<img alt="{}" src="{}">)", meaning, image_url(picture));
}

class Gallery {
 public:
  explicit Gallery(const ReportContent& content)
      : content_(content),
        classifier_(content.classifier),
        dataset_(content.dataset),
        result_(content.evaluation) {}

  std::string html() && {
    const Task task = classifier_.task;
    std::vector<int64_t> worst(dataset_.size());
    std::iota(worst.begin(), worst.end(), int64_t{0});
    std::erase_if(worst, [&](int64_t i) { return is_right(i); });
    const std::vector<double>& badness = task == Task::classes ? result_.confidences : result_.losses;
    std::ranges::stable_sort(worst, std::greater(), [&](int64_t i) { return badness[i]; });
    worst.resize(std::min(worst.size(), max_figures));
    note_ = worst.empty() ? "<p>None.</p>" : task == Task::masks ? mask_legend() : "";
    std::string figures;
    for (const int64_t i : worst) {
      const Tensor image = dataset_.image(i), picture = thumbnail(image, classifier_.preprocessing);
      figures += fmt::format("<figure>{}{}<small>{}</small></figcaption></figure>\n", image_html(picture),
                             task == Task::classes ? class_figure(i, image, picture)
                             : task == Task::masks ? mask_figure(i, picture)
                                                   : "<figcaption>" + row_caption(i),
                             name_html(dataset_.name(i)));
    }
    return section_html(task == Task::classes ? "Most confident mistakes" : "Worst images",
                        fmt::format(R"({}<div class="mistakes{}">{}</div>)", note_,
                                    task == Task::masks ? " masks" : "", figures),
                        true);
  }

 private:
  bool is_right(int64_t i) const {
    if (classifier_.task == Task::classes) return result_.predictions[i] == dataset_.labels()[i];
    return classifier_.task == Task::tags && row_caption(i).empty();
  }

  // These two give what follows the picture, up to its name.
  std::string class_figure(int64_t i, const Tensor& image, const Tensor& picture) {
    const Tensor map = content_.heat_maps ? heat_map(classifier_, image, result_.predictions[i]) : Tensor();
    if (map.defined())
      note_ =
          "<p>Beside each image, yellow and red show where the model found the class that it chose "
          "(Grad-CAM).</p>";
    return fmt::format("{}<figcaption><b>{}</b> taken for {} ({:.0f}%)<br>",
                       map.defined() ? image_html(with_heat(picture, map), "where the model looked") : "",
                       name_html(dataset_.classes()[dataset_.labels()[i]]),
                       name_html(dataset_.classes()[result_.predictions[i]]), 100 * result_.confidences[i]);
  }

  std::string mask_figure(int64_t i, const Tensor& picture) const {
    const Batch batch =
        DataLoader(dataset_.subset({i}), {.preprocessing = classifier_.preprocessing}).epoch(0).batch(0);
    const Tensor found = argmax(nn::predict_batch(classifier_, batch.images), 1);
    return fmt::format("{}{}<figcaption>loss {:.3f}<br>",
                       image_html(with_mask(picture, batch.labels.select(0, 0)), "the true mask"),
                       image_html(with_mask(picture, found.select(0, 0)), "the predicted mask"),
                       result_.losses[i]);
  }

  /// The values, or the tags that are wrong.
  std::string row_caption(int64_t i) const {
    const std::vector<double> truth = dataset_.target(i).to_vector<double>();
    std::string text;
    for (size_t c = 0, shown = 0; c < truth.size() && shown < max_caption_entries; ++c) {
      const double output = result_.outputs[i * truth.size() + c];
      const bool is_tag = classifier_.task == Task::tags;
      if (is_tag && (truth[c] > 0.5) == (output > 0.5)) continue;
      const std::string name = name_html(classifier_.classes[c]);
      text += is_tag ? fmt::format("<b>{}</b> {} ({:.0f}%)<br>", name,
                                   truth[c] > 0.5 ? "missed" : "wrongly found", 100 * output)
                     : fmt::format("{} <b>{:.5g}</b> taken for {:.5g}<br>", name, truth[c], output);
      ++shown;
    }
    return text;
  }

  std::string mask_legend() const {
    std::string text = "<p>Each image, its true mask and the predicted one. " +
                       name_html(classifier_.classes[0]) + " stays clear.";
    for (int64_t c = 1; c < std::ssize(classifier_.classes); ++c) {
      const std::array<float, 3> color = class_color(c);
      text += fmt::format(R"html(<i style="background:rgb({:.0f},{:.0f},{:.0f})"></i>{} )html", color[0],
                          color[1], color[2], name_html(classifier_.classes[c]));
    }
    return text + "</p>";
  }

  const ReportContent& content_;
  const nn::Classifier& classifier_;
  const Dataset& dataset_;
  const nn::Evaluation& result_;
  std::string note_;
};

}  // namespace

std::string gallery_html(const ReportContent& content) { return Gallery(content).html(); }

}  // namespace reelgrad::detail

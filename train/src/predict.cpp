#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>

#include <charconv>
#include <cmath>
#include <numeric>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "data/src/pixels.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {

Tensor predict_batch(const Classifier& classifier, const Tensor& inputs) {
  detail::check_classifier("predict", classifier);
  const auto guard = no_grad();
  detail::ensure_evaluation_mode(*classifier.model);
  const Tensor outputs = detail::checked_outputs(classifier, (*classifier.model)(inputs), inputs.size(0));
  return detail::meaning_of(classifier, classifier.task == Task::values ? outputs.to(float64) : outputs);
}

Tensor predict(const Classifier& classifier, const std::vector<Tensor>& images) {
  detail::check_classifier("predict", classifier);
  const Shape& shape = classifier.preprocessing.image_shape;
  const Tensor batch = empty({std::ssize(images), shape[0], shape[1], shape[2]});
  auto* inputs = batch.mutable_data<float>();
  detail::parallel_for(std::ssize(images), [&](int64_t i) {
    detail::write_input(images[i], classifier.preprocessing, {}, inputs + i * shape.numel());
  });
  return predict_batch(classifier, batch);
}

Tensor likeliest_mask(const Classifier& classifier, const Tensor& probabilities, int64_t height,
                      int64_t width) {
  detail::check(classifier.task == Task::masks, "likeliest_mask: the model's task is {}",
                to_string(classifier.task));
  detail::checked_outputs(classifier, probabilities.unsqueeze(0), 1);
  detail::check_image_shape("likeliest_mask", {1, height, width});
  const detail::FitWindows windows = detail::fit_windows(height, width, probabilities.size(1),
                                                         probabilities.size(2), classifier.preprocessing.fit);
  const Tensor shown = probabilities.slice(1, windows.to_rows.begin, windows.to_rows.end)
                           .slice(2, windows.to_columns.begin, windows.to_columns.end);
  // One class at a time, so that a large picture needs two planes, whatever the number of classes.
  std::vector<float> highest(height * width, -INFINITY);
  std::vector<std::uint8_t> mask(highest.size());
  for (int64_t c = 0; c < shown.size(0); ++c) {
    const std::vector<float> plane =
        resize_image(shown.slice(0, c, c + 1), {1, height, width}).to_vector<float>();
    for (size_t i = 0; i < plane.size(); ++i) {
      if (plane[i] > highest[i]) highest[i] = plane[i], mask[i] = c;
    }
  }
  return tensor(mask).reshape({height, width});
}

std::vector<std::uint8_t> mask_values(const Classifier& classifier) {
  const std::vector<std::string>& classes = classifier.classes;
  std::vector<std::uint8_t> values(classes.size());
  for (size_t c = 0; c < classes.size(); ++c) {
    std::from_chars(classes[c].data(), classes[c].data() + classes[c].size(), values[c]);
    if (std::to_string(values[c]) == classes[c]) continue;
    std::iota(values.begin(), values.end(), std::uint8_t{0});
    break;
  }
  return values;
}

}  // namespace reelgrad::nn

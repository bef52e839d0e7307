#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/ops/join.h>
#include <reelgrad/train/fine_tune.h>

#include "bindings/c/src/boundary.h"

namespace reelgrad::c_api {
namespace {

Tensor own_outputs(const nn::Classifier& classifier, const std::vector<Tensor>& images) {
  const auto guard = no_grad();
  std::vector<Tensor> inputs;
  inputs.reserve(images.size());
  for (const Tensor& image : images) inputs.push_back(preprocess(image, classifier.preprocessing));
  return (*classifier.model)(cat(inputs));
}

void write_rows(const rg_model* model, const rg_images* images, decltype(own_outputs)* compute, float* rows,
                std::int64_t capacity) {
  const nn::Classifier& classifier = classifier_of(model);
  const std::int64_t classes = std::ssize(classifier.classes), count = given(images, "images")->count;
  require_classes(classifier);
  const Shape& input = classifier.preprocessing.image_shape;
  const std::int64_t each = classifier.task == Task::masks ? classes * input[1] * input[2] : classes;
  require(capacity >= 0 && count <= capacity / each,
          "capacity is {}, which is too little for {} images and {} classes, at {} floats an image", capacity,
          count, classes, each);
  const std::vector<Tensor> views = images_for(classifier, images);
  if (views.empty()) return;
  const Tensor target = from_blob(given(rows, "the array for the results"), {count, each});
  target.copy_(compute(classifier, views).reshape({count, each}));
}

}  // namespace

extern "C" {

rg_status rg_model_predict(const rg_model* model, const rg_images* images, float* probabilities,
                           int64_t capacity) {
  return guarded(__func__, [&] { write_rows(model, images, nn::predict, probabilities, capacity); });
}

rg_status rg_model_get_outputs(const rg_model* model, const rg_images* images, float* outputs,
                               int64_t capacity) {
  return guarded(__func__, [&] { write_rows(model, images, own_outputs, outputs, capacity); });
}

rg_status rg_model_predict_masks(const rg_model* model, const rg_images* images, uint8_t* masks,
                                 int64_t capacity) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    const std::vector<Tensor> views = images_for(classifier, images);
    std::int64_t pixels = 0;
    for (const Tensor& view : views) pixels += view.size(1) * view.size(2);
    require(pixels <= capacity, "capacity is {}, which is too little for {} pixels", capacity, pixels);
    for (const Tensor& view : views) {
      const Tensor mask = nn::likeliest_mask(classifier, nn::predict(classifier, {view}).select(0, 0),
                                             view.size(1), view.size(2));
      masks = std::copy_n(mask.data<std::uint8_t>(), mask.numel(), given(masks, "masks"));
    }
  });
}

rg_status rg_model_get_num_features(const rg_model* model, int64_t* features) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    *given(features, "features") =
        nn::extract_features(classifier, {zeros(classifier.preprocessing.image_shape)}).size(1);
  });
}

rg_status rg_model_get_features(const rg_model* model, const rg_images* images, float* features,
                                int64_t capacity) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = classifier_of(model);
    const std::vector<Tensor> views = images_for(classifier, images);
    if (views.empty()) return;
    const Tensor rows = nn::extract_features(classifier, views);
    require(rows.numel() <= capacity, "capacity is {}, which is too little for {} images and {} features",
            capacity, rows.size(0), rows.size(1));
    from_blob(given(features, "features"), rows.shape()).copy_(rows);
  });
}

}  // extern "C"
}  // namespace reelgrad::c_api

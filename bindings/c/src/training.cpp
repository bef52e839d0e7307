#include <reelgrad/core/factory.h>
#include <reelgrad/ops/join.h>
#include <reelgrad/ops/loss.h>
#include <reelgrad/optim/algorithms.h>
#include <reelgrad/optim/guarded_step.h>

#include "bindings/c/src/boundary.h"

struct rg_optimizer {
  std::shared_ptr<reelgrad::nn::Classifier> classifier;
  std::unique_ptr<reelgrad::optim::Optimizer> method;
};

namespace reelgrad::c_api {
namespace {

/// Returns the loss. If it throws, the model's and the optimiser's values are as they were.
double descend(nn::Module& model, optim::Optimizer& method, const Tensor& inputs, const Tensor& labels) {
  const auto backward = [&] {
    nn::enter_training_mode(model);
    const Tensor loss = cross_entropy(model(inputs), labels);
    loss.backward();
    return loss.item();
  };
  const auto buffers = model.named_buffers();
  try {
    return optim::guarded_step(method, backward, {.buffers = {buffers.begin(), buffers.end()}});
  } catch (const DivergenceError& error) {
    throw DivergenceError(fmt::format("{}; check the pixels, or lower the learning rate", error.what()));
  }
}

}  // namespace

extern "C" {

rg_status rg_optimizer_create(rg_model* model, const char* name, double lr, rg_optimizer** optimizer) {
  return guarded(__func__, [&] {
    *given(optimizer, "optimizer") = nullptr;
    const std::vector<Tensor> params = classifier_of(model).model->parameters();
    *optimizer =
        new rg_optimizer{model->classifier, optim::make_optimizer(given(name, "name"), params, {{"lr", lr}})};
  });
}

rg_status rg_optimizer_set_option(rg_optimizer* optimizer, const char* name, double value) {
  return guarded(__func__,
                 [&] { given(optimizer, "optimizer")->method->set_option(given(name, "name"), value); });
}

rg_status rg_optimizer_train_step(rg_optimizer* optimizer, const rg_images* images, const int64_t* labels,
                                  double* loss) {
  return guarded(__func__, [&] {
    const nn::Classifier& classifier = *given(optimizer, "optimizer")->classifier;
    std::vector<Tensor> inputs = image_views(images);
    require(!inputs.empty(), "there are no images");
    const std::vector<std::int64_t> targets(labels, given(labels, "labels") + inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      require(targets[i] >= 0 && targets[i] < std::ssize(classifier.classes),
              "image {} has label {}, but there are {} classes", i, targets[i], classifier.classes.size());
      inputs[i] = preprocess(inputs[i], classifier.preprocessing);
    }

    nn::Module& model = *classifier.model;
    const auto leave = [&] {
      model.eval();
      optimizer->method->zero_grad();
    };
    try {
      const double value = descend(model, *optimizer->method, cat(inputs), tensor(targets));
      if (loss != nullptr) *loss = value;
    } catch (...) {
      leave();
      throw;
    }
    leave();
  });
}

void rg_optimizer_destroy(rg_optimizer* optimizer) { delete optimizer; }

}  // extern "C"
}  // namespace reelgrad::c_api

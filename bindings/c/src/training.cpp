#include <reelgrad/autograd/grad_mode.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/ops/join.h>
#include <reelgrad/ops/loss.h>
#include <reelgrad/ops/reduce.h>
#include <reelgrad/optim/algorithms.h>
#include <reelgrad/optim/clip.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "bindings/c/src/boundary.h"

struct rg_optimizer {
  std::shared_ptr<reelgrad::nn::Classifier> classifier;
  std::unique_ptr<reelgrad::optim::Optimizer> method;
};

namespace reelgrad::c_api {
namespace {

std::unique_ptr<optim::Optimizer> make_method(std::string_view name, const std::vector<Tensor>& params,
                                              double lr) {
  if (name == "sgd") return std::make_unique<optim::SGD>(params, optim::SGDOptions{.lr = lr});
  if (name == "adam") return std::make_unique<optim::Adam>(params, optim::AdamOptions{.lr = lr});
  if (name == "adamw") return std::make_unique<optim::AdamW>(params, optim::AdamWOptions{.lr = lr});
  require(name == "rmsprop", "there is no optimiser \"{}\"; choose from sgd, adam, adamw, rmsprop", name);
  return std::make_unique<optim::RMSprop>(params, optim::RMSpropOptions{.lr = lr});
}

/// The parameters change only once nothing else can fail. Returns the loss.
double descend(nn::Module& model, optim::Optimizer& method, const Tensor& inputs, const Tensor& labels) {
  const auto recording = enable_grad();
  nn::enter_training_mode(model);
  const Tensor loss = cross_entropy(model(inputs), labels);
  loss.backward();
  const double value = loss.item();
  const double norm = optim::clip_grad_norm_(model.parameters(), std::numeric_limits<double>::max());
  if (!std::isfinite(value + norm)) {
    throw DivergenceError(
        fmt::format("the loss is {} and the gradient's norm {}; check the pixels, or lower the learning rate",
                    value, norm));
  }
  for (const auto& [name, buffer] : model.named_buffers()) {
    if (!std::isfinite(sum(buffer).item()))
      throw DivergenceError(fmt::format("{} has overflowed; check the pixels", name));
  }
  method.step();
  return value;
}

}  // namespace

extern "C" {

rg_status rg_optimizer_create(rg_model* model, const char* name, double lr, rg_optimizer** optimizer) {
  return guarded(__func__, [&] {
    *given(optimizer, "optimizer") = nullptr;
    const std::vector<Tensor> params = classifier_of(model).model->parameters();
    *optimizer = new rg_optimizer{model->classifier, make_method(given(name, "name"), params, lr)};
  });
}

rg_status rg_optimizer_set_option(rg_optimizer* optimizer, const char* name, double value) {
  return guarded(__func__, [&] {
    optim::Optimizer& method = *given(optimizer, "optimizer")->method;
    double& option = method.param_groups()[0][given(name, "name")];
    const double earlier = std::exchange(option, value);
    try {
      method.step();  // with no gradients, it only checks the options
    } catch (...) {
      option = earlier;
      throw;
    }
  });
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
    std::vector<std::pair<Tensor, Tensor>> statistics;
    for (const Tensor& buffer : model.buffers()) statistics.emplace_back(buffer, buffer.clone());
    const auto leave = [&] {
      model.eval();
      optimizer->method->zero_grad();
    };
    try {
      const double value = descend(model, *optimizer->method, cat(inputs), tensor(targets));
      if (loss != nullptr) *loss = value;
    } catch (...) {
      leave();
      for (const auto& [buffer, copy] : statistics)  // with no allocation, as memory may have run out
        std::memcpy(buffer.mutable_data_ptr(), copy.data_ptr(), copy.numel() * element_size(copy.dtype()));
      throw;
    }
    leave();
  });
}

void rg_optimizer_destroy(rg_optimizer* optimizer) { delete optimizer; }

}  // extern "C"
}  // namespace reelgrad::c_api

#include <reelgrad/c_api.h>
#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/testing.h"

using namespace rg::testing;

namespace {

void expect_ok(rg_status status) { REQUIRE_MESSAGE(status == RG_OK, std::string(rg_last_error())); }

void expect_failure(rg_status status, rg_status expected, std::string_view part) {
  const std::string message = rg_last_error();
  INFO(message);
  CHECK(status == expected);
  CHECK(message.find(part) != std::string::npos);
}

/// A model and its optimiser, with a batch.
struct Device {
  ~Device() { restart(); }

  void restart() {
    rg_optimizer_destroy(std::exchange(optimizer, nullptr));
    rg_model_destroy(std::exchange(model, nullptr));
  }
  std::string path(const char* name) const { return folder / name; }

  /// A feature extractor, in an ONNX file.
  void load_backbone() {
    using namespace rg::nn;
    Sequential backbone{Conv2d(1, 4, 3), BatchNorm2d(4), ReLU(), Conv2d(4, 6, 3), BatchNorm2d(6), ReLU()};
    backbone.eval();
    rg::export_onnx(std::cref(backbone), rg::zeros({1, 1, 8, 8}), path("backbone.onnx"),
                    {.names = backbone.state_dict(), .dynamic_batch = false});
    expect_ok(rg_model_load_onnx(path("backbone.onnx").c_str(), 0, 0, &model));
  }
  double train(int steps) const {
    double loss = 0;
    for (int step = 0; step < steps; ++step)
      expect_ok(rg_optimizer_train_step(optimizer, &images, labels.data(), &loss));
    return loss;
  }
  rg::StateDict weights() const {
    expect_ok(rg_model_save(model, path("model.safetensors").c_str()));
    return rg::load(path("model.safetensors"));
  }

  TempFolder folder;
  rg_model* model = nullptr;
  rg_optimizer* optimizer = nullptr;
  rg::Tensor pixels = rg::rand({4, 1, 8, 8});
  rg_images images = {pixels.data_ptr(), RG_FLOAT32_CHW, 4, {1, 8, 8}};
  std::vector<std::int64_t> labels = {0, 2, 1, 2};
};

}  // namespace

TEST_CASE("from C, an ONNX backbone gives features, gets classes, trains its last layers and exports") {
  Device d;
  d.load_backbone();
  std::int64_t count = 0;
  std::vector<float> features(24), probabilities(12), again(12);
  expect_ok(rg_model_get_num_features(d.model, &count));
  CHECK(count == 6);
  expect_failure(rg_model_get_features(d.model, &d.images, features.data(), 23), RG_ERROR_ARGUMENT,
                 "capacity is 23");
  expect_ok(rg_model_get_features(d.model, &d.images, features.data(), 24));
  CHECK(*std::max_element(features.begin(), features.end()) > 0);
  expect_failure(rg_model_predict(d.model, &d.images, probabilities.data(), 12), RG_ERROR_ARGUMENT,
                 "no head");
  expect_failure(rg_optimizer_create(d.model, "sgd", 0.1, &d.optimizer), RG_ERROR_ARGUMENT, "no head");

  const char* const names[] = {"a", "b", "c", "a"};
  expect_failure(rg_model_set_classes(d.model, names, 4), RG_ERROR_ARGUMENT, "two classes");
  expect_ok(rg_model_set_classes(d.model, names, 3));
  expect_ok(rg_model_get_num_layers(d.model, &count));
  CHECK(count == 5);
  expect_ok(rg_model_freeze_all_but_last(d.model, 3));
  expect_ok(rg_optimizer_create(d.model, "adam", 0.05, &d.optimizer));
  const rg::StateDict before = d.weights();
  const double first_loss = d.train(1);
  const auto largest_step = [&](const char* key) {
    return rg::max(rg::abs(d.weights().at(key) - before.at(key))).item();
  };
  CHECK(largest_step("head.weight") == doctest::Approx(0.05).epsilon(1e-4));
  CHECK(largest_step("3.weight") == doctest::Approx(0.005).epsilon(1e-4));
  CHECK(d.train(10) < first_loss);
  CHECK(largest_step("4.running_mean") == 0);  // four pictures are too few for statistics
  for (const char* key : {"0.weight", "1.weight", "1.running_mean"}) CHECK(largest_step(key) == 0);

  expect_ok(rg_model_predict(d.model, &d.images, probabilities.data(), 12));
  expect_ok(rg_model_export_onnx(d.model, d.path("adapted.onnx").c_str()));
  expect_ok(rg_model_set_classes(d.model, nullptr, 2));
  expect_failure(rg_optimizer_train_step(d.optimizer, &d.images, d.labels.data(), nullptr), RG_ERROR_ARGUMENT,
                 "new classes");
  d.restart();
  expect_ok(rg_model_load(d.path("adapted.onnx").c_str(), &d.model));
  expect_ok(rg_model_predict(d.model, &d.images, again.data(), 12));
  CHECK(relative_error(rg::tensor(again), rg::tensor(probabilities)) < 1e-6);
}

TEST_CASE("from C, class weights weigh the loss") {
  Device d;
  expect_ok(rg_model_create("Flatten(), Linear(3)", d.images.shape, 3, &d.model));
  expect_ok(rg_optimizer_create(d.model, "sgd", 0, &d.optimizer));
  std::vector<float> p(12);
  expect_ok(rg_model_predict(d.model, &d.images, p.data(), 12));
  const double weights[] = {1, 2, 4}, bad[] = {1, 0, 1}, plain = d.train(1);
  expect_failure(rg_optimizer_set_class_weights(d.optimizer, weights, 2), RG_ERROR_ARGUMENT, "has 3");
  expect_failure(rg_optimizer_set_class_weights(d.optimizer, bad, 3), RG_ERROR_ARGUMENT, "positive");
  expect_ok(rg_optimizer_set_class_weights(d.optimizer, weights, 3));
  CHECK(d.train(1) ==
        doctest::Approx(-(std::log(p[0]) + 4 * std::log(p[5]) + 2 * std::log(p[7]) + 4 * std::log(p[11])) /
                        11));
  expect_ok(rg_optimizer_set_class_weights(d.optimizer, nullptr, 0));
  CHECK(d.train(1) == plain);
}

TEST_CASE("from C, a restarted host continues to the same bits") {
  for (const bool imported : {false, true}) {
    Device d;
    if (imported) {
      d.load_backbone();
      expect_ok(rg_model_set_classes(d.model, nullptr, 3));
    } else {
      expect_ok(rg_model_create("Conv2d(4, 3), BatchNorm2d(), Conv2d(4, 3), Dropout(), Flatten(), Linear(3)",
                                d.images.shape, 3, &d.model));
    }
    const double class_weights[] = {1, 2, 4};
    expect_ok(rg_model_freeze_all_but_last(d.model, 2));
    expect_ok(rg_optimizer_create(d.model, "adamw", 0.01, &d.optimizer));
    expect_ok(rg_optimizer_set_class_weights(d.optimizer, class_weights, 3));
    expect_ok(rg_optimizer_set_backbone_scale(d.optimizer, 0.5));
    expect_ok(rg_optimizer_set_option(d.optimizer, "beta1", 0.8));
    d.train(2);
    const std::string state = d.path("state.safetensors");
    expect_ok(rg_training_save(d.optimizer, state.c_str()));
    const auto finish = [&] {
      d.train(1);
      expect_ok(rg_optimizer_set_option(d.optimizer, "lr", 0.02));
      d.train(2);
      return d.weights();
    };
    const rg::StateDict unbroken = finish();

    d.restart();
    expect_ok(rg_manual_seed(99));
    expect_failure(rg_training_load(d.path("model.safetensors").c_str(), &d.model, &d.optimizer),
                   RG_ERROR_FILE, "no training state");
    expect_ok(rg_training_load(state.c_str(), &d.model, &d.optimizer));
    for (const auto& [key, values] : finish()) CHECK(same_bits(values, unbroken.at(key)));

    // A plain model file keeps its frozen layers too, and a training state is a model file.
    for (const std::string& path : {d.path("model.safetensors"), state}) {
      d.restart();
      expect_ok(rg_model_load(path.c_str(), &d.model));
      expect_ok(rg_optimizer_create(d.model, "sgd", 0.1, &d.optimizer));
      d.train(1);
      CHECK(same_bits(d.weights().at("0.weight"), unbroken.at("0.weight")));
    }
  }
}

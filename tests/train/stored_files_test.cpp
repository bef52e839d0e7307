// Every release opens the files that an earlier one stored. Those in fixtures/stored/N, which version 0.N
// wrote, are never replaced. `test_train --no-skip --test-case="write the stored runs"` writes a new set.

#include <reelgrad/c_api.h>
#include <reelgrad/reelgrad.h>

#include <cmath>

#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

constexpr std::array stored_optimizers = {"sgd", "adamw", "rmsprop"};

TrainingData ramps_data() {
  std::vector<std::uint8_t> pixels(16 * 36);
  std::vector<std::int64_t> labels(16);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = i * (7 + i / 36 % 2) % 251;
  for (std::size_t i = 0; i < labels.size(); ++i) labels[i] = i % 2;
  const Dataset all(tensor(pixels).reshape({16, 1, 6, 6}), tensor(labels), {"even", "ungerade ü"});
  return {all, all};
}

nn::Classifier ramps_classifier() {
  manual_seed(3);
  return nn::make_classifier(
      "Conv2d(2, 3, bias=false), BatchNorm2d(), Tanh(), Flatten(), Dropout(0.2), Linear(2)",
      ramps_data().train);
}

/// Of a run of 8 steps.
nn::TrainOptions ramps_options(const std::filesystem::path& out, const char* optimizer) {
  return {.out = out,
          .resume = true,
          .epochs = 2,
          .batch_size = 4,
          .optimizer = optimizer,
          .lr = 0.02,
          .augmentation = {true, 1, 0.5},
          .notes = {{"data", "ramps"}}};
}

void check_near_stored(const StateDict& weights, const StateDict& stored) {
  for (const auto& entry : stored) {
    INFO(entry.first);
    CHECK(amax(abs(weights.at(entry.first).to(float64) - entry.second.to(float64))).item() < 1e-4);
  }
}

TEST_CASE("write the stored runs" * doctest::skip()) {
  for (const char* optimizer : stored_optimizers) {
    const TempFolder folder;
    const auto keep = [&](const std::string& name) {
      CHECK(std::filesystem::copy_file(folder / name, optimizer + ("-" + name)));
    };
    nn::TrainOptions options = ramps_options(folder.path(), optimizer);
    options.max_steps = 5;
    nn::train(ramps_classifier(), ramps_data(), options);
    keep("checkpoint.safetensors");
    nn::train(ramps_classifier(), ramps_data(), ramps_options(folder.path(), optimizer));
    keep("model.safetensors");
  }
}

TEST_CASE("a stored checkpoint resumes, and ends on its stored model") {
  for (const auto& version : std::filesystem::directory_iterator(REELGRAD_FIXTURES "/stored")) {
    for (const char* optimizer : stored_optimizers) {
      const std::string stem = version.path() / optimizer;
      INFO(stem);
      const TempFolder folder;
      folder.write("checkpoint.safetensors", read_file(stem + "-checkpoint.safetensors"));
      CHECK(nn::checkpoint_notes(folder.path()) == Metadata{{"data", "ramps"}});
      std::int64_t first_step = 0;
      nn::TrainOptions options = ramps_options(folder.path(), optimizer);
      options.on_progress = [&](const nn::TrainProgress& at) {
        first_step = first_step > 0 ? first_step : at.step;
      };
      const nn::Classifier resumed = ramps_classifier();
      const nn::TrainResult result = nn::train(resumed, ramps_data(), options);
      CHECK(first_step == 6);
      CHECK(std::isnan(result.history.at(0).val_balanced_accuracy) == (version.path().filename() == "1"));

      const nn::Classifier stored = nn::load_classifier(stem + "-model.safetensors");
      CHECK(stored.classes == resumed.classes);
      CHECK(nn::evaluate(stored, ramps_data().validation).loss ==
            doctest::Approx(result.history.at(1).val_loss).epsilon(1e-4));
      check_near_stored(resumed.model->state_dict(), stored.model->state_dict());
    }
  }
}

// Version 0.2 wrote the state after three such steps, and the model after six. It has a frozen layer, class
// weights, a backbone's scale and dropout.
TEST_CASE("a stored training state of the C API goes on to its stored model") {
  std::vector<std::uint8_t> pixels(4 * 36);
  for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = i * 7 % 251;
  const rg_images images = {pixels.data(), RG_UINT8_CHW, 4, {1, 6, 6}};
  const std::int64_t labels[] = {0, 1, 0, 1};
  rg_model* model = nullptr;
  rg_optimizer* optimizer = nullptr;
  REQUIRE(rg_training_load(REELGRAD_FIXTURES "/stored/2/c-training.safetensors", &model, &optimizer) ==
          RG_OK);
  for (int step = 0; step < 3; ++step)
    CHECK(rg_optimizer_train_step(optimizer, &images, labels, nullptr) == RG_OK);
  const TempFolder folder;
  CHECK(rg_model_save(model, (folder / "model").c_str()) == RG_OK);
  rg_optimizer_destroy(optimizer);
  rg_model_destroy(model);
  check_near_stored(load(folder / "model"), load(REELGRAD_FIXTURES "/stored/2/c-model.safetensors"));
}

TEST_CASE("Adam's state of version 0.1 has coupled weight decay") {
  const std::vector<Tensor> params = {zeros({2}, {.requires_grad = true})};
  StateDict state = optim::Adam(params, {.lr = 0.25}).state_dict();
  REQUIRE(state.erase("param_groups.0.decoupled_weight_decay") == 1);
  optim::Adam adam(params, {.decoupled_weight_decay = true});
  adam.load_state_dict(state);
  CHECK(adam.param_groups()[0]["lr"] == 0.25);
  CHECK(adam.param_groups()[0]["decoupled_weight_decay"] == 0);
}

TEST_CASE("a run of version 0.1 that ended before its first checkpoint starts again") {
  const TempFolder folder;
  folder.write("metrics.csv", "epoch,train_loss,val_loss,val_accuracy,seconds\n");
  CHECK(nn::train(ramps_classifier(), ramps_data(), ramps_options(folder.path(), "sgd")).steps == 8);
}

}  // namespace
}  // namespace reelgrad::testing

#include <reelgrad/reelgrad.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

/// 40 training images, in which the place of a bright stripe is the class.
TrainingData stripes_data(const std::vector<std::string>& classes = {"a", "b", "c"}) {
  manual_seed(1);
  const Tensor images = rand({52, 1, 8, 8});
  std::vector<std::int64_t> labels(52);
  for (std::int64_t i = 0; i < 52; ++i) {
    labels[i] = i % std::ssize(classes);
    images.select(0, i).slice(1, labels[i] * 2, labels[i] * 2 + 2).fill_(1);
  }
  const Tensor all = tensor(labels);
  return {{images.slice(0, 0, 40), all.slice(0, 0, 40), classes},
          {images.slice(0, 40), all.slice(0, 40), classes}};
}

nn::Sequential stripes_network(std::int64_t classes = 3) {
  return nn::Sequential(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4), nn::ReLU(), nn::Flatten(), nn::Dropout(0.2),
                        nn::Linear(144, classes));
}

nn::Classifier stripes_classifier(const TrainingData& data) {
  manual_seed(2);
  return {nn::AnyModule(stripes_network(std::ssize(data.train.classes()))).ptr(), "small",
          data.train.classes(), fit_preprocessing(data.train, {1, 8, 8})};
}

bool same_weights(const StateDict& a, const StateDict& b) {
  return a.size() == b.size() && std::all_of(a.begin(), a.end(), [&](const auto& entry) {
           return same_bits(entry.second, b.at(entry.first));
         });
}

std::int64_t count_in(const std::string& text, const std::string& part) {
  std::int64_t count = 0;
  for (size_t at = text.find(part); at != text.npos; at = text.find(part, at + 1)) ++count;
  return count;
}

TEST_CASE("training learns, and its model file predicts alone") {
  const TempFolder folder;
  const TrainingData data = stripes_data();
  const nn::Classifier trained = nn::make_classifier("mlp", data.train);
  const RngState random = get_rng_state();
  std::ostringstream printed;
  const nn::TrainResult result = nn::train(trained, data,
                                           {.out = folder.path(),
                                            .epochs = 4,
                                            .batch_size = 8,
                                            .on_progress = nn::progress_printer(printed, false)});
  CHECK(result.steps == 20);
  CHECK(result.history.back().val_accuracy == 1);
  CHECK(count_in(printed.str(), "val accuracy") == 4);
  CHECK(count_in(printed.str(), "\r") == 0);
  const std::string metrics = read_file(folder / "metrics.csv");
  CHECK(metrics.starts_with("epoch,train_loss,val_loss,val_accuracy,seconds,val_balanced_accuracy\n1,"));
  CHECK(count_in(metrics, "\n") == 5);

  const nn::Classifier loaded = nn::load_classifier(folder / "model.safetensors");
  CHECK(get_rng_state().draws == random.draws);
  CHECK(loaded.classes == trained.classes);
  CHECK(nn::evaluate(loaded, data.validation).loss == nn::evaluate(trained, data.validation).loss);
  // The run scored in batches of its own size.
  CHECK(nn::evaluate(loaded, data.validation).loss == doctest::Approx(result.history.back().val_loss));
  const Tensor probabilities = nn::predict(loaded, {resize_image(data.train.image(2), {3, 24, 16})});
  CHECK(argmax(probabilities).item() == 2);
  CHECK(sum(probabilities).item() == doctest::Approx(1));
}

TEST_CASE("stopping after every step and resuming gives the bits of an unbroken run") {
  const TrainingData data = stripes_data();
  const int threads = get_num_threads();
  for (const char* optimizer : {"sgd", "adamw"}) {
    nn::TrainOptions options = {
        .epochs = 2, .batch_size = 16, .optimizer = optimizer, .augmentation = {true, 1, 0.5}};
    const nn::Classifier unbroken = stripes_classifier(data);
    const nn::TrainResult expected = nn::train(unbroken, data, options);

    const TempFolder folder;
    std::atomic<bool> stop = false;
    options.out = folder.path();
    options.resume = true;
    options.stop = &stop;
    options.on_progress = [&](const nn::TrainProgress&) { stop = true; };
    nn::TrainResult result = {.history = {}, .stopped = true};
    int calls = 0;
    for (; result.stopped; ++calls) {
      stop = false;
      set_num_threads(1 + calls % 3);
      result = nn::train(stripes_classifier(data), data, options);
    }
    CHECK(calls == 8);  // six steps and two validations
    CHECK(same_weights(load(folder / "model.safetensors"), unbroken.model->state_dict()));
    CHECK(result.history.back().train_loss == expected.history.back().train_loss);

    std::filesystem::remove(folder / "model.safetensors");
    stop = false;
    CHECK(nn::train(stripes_classifier(data), data, options).history.size() == 2);
    CHECK(
        same_weights(nn::load_classifier(folder / "model.safetensors", stripes_network()).model->state_dict(),
                     unbroken.model->state_dict()));
  }
  set_num_threads(threads);
}

TEST_CASE("max_steps is an early stop with epochs, and the whole run without") {
  const TrainingData data = stripes_data();
  const nn::Classifier unbroken = stripes_classifier(data);
  nn::train(unbroken, data, {.max_steps = 6, .batch_size = 16});
  const TempFolder folder;
  const nn::Classifier resumed = stripes_classifier(data);
  for (const std::int64_t steps : {2, 3, 4, 100}) {
    const nn::TrainResult result =
        nn::train(resumed, data,
                  {.out = folder.path(), .resume = true, .epochs = 2, .max_steps = steps, .batch_size = 16});
    CHECK(result.steps == std::min<std::int64_t>(steps, 6));
    CHECK(result.history.size() == (steps <= 3 ? 1 : 2));
  }
  CHECK(same_weights(resumed.model->state_dict(), unbroken.model->state_dict()));
  CHECK(nn::train(resumed, data, {.epochs = 1, .batch_size = 39}).steps == 1);  // without the lone last image
}

TEST_CASE("an earlier run is kept from other settings, other data and damage") {
  const TempFolder folder;
  const TrainingData data = stripes_data();
  const nn::Classifier classifier = stripes_classifier(data);
  nn::TrainOptions options = {.out = folder.path(), .epochs = 1, .notes = {{"path", "caf\xe9"}}};
  options.on_progress = [&](const nn::TrainProgress&) {
    check_error([&] { nn::train(classifier, data, {.out = folder.path(), .overwrite = true}); },
                {"another run"});
  };
  nn::train(classifier, data, options);
  CHECK(nn::checkpoint_notes(folder.path()).value() == options.notes);
  std::string checkpoint = read_file(folder / "checkpoint.safetensors");

  check_error([&] { nn::train(classifier, data, options); }, {"earlier run", "resume, overwrite"});
  check_error(
      [&] { nn::train(classifier, data, {.out = folder.path(), .overwrite = true, .optimizer = "lion"}); },
      {"lion"});
  check_error(
      [&] { nn::train(classifier, data, {.out = folder.path(), .resume = true, .epochs = 2, .lr = 0.5}); },
      {"epochs: was 1, is now 2", "lr: was 0.0176", "is now 0.5"});
  options.resume = true;
  check_error(
      [&] {
        nn::train(classifier, {data.validation, data.validation}, options);
      },
      {"training data: was 40 images"});
  CHECK(read_file(folder / "checkpoint.safetensors") == checkpoint);

  const nn::Classifier fresh = stripes_classifier(data);
  checkpoint[checkpoint.size() - 100] ^= 1;
  folder.write("checkpoint.safetensors", checkpoint);
  check_error([&] { nn::train(fresh, data, options); }, {"checkpoint.safetensors", "checksum"});
  folder.write("checkpoint.safetensors", checkpoint.substr(0, checkpoint.size() - 100));
  check_error([&] { nn::train(fresh, data, options); }, {"checkpoint.safetensors", "truncated"});
  CHECK(same_weights(fresh.model->state_dict(), stripes_classifier(data).model->state_dict()));
}

TEST_CASE("NaN stops the run and keeps the last good epoch") {
  const TrainingData data = stripes_data();
  for (const std::int64_t poisoned_step : {4, 6}) {  // within an epoch, and at its end
    const TempFolder folder;
    const nn::Classifier classifier = stripes_classifier(data);
    std::string good;
    const auto poison = [&](const nn::TrainProgress& progress) {
      if (progress.metrics) good = read_file(folder / "checkpoint.safetensors");
      if (progress.step == poisoned_step) classifier.model->parameters().back().detach().fill_(NAN);
    };
    check_error(
        [&] { nn::train(classifier, data, {.out = folder.path(), .batch_size = 16, .on_progress = poison}); },
        {"NaN", "lower learning rate", "of step 3"});
    CHECK(read_file(folder / "checkpoint.safetensors") == good);
    CHECK(same_weights(load(folder / "model.safetensors"), classifier.model->state_dict()));
  }
}

TEST_CASE("fine-tuning replaces the head, and freezing keeps all else") {
  const StateDict pretrained = stripes_network(10).state_dict();
  const TrainingData data = stripes_data();
  const nn::Classifier classifier = stripes_classifier(data);
  CHECK_FALSE(nn::load_pretrained(*classifier.model, pretrained));
  nn::freeze_backbone(*classifier.model);
  const Tensor head = classifier.model->state_dict().at("5.weight").clone();
  nn::train(classifier, data, {.epochs = 2});
  for (const auto& [name, value] : classifier.model->state_dict()) {
    if (!name.starts_with("5.")) CHECK(same_bits(value, pretrained.at(name)));
  }
  CHECK_FALSE(same_bits(classifier.model->state_dict().at("5.weight"), head));
  CHECK(nn::load_pretrained(*classifier.model, stripes_network().state_dict()));
  check_error([&] { nn::load_pretrained(*classifier.model, nn::Linear(2, 2).state_dict()); }, {"0.weight"});
}

TEST_CASE("a model file with wrong metadata is an error that names the cause") {
  const TempFolder folder;
  nn::save_classifier(nn::make_classifier("mlp", stripes_data().train), folder / "good");
  Metadata good;
  const StateDict weights = load(folder / "good", good);
  const auto refused = [&](const std::string& key, const std::string& value, std::string_view cause) {
    Metadata changed = good;
    changed[key] = value;
    save(weights, folder / "bad", changed);
    check_error([&] { nn::load_classifier(folder / "bad"); }, {"bad", cause});
  };
  refused("format_version", "2", "no graph");
  refused("format_version", "4", "version 4");
  refused("task", "boxes", "boxes");
  refused("architecture", "vgg", "vgg");
  refused("classes", R"(["a","b"])", "5.weight");
  refused("classes", "[1]", "list of strings");
  refused("std", "[0]", "positive std");
  refused("mean", "[0,0]", "each channel");
  refused("input_size", "[1,1,100000000]", "weights");
  save(weights, folder / "bare");
  check_error([&] { nn::load_classifier(folder / "bare"); }, {"not a reelgrad model"});
}

TEST_CASE("the report is self-contained, and names in it stay text") {
  const TempFolder folder;
  TrainingData data = stripes_data({"<script>x</script>", "\" onload=\"x", "R&D"});
  const Dataset right = data.validation;
  data.validation = Dataset({.image_shape = right.image_shape(),
                             .labels = std::vector<std::int64_t>(12, 0),
                             .image = [right](std::int64_t i) { return right.image(i); },
                             .classes = right.classes(),
                             .name = [](std::int64_t) { return "<img src=x>.png"; }});
  nn::train(stripes_classifier(data), data, {.out = folder.path(), .epochs = 5, .batch_size = 8});
  const std::string page = read_file(folder / "report.html");
  for (const char* markup : {"<script", "onload=\"", "<img src=x", "R&D", "http:", "https:"}) {
    CHECK_MESSAGE(count_in(page, markup) == 0, markup);
  }
  CHECK(count_in(page, "src=\"data:image/bmp;base64,Qk") == 16);  // each mistake and its heat map
  CHECK(count_in(page, "<svg") == 2);
  CHECK(count_in(page, "4 of 12") == 1);
}

}  // namespace
}  // namespace reelgrad::testing

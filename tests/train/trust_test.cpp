// The best epoch, the scores of each class, warnings, and the shortcuts that must not change a result.

#include <reelgrad/reelgrad.h>

#include <atomic>

#include "tests/support/files.h"
#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

/// Noise with labels that have nothing to do with it, which counts how often it is read.
Dataset noise_data(std::int64_t count, std::atomic<int>* reads = nullptr, bool streams = false) {
  manual_seed(count);
  return Dataset(
      {.image_shape = {1, 6, 6},
       .labels = randint(0, 3, {count}).to_vector<std::int64_t>(),
       .image =
           [images = rand({count, 1, 6, 6}), reads](std::int64_t i) {
             if (reads != nullptr) ++*reads;
             return images.select(0, i);
           },
       .classes = {"a", "b", "c"},
       .streams = streams,
       .fingerprint = [count](std::int64_t i) -> std::uint64_t { return (count << 32) + (i << 16); }});
}

nn::Classifier noise_classifier(bool frozen = false) {
  manual_seed(0);
  nn::Classifier classifier = nn::make_classifier(
      "Conv2d(4, 3), BatchNorm2d(), ReLU(), Flatten(), Dropout(0.2), Linear(3)", noise_data(24));
  if (frozen) nn::freeze_backbone(*classifier.model);
  return classifier;
}

Tensor head_of(const nn::Classifier& classifier) { return classifier.model->state_dict().at("5.weight"); }

TEST_CASE("each class gets its precision, recall and F1") {
  // The model passes on its input, so the brightest of three pixels is the prediction.
  const nn::Classifier classifier = {
      nn::AnyModule(nn::Flatten()).ptr(), "none", {"a", "b", "c"}, {{1, 1, 3}, {0}, {1}}};
  const Tensor images =
      tensor(std::vector<float>{1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0}).reshape({5, 1, 1, 3});
  const Dataset dataset(images, tensor(std::vector<std::int64_t>{0, 0, 0, 1, 2}), classifier.classes);
  const nn::Evaluation result = nn::evaluate(classifier, dataset);
  CHECK(result.accuracy == doctest::Approx(0.6));
  CHECK(result.balanced_accuracy == doctest::Approx(5.0 / 9));
  CHECK(result.per_class[1].precision == 0.5);
  CHECK(result.per_class[1].recall == 1);
  CHECK(result.per_class[1].f1 == doctest::Approx(2.0 / 3));
  CHECK(result.confusion[0] == std::map<std::int64_t, std::int64_t>{{0, 2}, {1, 1}});
  CHECK(nn::unpredicted_warning(classifier, result) == "the model never predicts \"c\"");
  CHECK(nn::evaluate(classifier, dataset.subset({0, 3})).balanced_accuracy == 1);
  CHECK(nn::imbalance_warning(dataset).has_value());
  CHECK_FALSE(nn::imbalance_warning(dataset.subset({0, 1, 3})).has_value());

  const std::vector<std::string> warnings =
      nn::data_warnings({dataset.subset({0, 2, 3}), dataset.subset({1})});
  REQUIRE(warnings.size() == 2);
  CHECK(warnings[0].ends_with(R"(image 3 in "b" and image 2 in "a")"));
  CHECK(warnings[1].ends_with("learnt: \"b\""));
  CHECK(nn::data_warnings({noise_data(24), noise_data(12)}).empty());
  check_error([&] { nn::data_warnings({dataset.subset({0, 1, 4}), dataset}); }, {"all 3", "the same"});
}

TEST_CASE("where images say nothing, balance halves the log odds that the classes' sizes give") {
  std::vector<std::int64_t> labels(32, 0);
  labels.insert(labels.end(), {1, 1});
  const Dataset blank(zeros({34, 1, 2, 2}), tensor(labels));
  for (const bool balance : {false, true}) {
    manual_seed(0);
    const nn::Classifier classifier = {nn::AnyModule(nn::Sequential{nn::Flatten(), nn::Linear(4, 2)}).ptr(),
                                       "",
                                       blank.classes(),
                                       {{1, 2, 2}, {0}, {1}}};
    nn::train(classifier, {blank, blank},
              {.epochs = 300,
               .batch_size = 34,
               .lr = 0.5,
               .weight_decay = 0,
               .label_smoothing = 0,
               .balance = balance});
    const std::vector<double> logits = (*classifier.model)(zeros({1, 1, 2, 2})).to_vector<double>();
    CHECK(logits[0] - logits[1] == doctest::Approx(std::log(balance ? 4 : 16)).epsilon(1e-3));
  }
}

TEST_CASE("the best epoch is kept, and patience ends the run with it, also across stops") {
  const TrainingData data = {noise_data(24), noise_data(12)};
  for (const bool frozen : {false, true}) {
    const TempFolder folder;
    std::atomic<bool> stop = false;
    nn::TrainOptions options = {.out = folder / "unbroken",
                                .resume = true,
                                .epochs = 40,
                                .batch_size = 8,
                                .stop = &stop,
                                .balance = true,
                                .patience = 2,
                                .feature_cache_bytes = 1 << 20};
    const nn::TrainResult result = nn::train(noise_classifier(frozen), data, options);
    const nn::EpochMetrics best = result.best.value_or(nn::EpochMetrics());
    CHECK(result.out_of_patience);
    CHECK(std::ssize(result.history) == best.epoch + 2);
    for (const nn::EpochMetrics& row : result.history)
      CHECK(row.val_balanced_accuracy <= best.val_balanced_accuracy);
    const auto loss_of = [&](const char* file) {
      return nn::evaluate(nn::load_classifier(folder / "unbroken" / file), data.validation).loss;
    };
    CHECK(loss_of("best.safetensors") == doctest::Approx(best.val_loss));
    CHECK(loss_of("model.safetensors") == doctest::Approx(best.val_loss));
    CHECK(nn::train(noise_classifier(frozen), data, options).steps == result.steps);

    options.out = folder / "broken";
    options.on_progress = [&](const nn::TrainProgress& at) { stop = at.step % 5 == 0; };
    while (nn::train(noise_classifier(frozen), data, options).stopped) stop = false;
    for (const char* file : {"best.safetensors", "model.safetensors"}) {
      CHECK(read_file(folder / "broken" / file) == read_file(folder / "unbroken" / file));
    }
    options.balance = false;
    check_error([&] { nn::train(noise_classifier(frozen), data, options); }, {"balance: was on"});
  }
}

TEST_CASE("frozen features are computed once, and give the same bits however many are kept") {
  std::atomic<int> reads = 0;
  const TrainingData data = {noise_data(24, &reads), noise_data(12, &reads)};
  const auto head_after = [&](std::optional<std::int64_t> bytes, const Augmentation& augmentation = {}) {
    const nn::Classifier classifier = noise_classifier(true);
    reads = 0;
    nn::train(classifier, data,
              {.epochs = 3, .batch_size = 7, .augmentation = augmentation, .feature_cache_bytes = bytes});
    return head_of(classifier);
  };
  const Tensor kept = head_after(1 << 20);
  CHECK(reads == 36);
  CHECK(same_bits(head_after(10 * 280), kept));  // 64 floats and their vector
  CHECK(reads == 10 + 3 * 26);
  CHECK(same_bits(head_after(0), kept));
  CHECK(amax(abs(head_after({}) - kept)).item() < 1e-5);
  head_after(1 << 20, {.flip = true});
  CHECK(reads == 3 * 36);
}

TEST_CASE("reading ahead changes nothing, and passes on an error") {
  const int threads = get_num_threads();
  set_num_threads(2);
  std::atomic<int> reads = 0;
  const nn::Classifier plain = noise_classifier(), ahead = noise_classifier();
  const nn::TrainOptions options = {
      .epochs = 2, .batch_size = 5, .augmentation = {.flip = true, .max_rotation = 20}};
  nn::train(plain, {noise_data(24), noise_data(12)}, options);
  nn::train(ahead, {noise_data(24, &reads, true), noise_data(12, &reads, true)}, options);
  CHECK(same_bits(head_of(ahead), head_of(plain)));
  CHECK(reads == 2 * 36);
  const Dataset failing({.image_shape = {1, 6, 6},
                         .labels = noise_data(24).labels(),
                         .image =
                             [&](std::int64_t) {
                               return ++reads > 80 ? throw FileError("gone") : zeros({1, 6, 6});
                             },
                         .streams = true,
                         .fingerprint = [](std::int64_t i) -> std::uint64_t { return i; }});
  check_error([&] { nn::train(ahead, {failing, failing}, options); }, {"gone"});
  set_num_threads(threads);
}

TEST_CASE("the backbone may have a rate of its own") {
  const nn::Classifier before = noise_classifier(), after = noise_classifier();
  nn::train(after, {noise_data(24), noise_data(12)},
            {.epochs = 1, .batch_size = 4, .optimizer = "adam", .lr = 0.01, .backbone_lr = 1e-5});
  const double moved = amax(abs(after.model->parameters()[0] - before.model->parameters()[0])).item();
  CHECK(moved > 0);
  CHECK(moved < 1e-4);
  CHECK(amax(abs(head_of(after) - head_of(before))).item() > 1e-3);
}

TEST_CASE("a report is UTF-8 whatever the files are called, and shows where the model looked") {
  const TempFolder folder;
  const Dataset noise = noise_data(12);
  const Dataset named({.image_shape = noise.image_shape(),
                       .labels = noise.labels(),
                       .image = [&](std::int64_t i) { return noise.image(i); },
                       .name = [](std::int64_t) { return "caf\xe9.png"; }});
  for (const nn::Classifier& classifier : {noise_classifier(true), nn::make_classifier("mlp", noise)}) {
    nn::write_report(classifier, named, nn::evaluate(classifier, named), folder / "page.html");
    const std::string page = read_file(folder / "page.html");
    CHECK(page.find('\xe9') == std::string::npos);
    CHECK(page.find("caf\xef\xbf\xbd.png") != std::string::npos);
    CHECK((page.find("Grad-CAM") == std::string::npos) == (classifier.architecture == "mlp"));
  }
}

}  // namespace
}  // namespace reelgrad::testing

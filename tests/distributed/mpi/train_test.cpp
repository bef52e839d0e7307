#include <cmath>

#include "tests/distributed/mpi/world.h"
#include "tests/support/files.h"

namespace reelgrad::testing {
namespace {

/// 23 training and 7 validation images, whose brightness tells their class.
TrainingData shaded_data() {
  world();
  manual_seed(1);
  const Tensor labels = randint(0, 3, {30});
  const Tensor images = (rand({30, 1, 16, 16}) + labels.to(float32).reshape({30, 1, 1, 1})) / 3;
  const std::vector<std::string> classes = {"dark", "grey", "light"};
  return {{images.slice(0, 0, 23), labels.slice(0, 0, 23), classes},
          {images.slice(0, 23), labels.slice(0, 23), classes}};
}

nn::Classifier lenet(const TrainingData& data, std::uint64_t seed = 0) {
  manual_seed(seed);
  return nn::make_classifier("lenet", data.train);
}

/// Its second batch norm has one value per image and channel.
nn::Classifier normed(const TrainingData& data, double dropout = 0) {
  nn::Classifier classifier = lenet(data);
  classifier.architecture = "normed";
  classifier.model = std::make_shared<nn::Sequential>(
      nn::Conv2d(1, 8, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(8), nn::ReLU(), nn::MaxPool2d(2),
      nn::Conv2d(8, 8, 3, {.padding = 1, .bias = false}), nn::Flatten(), nn::Dropout(dropout),
      nn::Linear(512, 6, {.bias = false}), nn::BatchNorm1d(6), nn::Linear(6, 3));
  return classifier;
}

nn::TrainResult train_together(const nn::Classifier& classifier, const TrainingData& data,
                               nn::TrainOptions options) {
  options.processes = world();
  return nn::train(classifier, data, options);
}

void check_weights(const nn::Classifier& actual, const nn::Classifier& expected, double tolerance) {
  const StateDict wanted = expected.model->state_dict();
  for (const auto& entry : actual.model->state_dict()) {
    INFO(entry.first);
    CHECK(relative_error(entry.second, wanted.at(entry.first), 1e-2) <= tolerance);
    check_same_on_all_ranks(entry.second);
  }
}

TEST_CASE("ten steps of lenet match one process, with uneven, short and empty shares") {
  const TrainingData data = shaded_data();
  for (const std::int64_t batch_size : {1, 7}) {
    const nn::TrainOptions options = {
        .max_steps = 10,
        .batch_size = batch_size,
        .lr = 0.01,
        .max_grad_norm = 1,
        .augmentation = {.flip = true, .crop_padding = 2, .erase_probability = 0.5}};
    const nn::Classifier alone = lenet(data), together = lenet(data, world()->rank());
    const nn::EpochMetrics expected = nn::train(alone, data, options).history.back();
    const nn::EpochMetrics actual = train_together(together, data, options).history.back();
    check_weights(together, alone, 1e-4);
    CHECK(actual.train_loss == doctest::Approx(expected.train_loss));
    CHECK(actual.val_loss == doctest::Approx(expected.val_loss));
    CHECK(actual.val_accuracy == expected.val_accuracy);
  }
}

TEST_CASE("tags, values and masks match one process, in weights and in scores") {
  world();
  manual_seed(1);
  const Tensor images = rand({18, 1, 8, 8});
  const Tensor corner = images.flatten(1).slice(1, 0, 3);
  for (const auto& [task, targets] :
       {std::pair(Task::tags, (corner > 0.5).to(float32)), std::pair(Task::values, corner * 1000),
        std::pair(Task::masks, (images.squeeze(1) > 0.5).to(int64))}) {
    const TrainingData data = stratified_split(Dataset(task, images, targets), 0.3);
    const auto start = [&](Task kind) {
      manual_seed(0);
      return nn::make_classifier(kind == Task::masks ? "unet" : "mlp", data.train);
    };
    const nn::TrainOptions options = {.max_steps = 3, .batch_size = 7, .lr = 0.001, .sync_batch_norm = true};
    const nn::Classifier alone = start(task), together = start(task);
    const nn::Evaluation expected = nn::train(alone, data, options).evaluation;
    const nn::Evaluation actual = train_together(together, data, options).evaluation;
    check_weights(together, alone, 1e-4);
    CHECK(actual.loss == doctest::Approx(expected.loss));
    CHECK(actual.score == doctest::Approx(expected.score));
  }
}

TEST_CASE("batch norm matches one process if asked to, and where shares have fewer than two images") {
  const TrainingData data = shaded_data();
  for (const bool sync : {true, false}) {
    const nn::TrainOptions options = {
        .max_steps = 8, .batch_size = sync ? 7 : 3, .lr = 0.001, .sync_batch_norm = sync};
    const nn::Classifier alone = normed(data), together = normed(data);
    nn::train(alone, data, options);
    train_together(together, data, options);
    check_weights(together, alone, 1e-4);
    CHECK(!dynamic_cast<nn::BatchNorm&>(together.model->get_submodule("1")).options().sum_across_processes);
  }
}

TEST_CASE("the running statistics of rank 0 are the ones evaluated and kept") {
  const TrainingData data = shaded_data();
  const nn::Classifier together = normed(data), fresh = normed(data);
  const nn::TrainResult result = train_together(together, data, {.max_steps = 1, .batch_size = 12});
  CHECK(result.history[0].val_loss == doctest::Approx(nn::evaluate(together, data.validation).loss));
  const DataLoader loader(data.train,
                          {.batch_size = 12, .shuffle = true, .preprocessing = fresh.preprocessing});
  (*fresh.model)(loader.epoch(0).batch(0, 0, 12 / world()->size()).images);
  CHECK(relative_error(together.model->state_dict().at("1.running_mean"),
                       fresh.model->state_dict().at("1.running_mean")) < 1e-5);
}

TEST_CASE("each image is evaluated once, ranks draw their own random numbers, and rank 0 reports") {
  TrainingData data = shaded_data();
  const Dataset validation = data.validation;
  std::vector<double> reads(7), draws(world()->size());
  data.validation = Dataset({validation.image_shape(), validation.labels(),
                             [&](std::int64_t index) { return ++reads[index], validation.image(index); },
                             validation.classes()});
  struct Drawing : nn::Module {
    double* draw = nullptr;
    Tensor forward(const Tensor& x) const override {
      return *draw = is_training() ? rand({}).item() : *draw, x;
    }
  } drawing;
  drawing.draw = &draws[world()->rank()];
  nn::Classifier classifier = lenet(data);
  classifier.model = std::make_shared<nn::Sequential>(std::move(drawing), classifier.model);
  int reports = 0;
  train_together(
      classifier, data,
      {.max_steps = 1, .batch_size = 6, .on_progress = [&](const nn::TrainProgress&) { ++reports; }});
  world()->sum(reads);
  world()->sum(draws);
  CHECK(reads == std::vector<double>(7, 2 * world()->size() + 1));  // each rank hashes and sums them too
  CHECK(draws[0] != draws[1]);
  CHECK(reports == (world()->rank() == 0 ? 2 : 0));
}

/// `data`, with `action` called on each training image that is read.
TrainingData with_hook(const TrainingData& data, const std::function<Tensor(const Tensor&)>& action) {
  const Dataset train = data.train;
  return {Dataset({train.image_shape(), train.labels(),
                   [=](std::int64_t i) { return action(train.image(i)); }, train.classes()}),
          data.validation};
}

TEST_CASE("a stop on one rank stops all, and they resume from the folder of rank 0 to the same bits") {
  const TrainingData data = shaded_data();
  const TempFolder folder;  // each rank has its own
  const nn::Classifier unbroken = normed(data, 0.2), stopped = normed(data, 0.2), resumed = normed(data, 0.2);
  nn::TrainOptions options = {.epochs = 4, .batch_size = 7, .optimizer = "adam", .notes = {{"a", "b"}}};
  const nn::TrainResult expected = train_together(unbroken, data, options);

  std::atomic<bool> stop = false;
  int reads = 0;
  options.out = folder / "run";
  options.stop = &stop;
  const auto stop_midway = [&](const Tensor& image) {
    return stop = is_last_rank() && ++reads > 2 * 23 + 12, image;
  };
  const nn::TrainResult first = train_together(stopped, with_hook(data, stop_midway), options);
  CHECK(first.stopped);
  CHECK(first.steps > 4);
  CHECK(std::filesystem::exists(options.out) == (world()->rank() == 0));
  CHECK(nn::checkpoint_notes(options.out, world()) == options.notes);

  stop = false;
  check_error([&] { train_together(resumed, data, options); }, {"earlier run"});
  options.resume = true;
  CHECK(train_together(resumed, data, options).history.back().train_loss ==
        expected.history.back().train_loss);
  check_weights(resumed, unbroken, 0);
}

TEST_CASE("a run of one process resumes on several") {
  const TrainingData data = shaded_data();
  const TempFolder folder;
  nn::TrainOptions options = {
      .out = folder.path(), .resume = true, .epochs = 2, .max_steps = 3, .batch_size = 7};
  if (world()->rank() == 0) nn::train(lenet(data), data, options);
  options.max_steps = {};
  const nn::Classifier alone = lenet(data), together = lenet(data, 5);
  CHECK(train_together(together, data, options).steps == 8);
  nn::train(alone, data, {.epochs = 2, .batch_size = 7});
  check_weights(together, alone, 1e-4);
}

TEST_CASE("a NaN on one rank stops all with the last good weights") {
  const TrainingData data = shaded_data();
  const nn::Classifier start = lenet(data), together = lenet(data);
  int reads = 0;
  const auto spoil = [&](const Tensor& image) {
    return is_last_rank() && ++reads > 2 * 23 + 3 ? image * NAN : image;
  };
  CHECK_THROWS_AS(train_together(together, with_hook(data, spoil), {.epochs = 1, .batch_size = 6}),
                  rg::DivergenceError);
  check_weights(together, start, 0);
}

TEST_CASE("ranks that disagree on data or settings all learn on what") {
  const TrainingData data = shaded_data();
  const nn::Classifier classifier = lenet(data);
  const bool odd = is_last_rank();
  check_error([&] { train_together(classifier, data, {.lr = odd ? 0.2 : 0.1}); },
              {"disagree", "lr: 0.1 on rank 0, but 0.2 on rank"});
  check_error([&] { train_together(classifier, data, {.epochs = 1, .max_steps = odd ? 2 : 1}); },
              {"max steps"});
  check_error([&] { train_together(classifier, data, {.sync_batch_norm = odd}); }, {"sync batch norm"});
  const auto dim = [&](const Tensor& image) { return odd ? image / 2 : image; };
  check_error([&] { train_together(classifier, with_hook(data, dim), {}); }, {"training data"});
}

}  // namespace
}  // namespace reelgrad::testing

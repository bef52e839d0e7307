// No failure loses a good run or an epoch's work.

#include <reelgrad/reelgrad.h>

#include <numeric>

#include "tests/support/files.h"
#include "tests/support/testing.h"
#include "train/src/checkpoint.h"

namespace reelgrad::testing {
namespace {

Dataset speckles(std::int64_t count) {
  manual_seed(1);
  return {rand({count, 1, 4, 4}), remainder(arange(count), 2)};
}

nn::Classifier speckles_classifier() {
  const Dataset data = speckles(8);
  return nn::make_classifier("Flatten(), Linear(2)", data);
}

std::map<std::string, std::string> files_in(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    files[entry.path().filename()] = read_file(entry.path());
  return files;
}

TEST_CASE("an overwritten run stays until the new one has a checkpoint") {
  const TempFolder folder;
  const TrainingData data = stratified_split(speckles(40), 0.2);
  nn::train(speckles_classifier(), data, {.out = folder.path(), .epochs = 2});
  const auto good = files_in(folder.path());
  check_error(
      [&] { nn::train(speckles_classifier(), data, {.out = folder.path(), .overwrite = true, .lr = 1e38}); },
      {"NaN"});
  CHECK(files_in(folder.path()) == good);

  const std::atomic<bool> stop = true;
  nn::train(speckles_classifier(), data, {.out = folder.path(), .overwrite = true, .stop = &stop});
  CHECK(files_in(folder.path()).size() == 1);  // nothing of the earlier run passes for this one's
}

TEST_CASE("a run that is killed at any point of its first save resumes") {
  const TrainingData data = stratified_split(speckles(40), 0.2);
  const TempFolder whole, first;
  nn::train(speckles_classifier(), data, {.out = whole.path(), .epochs = 2});
  nn::train(speckles_classifier(), data, {.out = first.path(), .epochs = 2, .max_steps = 2});
  const std::string best = read_file(first / "best.safetensors"),
                    checkpoint = read_file(first / "checkpoint.safetensors");
  const std::vector<std::map<std::string, std::string>> remains = {
      {{".best.safetensors.new", best}},
      {{".best.safetensors.new", best},
       {".checkpoint.safetensors.new", checkpoint},
       {"checkpoint.safetensors", "older"}},
      {{"best.safetensors", best}, {".checkpoint.safetensors.new", checkpoint}},
      // As version 0.2 left it.
      {{"best.safetensors", best},
       {"metrics.csv", "epoch,train_loss,val_loss,val_accuracy,seconds,val_balanced_accuracy\n"}}};
  for (const auto& files : remains) {
    const TempFolder folder;
    for (const auto& file : files) folder.write(file.first, file.second);
    nn::train(speckles_classifier(), data, {.out = folder.path(), .resume = true, .epochs = 2});
    CHECK(files_in(folder.path()).size() == 5);
    for (const char* name : {"model.safetensors", "best.safetensors"})
      CHECK(read_file(folder / name) == read_file(whole / name));
  }
}

TEST_CASE("validation takes no more images at once than training, and its failure keeps the epoch") {
  const TempFolder folder;
  const TrainingData data = stratified_split(speckles(40), 0.5);
  const nn::Classifier classifier = speckles_classifier();
  std::int64_t most = 0;
  classifier.model->register_forward_pre_hook([&](const std::vector<Tensor>& inputs) {
    most = std::max(most, inputs[0].size(0));
    if (!classifier.model->is_training()) throw std::runtime_error("no memory");
  });
  CHECK_THROWS_WITH(nn::train(classifier, data, {.out = folder.path(), .batch_size = 2}), "no memory");
  CHECK(most == 2);
  CHECK(detail::load_checkpoint(folder / "checkpoint.safetensors").position.step == 10);
}

TEST_CASE("copies of training images do not validate, in data that the caller has divided") {
  manual_seed(0);
  const Dataset all(rand({12, 1, 4, 4}), randint(0, 2, {12}), {"a", "b"});
  const TrainingData data = {all.subset({0, 1, 2, 3, 4, 5, 6, 7}), all.subset({6, 7, 8, 9, 10, 11})};
  const nn::Classifier classifier = nn::make_classifier("mlp", all);
  CHECK(nn::train(classifier, data, {.epochs = 1}).evaluation.losses.size() == 4);
  const TrainingData later = {all.subset({8, 9}), all.subset({0, 1, 10, 11})};
  CHECK(nn::train(classifier, later, {.epochs = 1}).evaluation.losses.size() == 2);
}

TEST_CASE("a run keeps the split that it began with") {
  std::vector<std::int64_t> twice(60);
  for (std::int64_t i = 0; i < 60; ++i) twice[i] = i % 30;
  const TrainingData today = stratified_split(speckles(30).subset(twice), 0.2),
                     earlier = today.earlier_split();
  REQUIRE(today.validation.fingerprints() != earlier.validation.fingerprints());
  const TempFolder folder;
  const nn::Classifier whole = speckles_classifier(), resumed = speckles_classifier();
  nn::train(whole, earlier, {.epochs = 2, .batch_size = 8});
  nn::train(speckles_classifier(), earlier,
            {.out = folder.path(), .epochs = 2, .max_steps = 3, .batch_size = 8});
  nn::train(resumed, today, {.out = folder.path(), .resume = true});
  CHECK(same_bits(resumed.model->parameters()[0], whole.model->parameters()[0]));
}

}  // namespace
}  // namespace reelgrad::testing

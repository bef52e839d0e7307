// Nothing that a model has trained on may validate it.

#include <reelgrad/reelgrad.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

/// Image `i` shows `contents[i]`.
Dataset dataset_showing(const std::vector<std::int64_t>& contents, std::vector<std::uint64_t> groups = {}) {
  return Dataset({.image_shape = {1, 1, 1},
                  .labels = randint(0, 3, {std::ssize(contents)}).to_vector<std::int64_t>(),
                  .image =
                      [contents](std::int64_t i) {
                        return full({1, 1, 1}, static_cast<double>(contents[i]));
                      },
                  .groups = std::move(groups)});
}

std::vector<std::int64_t> counting_to(std::int64_t count) { return arange(count).to_vector<std::int64_t>(); }

std::int64_t count_shared(const std::vector<std::uint64_t>& a, const std::vector<std::uint64_t>& b) {
  const std::set<std::uint64_t> first(a.begin(), a.end());
  return std::ranges::count_if(b, [&](std::uint64_t key) { return first.contains(key); });
}

TEST_CASE("copies and groups stay on one side of the split") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    manual_seed(seed);
    const auto groups = randint(0, 250, {seed % 2 == 0 ? 0 : 300}).to_vector<std::int64_t>();
    const auto contents = randint(0, 400, {300}).to_vector<std::int64_t>();
    const Dataset all = dataset_showing(contents, {groups.begin(), groups.end()});
    const TrainingData data = stratified_split(all, 0.2, seed);
    CHECK(data.train.size() + data.validation.size() == 300);
    CHECK(std::abs(data.validation.size() - 60) <= 10);
    CHECK(count_shared(data.train.fingerprints(), data.validation.fingerprints()) == 0);
    CHECK(count_shared(data.train.groups(), data.validation.groups()) == 0);
  }
}

TEST_CASE("after new images have come, a model is validated on none that it trained on") {
  manual_seed(0);
  const Dataset later = dataset_showing(counting_to(220));
  const TrainingData first = stratified_split(later.subset(counting_to(200)), 0.1);
  ImageHistory history;
  history.trained.add(first.train);
  history.validated.add(first.validation);
  history.trained = ImageSet(history.trained.text());
  const TrainingData second = stratified_split(later, 0.1, 7, history);
  CHECK(count_shared(first.train.fingerprints(), second.validation.fingerprints()) == 0);
  CHECK(count_shared(first.validation.fingerprints(), second.validation.fingerprints()) ==
        first.validation.size());
  CHECK(unseen_part(later, history).size() == 220 - first.train.size());
  check_error([&] { stratified_split(first.train, 0.1, 0, history); }, {"trained on all"});
}

TEST_CASE("whichever rows come and go, no group that a model has trained on validates it") {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    manual_seed(seed);
    const auto groups = randint(0, 300, {900}).to_vector<std::int64_t>();
    const Dataset all = dataset_showing(counting_to(900), {groups.begin(), groups.end()});
    ImageHistory history;
    std::vector<std::uint64_t> trained;
    for (int run = 0; run < 3; ++run) {
      const Dataset rows = all.subset(randperm(900).narrow(0, 0, 150).to_vector<std::int64_t>());
      const TrainingData data = stratified_split(rows, 0.2, seed, history);
      history.add_trained(data.train);
      history.validated.add(data.validation);
      trained.insert(trained.end(), data.train.groups().begin(), data.train.groups().end());
      CHECK(count_shared(trained, data.validation.groups()) == 0);
      CHECK(unseen_part(all, history).size() == 900 - count_shared(trained, all.groups()));
    }
    // As a model file has it: the pictures must then show all the groups.
    const std::int64_t unseen = unseen_part(all, history).size();
    for (const GroupHistory::Group& group : std::exchange(history.groups.named, {}))
      history.groups.unnamed.insert(group.image);
    CHECK(unseen_part(all, history).size() == unseen);
    check_error([&] { unseen_part(all.subset(counting_to(450)), history); }, {"groups.safetensors"});
  }
}

TEST_CASE("a mask moves with its image, and what comes in from outside is unlabelled") {
  manual_seed(0);
  const Tensor masks = randint(0, 2, {6, 8, 8});
  const Dataset dataset(Task::masks, masks.unsqueeze(1).to(float32), masks);
  const DataLoader loader(dataset, {.batch_size = 6, .augmentation = {.flip = true, .crop_padding = 2}});
  const Batch batch = loader.epoch(1).batch(0);
  const Tensor outside = batch.labels == std::int64_t{unlabelled_pixel};
  CHECK(any(outside).item() == 1);
  CHECK(equal(where(outside, 0.0, batch.labels.to(float32)), batch.images.squeeze(1)));
}

}  // namespace
}  // namespace reelgrad::testing

#include <reelgrad/ops.h>
#include <reelgrad/reelgrad.h>

#include <algorithm>
#include <set>

#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using Integers = std::vector<std::int64_t>;

Dataset noise_dataset(std::int64_t count, const std::vector<std::string>& classes = {}) {
  return {randint(1, 256, {count, 3, 8, 8}, {.dtype = uint8}), arange(count), classes};
}

Tensor byte_image(const std::vector<std::uint8_t>& values, const Shape& shape) {
  return tensor(values).reshape(shape);
}

TEST_CASE("resizing gives Pillow's values, in any layout") {
  const Tensor row = byte_image({0, 100, 200, 40}, {1, 1, 4});
  CHECK(resize_image(row, {1, 1, 2}).to_vector<std::int64_t>() == Integers{71, 117});
  CHECK(resize_image(row.transpose(1, 2), {1, 8, 1}).to_vector<std::int64_t>() ==
        Integers{0, 25, 75, 125, 175, 160, 80, 40});
  CHECK(resize_image(byte_image({255, 0, 0}, {3, 1, 1}), {1, 1, 1}).item() == 76);

  const Tensor interleaved = rand({9, 14, 3}).permute({2, 0, 1});
  for (const Tensor& view : {interleaved, interleaved.slice(2, 0, 14, 2), interleaved.transpose(1, 2)}) {
    CHECK(same_bits(resize_image(view, {3, 4, 11}), resize_image(view.contiguous(), {3, 4, 11})));
  }
  check_error([] { resize_image(rand({2, 4, 4}), {3, 4, 4}); }, {"[2, 4, 4]", "[3, 4, 4]"});
  check_error([] { resize_image(rand({1, 4, 4}), {1, 1 << 20, 1 << 20}); }, {"limit"});
}

TEST_CASE("fitted preprocessing gives mean 0 and deviation 1") {
  const Dataset dataset = noise_dataset(20);
  const DataLoader loader(dataset,
                          {.batch_size = 20, .preprocessing = fit_preprocessing(dataset, {3, 8, 8})});
  const Tensor green = loader.epoch(0).batch(0).images.select(1, 1);
  CHECK(std::abs(mean(green).item()) < 1e-5);
  CHECK(mean(green * green).item() == doctest::Approx(1));
  const Dataset constant(full({2, 1, 2, 2}, 51, {.dtype = uint8}), arange(2));
  CHECK(fit_preprocessing(constant, {1, 2, 2}).std[0] == 1);
}

TEST_CASE("each epoch has every image once, in an order of its own") {
  const DataLoader loader(noise_dataset(50), {.batch_size = 16, .shuffle = true, .seed = 3});
  const auto order = [&](std::int64_t epoch) {
    std::vector<Tensor> labels;
    for (const Batch& batch : loader.epoch(epoch)) labels.push_back(batch.labels);
    return cat(labels).to_vector<std::int64_t>();
  };
  Integers first = order(0);
  CHECK(first != order(1));
  CHECK(first == order(0));
  std::sort(first.begin(), first.end());
  CHECK(first == arange(50).to_vector<std::int64_t>());
  CHECK(loader.batch_size(3) == 2);
  CHECK(DataLoader(noise_dataset(50), {.batch_size = 16, .drop_last = true}).size() == 3);
  check_error([&] { loader.epoch(0).batch(4); }, {"batch 4", "4 batches"});
  check_error([] { DataLoader(noise_dataset(1), {.batch_size = 0}); }, {"batch_size is 0"});
}

TEST_CASE("an augmented batch is the same on any thread count, and in parts") {
  const Augmentation all = {.flip = true, .crop_padding = 2, .erase_probability = 0.5};
  const DataLoader loader(noise_dataset(40), {.batch_size = 16, .shuffle = true, .augmentation = all});
  const DataLoader::Epoch epoch = loader.epoch(2);
  const Tensor whole = same_on_any_thread_count([&] { return std::vector{epoch.batch(1).images}; })[0];
  CHECK(same_bits(
      cat({epoch.batch(1, 0, 5).images, epoch.batch(1, 5, 5).images, epoch.batch(1, 5, 16).images}), whole));
}

TEST_CASE("augmentation flips, shifts and erases") {
  const auto outcomes = [](const Tensor& image, const Augmentation& augmentation) {
    const DataLoader loader(Dataset(image.unsqueeze(0), arange(1)), {.augmentation = augmentation});
    std::set<Integers> seen;
    for (int epoch = 0; epoch < 200; ++epoch)
      seen.insert(loader.epoch(epoch).batch(0).images.to_vector<std::int64_t>());
    return seen;
  };
  const Tensor row = tensor({1.0, 2.0, 3.0}).reshape({1, 1, 3});
  CHECK(outcomes(row, {.flip = true}) == std::set<Integers>{{1, 2, 3}, {3, 2, 1}});
  CHECK(outcomes(row, {.crop_padding = 1}) == std::set<Integers>{{1, 2, 3}, {0, 1, 2}, {2, 3, 0}, {0, 0, 0}});
  for (const Integers& erased : outcomes(ones({1, 20, 20}), {.erase_probability = 1})) {
    const auto zeros = std::count(erased.begin(), erased.end(), 0);
    CHECK((zeros >= 5 && zeros <= 145));  // 2% to 33%, after rounding the sides
  }
}

TEST_CASE("a stratified split holds out a share of each class") {
  Integers labels(50, 0);
  labels.insert(labels.end(), 20, 1);
  labels.insert(labels.end(), {2, 2, 3});
  const Dataset dataset(arange(73).to(uint8).reshape({73, 1, 1, 1}), tensor(labels));
  const TrainingData data = stratified_split(dataset, 0.1, 7);
  CHECK(data.validation.labels() == Integers{0, 0, 0, 0, 0, 1, 1, 2});
  std::set<std::string> names;
  for (const Dataset& part : {data.train, data.validation}) {
    for (std::int64_t i = 0; i < part.size(); ++i) CHECK(names.insert(part.name(i)).second);
  }
  CHECK(names.size() == 73);
  CHECK(stratified_split(dataset, 0.1, 7).validation.name(0) == data.validation.name(0));
  CHECK(stratified_split(dataset, 0.1, 8).validation.name(0) != data.validation.name(0));
  check_error([] { stratified_split(noise_dataset(3), 0.1); }, {"no class has more than one"});
}

TEST_CASE("classes match by name, or by position if there are no names") {
  CHECK(noise_dataset(2, {"a", "b"}).with_classes({"b", "c", "a"}).labels() == Integers{2, 0});
  CHECK(noise_dataset(2).with_classes({"1", "0"}).labels() == Integers{1, 0});
  CHECK(noise_dataset(2).with_classes({"x", "0"}).labels() == Integers{0, 1});
  CHECK(noise_dataset(2).with_classes({"0", "1"}).with_classes({"x", "y"}).labels() == Integers{0, 1});
  check_error([] { noise_dataset(3).with_classes({"x", "y"}); }, {"image 2 has label 2"});
  check_error([] { noise_dataset(2, {"a", "a"}); }, {"two classes"});
  check_error([] { noise_dataset(1, {"caf\xe9"}); }, {"UTF-8"});
}

}  // namespace
}  // namespace reelgrad::testing

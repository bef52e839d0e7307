#include <reelgrad/reelgrad.h>

#include <algorithm>
#include <set>

#include "tests/support/testing.h"

namespace reelgrad::testing {
namespace {

using Whole = std::vector<std::int64_t>;

const Augmentation every_move = {
    .flip = true, .crop_padding = 3, .vertical_flip = true, .max_rotation = 40, .max_scaling = 0.3};

TEST_CASE("tuples of any tensors are stacked in the order of the epoch") {
  const Tensor inputs = rand({10, 2, 3}).transpose(1, 2), targets = rand({10}, {.dtype = float64});
  const TupleLoader loader(TupleDataset({inputs, targets, arange(10)}), {.batch_size = 4, .shuffle = true});
  const TupleLoader::Epoch epoch = loader.epoch(1);
  std::set<std::int64_t> seen;
  for (const std::vector<Tensor>& batch : epoch) {
    for (std::int64_t i = 0; i < batch[2].size(0); ++i) {
      const auto index = batch[2].select(0, i).item<std::int64_t>();
      seen.insert(index);
      CHECK(same_bits(batch[0].select(0, i), inputs.select(0, index)));
      CHECK(same_bits(batch[1].select(0, i), targets.select(0, index)));
    }
  }
  CHECK(seen.size() == 10);
  CHECK(epoch.batch(1)[2].to_vector<std::int64_t>() == epoch.indices(1));
  CHECK(epoch.batch(1, 2, 2)[0].shape() == Shape{0, 3, 2});

  const TupleDataset ragged(2, [](std::int64_t i) { return std::vector{zeros({i + 1})}; });
  check_error([&] { TupleLoader(ragged, {.batch_size = 2}).epoch(0).batch(0); },
              {"[1] in sample 0", "[2] in sample 1"});
  check_error(
      [&] {
        TupleLoader(ragged, {.fields = {{}, {}}}).epoch(0).batch(0);
      },
      {"1 tensors", "2 fields"});
  check_error([&] { TupleLoader(ragged, {.augmentation = {.flip = true}}); }, {"kind image"});
  check_error([] { TupleDataset({zeros({2}), zeros({3})}); }, {"[2]", "[3]"});
}

TEST_CASE("an image, its mask and its target move alike") {
  // A bright rectangle off the centre, which the mask labels 7.
  const Tensor mask = zeros({1, 40, 60}, {.dtype = int64});
  mask.slice(1, 10, 22).slice(2, 20, 36).fill_(7);
  const Tensor image = (mask.to(float32) / 7).unsqueeze(1);
  for (const Fit fit : {Fit::stretch, Fit::pad, Fit::crop}) {
    const TupleLoader loader(
        TupleDataset({image, mask, image}),
        {.fields = {{FieldKind::image, Preprocessing{{1, 24, 24}, {0}, {1}, fit}},
                    {.kind = FieldKind::mask, .fill = -100},
                    {FieldKind::target_image, Preprocessing{{1, 48, 48}, {0}, {1}, fit}}},
         .augmentation = every_move});
    std::set<Whole> masks;
    std::set<std::int64_t> values;
    for (int epoch = 0; epoch < 12; ++epoch) {
      const std::vector<Tensor> batch = loader.epoch(epoch).batch(0);
      REQUIRE(batch[1].shape() == Shape{1, 24, 24});
      REQUIRE(batch[1].dtype() == int64);
      const Whole labels = *masks.insert(batch[1].to_vector<std::int64_t>()).first;
      values.insert(labels.begin(), labels.end());
      for (const Tensor& moved : {batch[0], avg_pool2d(batch[2], 2)}) {
        const std::vector<double> pixels = moved.to_vector<double>();
        for (size_t i = 0; i < labels.size(); ++i)
          CHECK((labels[i] == 7 ? pixels[i] > 0.05 : pixels[i] < 0.95));
      }
    }
    CHECK(masks.size() == 12);
    CHECK(values == std::set<std::int64_t>{-100, 0, 7});
  }
}

TEST_CASE("flips and shifts move a mask exactly, and colours and erasing leave targets alone") {
  const Tensor images = randint(1, 256, {6, 3, 9, 8}, {.dtype = uint8});
  const auto batch_with = [&](const Augmentation& augmentation) {
    const TupleLoader loader(TupleDataset({images, images, images}),
                             {.batch_size = 6,
                              .fields = {{FieldKind::image}, {FieldKind::mask}, {FieldKind::target_image}},
                              .augmentation = augmentation});
    return same_on_any_thread_count([&] { return loader.epoch(0).batch(0); });
  };
  const auto moved = batch_with({.flip = true, .crop_padding = 2, .vertical_flip = true});
  CHECK(amax(abs(moved[0] * 255 - moved[1].to(float32))).item() < 1e-3);
  CHECK_FALSE(same_bits(moved[1], images));
  const auto tinted = batch_with({.color_jitter = 0.3});
  CHECK(amax(abs(tinted[0] - tinted[2])).item() > 0.05);
  CHECK(amax(abs(tinted[0] - 0.5)).item() <= 0.5);
  CHECK(same_bits(tinted[2], batch_with({})[0]));
  CHECK(same_bits(batch_with({.erase_probability = 1})[2], tinted[2]));
  check_error([&] { batch_with({.max_scaling = 1}); }, {"max_scaling is 1"});
}

TEST_CASE("padding and cropping keep the ratio of the sides") {
  const Tensor wide = tensor(std::vector<std::uint8_t>{1, 2, 3, 4, 5, 6, 7, 8}).reshape({1, 2, 4});
  CHECK(fit_image(wide, {1, 2, 2}, Fit::crop).to_vector<std::int64_t>() == Whole{2, 3, 6, 7});
  CHECK(fit_image(wide, {1, 4, 4}, Fit::pad).to_vector<std::int64_t>() ==
        Whole{0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 0, 0, 0});
  CHECK(fit_image(ones({1, 1000, 1}), {3, 2, 3}, Fit::pad).select(0, 2).to_vector<float>()[0] == 0);
}

}  // namespace
}  // namespace reelgrad::testing

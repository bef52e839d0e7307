#include <reelgrad/core/factory.h>
#include <reelgrad/data/data_loader.h>

#include <cmath>
#include <numeric>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "data/src/data_stream.h"
#include "data/src/pixels.h"

namespace reelgrad {
namespace {

detail::Placement random_placement(const Augmentation& augmentation, const detail::RandomStream& random) {
  const int64_t padding = augmentation.crop_padding;
  const auto shift = [&](int draw) {
    return static_cast<int64_t>(random.below(draw, 2 * padding + 1)) - padding;
  };
  return {.down = shift(0), .right = shift(1), .mirrored = augmentation.flip && random.below(2, 2) == 1};
}

/// Zeroes a rectangle with the areas and aspect ratios of torchvision's RandomErasing.
void erase_rectangle(float* image, const Shape& shape, const detail::RandomStream& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const detail::RandomStream draws = random.child(attempt);
    const double area = static_cast<double>(shape[1] * shape[2]) * std::lerp(0.02, 0.33, draws.uniform(0));
    const double aspect = std::exp(std::lerp(std::log(0.3), std::log(3.3), draws.uniform(1)));
    const int64_t height = std::llround(std::sqrt(area * aspect));
    const int64_t width = std::llround(std::sqrt(area / aspect));
    if (height >= shape[1] || width >= shape[2]) continue;
    const auto top = static_cast<int64_t>(draws.below(2, shape[1] - height + 1));
    const auto left = static_cast<int64_t>(draws.below(3, shape[2] - width + 1));
    for (int64_t c = 0; c < shape[0]; ++c) {
      for (int64_t y = top; y < top + height; ++y) {
        std::fill_n(image + (c * shape[1] + y) * shape[2] + left, width, 0.0F);
      }
    }
    return;
  }
}

}  // namespace

DataLoader::DataLoader(Dataset dataset, DataLoaderOptions options)
    : dataset_(std::move(dataset)), options_(std::move(options)) {
  detail::check(options_.batch_size > 0, "DataLoader: batch_size is {}, but must be positive",
                options_.batch_size);
  if (!options_.preprocessing) options_.preprocessing = detail::scaling_only(dataset_.image_shape());
  detail::check_preprocessing("DataLoader", *options_.preprocessing);
  const Shape& shape = options_.preprocessing->image_shape;
  const Augmentation& augmentation = options_.augmentation;
  detail::check(augmentation.crop_padding >= 0 && augmentation.crop_padding <= std::min(shape[1], shape[2]),
                "DataLoader: crop_padding is {}, but must be from 0 to the shorter side of images {}",
                augmentation.crop_padding, shape);
  detail::check(augmentation.erase_probability >= 0 && augmentation.erase_probability <= 1,
                "DataLoader: erase_probability is {}, but must be from 0 to 1",
                augmentation.erase_probability);
}

int64_t DataLoader::size() const {
  const bool short_batch = !options_.drop_last && dataset_.size() % options_.batch_size != 0;
  return dataset_.size() / options_.batch_size + (short_batch ? 1 : 0);
}

int64_t DataLoader::batch_size(int64_t index) const {
  detail::check(index >= 0 && index < size(), "DataLoader: batch {} is out of range for {} batches", index,
                size());
  return std::min(options_.batch_size, dataset_.size() - index * options_.batch_size);
}

DataLoader::Epoch DataLoader::epoch(int64_t number) const { return {*this, number}; }

DataLoader::Epoch::Epoch(DataLoader loader, int64_t number)
    : loader_(std::move(loader)), number_(number), order_(loader_.dataset_.size()) {
  if (loader_.options_.shuffle) {
    const auto random = detail::data_stream(loader_.options_.seed, detail::RandomUse::shuffle).child(number);
    detail::fill_permutation(random, order_.data(), std::ssize(order_));
  } else {
    std::iota(order_.begin(), order_.end(), int64_t{0});
  }
}

Batch DataLoader::Epoch::batch(int64_t index, int64_t begin, int64_t end) const {
  detail::check(0 <= begin && begin <= end && end <= loader_.batch_size(index),
                "DataLoader: images {} to {} are out of range for a batch of {}", begin, end,
                loader_.batch_size(index));
  const DataLoaderOptions& options = loader_.options_;
  const Shape& shape = options.preprocessing->image_shape;
  const int64_t* chosen = order_.data() + index * options.batch_size + begin;
  const auto epoch_random = detail::data_stream(options.seed, detail::RandomUse::augment).child(number_);

  Batch batch = {empty({end - begin, shape[0], shape[1], shape[2]}), empty({end - begin}, {.dtype = int64})};
  auto* images = batch.images.mutable_data<float>();
  auto* labels = batch.labels.mutable_data<int64_t>();
  detail::parallel_for(end - begin, [&](int64_t i) {
    const detail::RandomStream random = epoch_random.child(chosen[i]);
    float* image = images + i * shape.numel();
    detail::write_input(loader_.dataset_.image(chosen[i]), *options.preprocessing,
                        random_placement(options.augmentation, random), image);
    if (random.uniform(3) < options.augmentation.erase_probability) erase_rectangle(image, shape, random);
    labels[i] = loader_.dataset_.labels()[chosen[i]];
  });
  return batch;
}

}  // namespace reelgrad

#include <reelgrad/data/data_loader.h>

#include "data/src/pixels.h"

namespace reelgrad {
namespace {

/// A mask comes with its image, and moves with it.
TupleLoader image_loader(const Dataset& dataset, DataLoaderOptions options) {
  const bool masks = dataset.task() == Task::masks;
  std::vector<Field> fields = {
      {FieldKind::image,
       std::move(options.preprocessing).value_or(detail::scaling_only(dataset.image_shape()))}};
  if (masks) fields.push_back({.kind = FieldKind::mask, .fill = unlabelled_pixel});
  const auto sample = [dataset, masks](int64_t i) {
    return masks ? std::vector{dataset.image(i), dataset.target(i)} : std::vector{dataset.image(i)};
  };
  return TupleLoader(TupleDataset(dataset.size(), sample), {.batch_size = options.batch_size,
                                                            .shuffle = options.shuffle,
                                                            .drop_last = options.drop_last,
                                                            .seed = options.seed,
                                                            .fields = std::move(fields),
                                                            .augmentation = options.augmentation});
}

}  // namespace

DataLoader::DataLoader(Dataset dataset, DataLoaderOptions options)
    : dataset_(std::move(dataset)), images_(image_loader(dataset_, std::move(options))) {}

DataLoader::Epoch DataLoader::epoch(int64_t number) const { return {*this, number}; }

Batch DataLoader::Epoch::batch(int64_t index, int64_t begin, int64_t end) const {
  const std::vector<Tensor> fields = images_.batch(index, begin, end);
  if (fields.size() > 1) return {fields[0], fields[1]};
  const std::vector<int64_t> chosen = indices(index);
  return {fields[0], loader_.dataset_.targets({chosen.begin() + begin, chosen.begin() + end})};
}

}  // namespace reelgrad

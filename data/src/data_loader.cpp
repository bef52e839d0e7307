#include <reelgrad/core/factory.h>
#include <reelgrad/data/data_loader.h>

#include "data/src/pixels.h"

namespace reelgrad {

DataLoader::DataLoader(Dataset dataset, DataLoaderOptions options)
    : dataset_(std::move(dataset)),
      images_(
          TupleDataset(dataset_.size(), [all = dataset_](int64_t i) { return std::vector{all.image(i)}; }),
          {.batch_size = options.batch_size,
           .shuffle = options.shuffle,
           .drop_last = options.drop_last,
           .seed = options.seed,
           .fields = {{FieldKind::image, std::move(options.preprocessing)
                                             .value_or(detail::scaling_only(dataset_.image_shape()))}},
           .augmentation = options.augmentation}) {}

DataLoader::Epoch DataLoader::epoch(int64_t number) const { return {*this, number}; }

Batch DataLoader::Epoch::batch(int64_t index, int64_t begin, int64_t end) const {
  const Tensor images = images_.batch(index, begin, end)[0];
  const std::vector<int64_t> chosen = indices(index);
  std::vector<int64_t> labels;
  for (int64_t i = begin; i < end; ++i) labels.push_back(loader_.dataset_.labels()[chosen[i]]);
  return {images, tensor(labels)};
}

}  // namespace reelgrad

#pragma once

#include <reelgrad/data/tuple_loader.h>

#include <optional>

namespace reelgrad {

struct DataLoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  /// Leaves out a last batch that is short.
  bool drop_last = false;
  std::uint64_t seed = 0;
  /// If left out, images take the data set's shape and are only scaled to [0, 1].
  std::optional<Preprocessing> preprocessing = {};
  Augmentation augmentation = {};
};

struct Batch {
  Tensor images;  ///< float32 [N, C, H, W]
  /// int64 [N] for classes, float32 or float64 [N, classes] for tags or values, and uint8 [N, H, W] for
  /// masks.
  Tensor labels;
};

/// A `TupleLoader` of labelled images:
///
///   for (const Batch& batch : loader.epoch(3)) ...
class DataLoader {
 public:
  class Epoch;

  explicit DataLoader(Dataset dataset, DataLoaderOptions options = {});

  /// Batches in an epoch.
  std::int64_t size() const { return images_.size(); }
  /// Images in batch number `index`.
  std::int64_t batch_size(std::int64_t index) const { return images_.batch_size(index); }
  Epoch epoch(std::int64_t number) const;

 private:
  Dataset dataset_;
  TupleLoader images_;
};

/// The batches of one pass over the data.
class DataLoader::Epoch {
 public:
  using Iterator = BatchIterator<Epoch>;

  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, loader_.size()}; }

  Batch batch(std::int64_t index) const { return batch(index, 0, loader_.batch_size(index)); }
  /// Only the images of that batch from `begin` up to `end`, which may be none.
  Batch batch(std::int64_t index, std::int64_t begin, std::int64_t end) const;
  /// The positions in the data set of that batch's images.
  std::vector<std::int64_t> indices(std::int64_t index) const { return images_.indices(index); }

 private:
  friend class DataLoader;
  Epoch(const DataLoader& loader, std::int64_t number)
      : loader_(loader), images_(loader.images_.epoch(number)) {}

  DataLoader loader_;
  TupleLoader::Epoch images_;
};

}  // namespace reelgrad

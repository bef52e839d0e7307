#pragma once

#include <reelgrad/data/preprocessing.h>

#include <optional>

namespace reelgrad {

/// Random changes to each image, after resizing.
struct Augmentation {
  /// Mirrors half the images from left to right.
  bool flip = false;
  /// Pads each side with this many black pixels, and crops back to size at a random place.
  std::int64_t crop_padding = 0;
  /// The chance that a rectangle of 2% to 33% of the image is set to the mean.
  double erase_probability = 0;
};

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
  Tensor labels;  ///< int64 [N]
};

/// Makes batches on the library's threads. A batch depends on the seed, the epoch and its number alone, so
/// they may be asked for in any order:
///
///   for (const Batch& batch : loader.epoch(3)) ...
class DataLoader {
 public:
  class Epoch;

  explicit DataLoader(Dataset dataset, DataLoaderOptions options = {});

  /// Batches in an epoch.
  std::int64_t size() const;
  /// Images in batch number `index`.
  std::int64_t batch_size(std::int64_t index) const;
  Epoch epoch(std::int64_t number) const;

 private:
  Dataset dataset_;
  DataLoaderOptions options_;
};

/// The batches of one pass over the data.
class DataLoader::Epoch {
 public:
  struct Iterator {
    const Epoch* epoch;
    std::int64_t index;

    Batch operator*() const { return epoch->batch(index); }
    void operator++() { ++index; }
    bool operator==(const Iterator&) const = default;
  };

  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, loader_.size()}; }

  Batch batch(std::int64_t index) const { return batch(index, 0, loader_.batch_size(index)); }
  /// Only the images of that batch from `begin` up to `end`, which may be none.
  Batch batch(std::int64_t index, std::int64_t begin, std::int64_t end) const;

 private:
  friend class DataLoader;
  Epoch(DataLoader loader, std::int64_t number);

  DataLoader loader_;
  std::int64_t number_;
  std::vector<std::int64_t> order_;
};

}  // namespace reelgrad

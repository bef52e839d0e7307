#pragma once

// Batches for jobs other than classifying. A sample is any tuple of tensors, here an image and its mask:
//
//   const TupleLoader loader(TupleDataset({images, masks}),
//                            {.batch_size = 32,
//                             .shuffle = true,
//                             .fields = {{FieldKind::image}, {FieldKind::mask}},
//                             .augmentation = {.flip = true, .max_rotation = 10}});
//   for (const std::vector<Tensor>& batch : loader.epoch(3)) ...

#include <reelgrad/data/augmentation.h>
#include <reelgrad/data/preprocessing.h>

#include <optional>

namespace reelgrad {

/// Tuples of tensors, read on demand. Copies share them.
class TupleDataset {
 public:
  using Read = std::function<std::vector<Tensor>(std::int64_t index)>;

  /// Several threads call `read` at once.
  TupleDataset(std::int64_t size, Read read);
  /// Sample `i` is position `i` of each tensor. The tensors are not copied.
  explicit TupleDataset(const std::vector<Tensor>& tensors);

  std::int64_t size() const { return size_; }
  std::vector<Tensor> sample(std::int64_t index) const;

 private:
  std::int64_t size_ = 0;
  std::shared_ptr<const Read> read_;
};

enum class FieldKind : std::uint8_t {
  /// Any tensor, stacked as it is: a label, a float target, a further input.
  plain,
  /// [C, H, W]. It is resized, normalised and augmented, and becomes float32.
  image,
  /// The same, but it only moves with the image: no colours change and nothing is erased. For a depth map, or
  /// the clean picture that a model should restore.
  target_image,
  /// [H, W] or [C, H, W] of any dtype, which stays. It takes the size of the first image and moves with it,
  /// and
  /// each pixel is the nearest one's value.
  mask,
};

/// What the loader does with one position of the tuples.
struct Field {
  FieldKind kind = FieldKind::plain;
  /// For both kinds of image. If left out, they take the first sample's shape, and bytes are scaled to [0,
  /// 1].
  std::optional<Preprocessing> preprocessing = {};
  /// For a mask: its value where the image is padding, such as a label that the loss ignores.
  double fill = 0;
};

struct TupleLoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  /// Leaves out a last batch that is short.
  bool drop_last = false;
  std::uint64_t seed = 0;
  /// One per tensor of a sample. If left out, all are plain.
  std::vector<Field> fields = {};
  /// All the images and masks of a sample move alike. `crop_padding` counts pixels of the first image.
  Augmentation augmentation = {};
};

/// Makes batches on the library's threads. A batch depends on the seed, the epoch and its number alone, so
/// they may be asked for in any order.
class TupleLoader {
 public:
  class Epoch;

  explicit TupleLoader(TupleDataset dataset, TupleLoaderOptions options = {});

  /// Batches in an epoch.
  std::int64_t size() const;
  /// Samples in batch number `index`.
  std::int64_t batch_size(std::int64_t index) const;
  Epoch epoch(std::int64_t number) const;

 private:
  TupleDataset dataset_;
  std::shared_ptr<const TupleLoaderOptions> options_;
};

/// Steps through the batches of an epoch.
template <class Epoch>
struct BatchIterator {
  const Epoch* epoch;
  std::int64_t index;

  auto operator*() const { return epoch->batch(index); }
  void operator++() { ++index; }
  bool operator==(const BatchIterator&) const = default;
};

/// The batches of one pass over the data.
class TupleLoader::Epoch {
 public:
  BatchIterator<Epoch> begin() const { return {this, 0}; }
  BatchIterator<Epoch> end() const { return {this, loader_.size()}; }

  /// A tensor [N, ...] for each field.
  std::vector<Tensor> batch(std::int64_t index) const { return batch(index, 0, loader_.batch_size(index)); }
  /// Only the samples of that batch from `begin` up to `end`, which may be none.
  std::vector<Tensor> batch(std::int64_t index, std::int64_t begin, std::int64_t end) const;
  /// The positions in the data set of that batch's samples.
  std::vector<std::int64_t> indices(std::int64_t index) const;

 private:
  friend class TupleLoader;
  Epoch(TupleLoader loader, std::int64_t number);

  TupleLoader loader_;
  std::int64_t number_;
  std::vector<std::int64_t> order_;
};

}  // namespace reelgrad

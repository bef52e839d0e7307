#pragma once

#include <reelgrad/train/classifier.h>

namespace reelgrad::detail {

/// A model cut where its result stops being the same in each epoch: `rest(fixed(x))` is `model(x)`.
struct FrozenSplit {
  std::function<Tensor(const Tensor&)> fixed;
  std::function<Tensor(const Tensor&)> rest;
};

/// Cuts before the first layer that trains or is random. Nothing if no weights come before it, or the model
/// does not show its order of layers. An imported model is cut at its head. Leaves the model in training
/// mode.
std::optional<FrozenSplit> split_frozen(const nn::Classifier& classifier);

/// Runs a model on the images of a data set, and keeps what its fixed part gives. Each image passes that part
/// alone, so its features have the same bits in any batch, and whether they were kept or not.
class FrozenFeatures {
 public:
  /// Takes what it will keep from `cache_bytes`.
  FrozenFeatures(FrozenSplit split, Dataset dataset, Preprocessing preprocessing, std::int64_t& cache_bytes);

  /// The model's output for the images at `indices`.
  Tensor logits(const std::vector<std::int64_t>& indices);

 private:
  Tensor features_of(const Tensor& input) const;

  FrozenSplit split_;
  Dataset dataset_;
  Preprocessing preprocessing_;
  Shape shape_;                           // of one image's features, [1, ...]
  std::vector<std::vector<float>> kept_;  // for the first images; empty until computed
};

}  // namespace reelgrad::detail

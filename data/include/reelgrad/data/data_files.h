#pragma once

// Data sets on disk, recognised from the path: a folder per class, IDX, CIFAR-10 binary batches or .npy.

#include <reelgrad/core/error.h>
#include <reelgrad/data/dataset.h>

#include <array>
#include <filesystem>
#include <optional>

namespace reelgrad {

enum class Split : std::uint8_t { train, validation, test };

std::string to_string(Split split);

struct DataOptions {
  /// Decodes the files of class folders, on several threads at once. Pass `read_image` of reelgrad::images.
  std::function<Tensor(const std::filesystem::path&)> read_image = {};
  /// Height and width. If left out, those of the data.
  std::optional<std::array<std::int64_t, 2>> image_size = {};
  /// Without `image_size`, pictures that differ in size or have a longer side become squares of at most this.
  std::int64_t max_default_side = 64;
  /// Resized pictures stay in memory up to this many bytes. The rest are decoded again each time.
  std::int64_t cache_bytes = std::int64_t{1} << 30;
  /// If set, pictures that cannot be read are left out and reported here, in order. If not, the first throws.
  std::function<void(const FileError& error)> on_damaged = {};
  /// For `open_training_data`, where the data has no validation or test split.
  double validation_fraction = 0.1;
  std::uint64_t seed = 0;
};

/// The splits that the data has, in order. Data that is not divided counts as `train`.
std::vector<Split> find_splits(const std::filesystem::path& path);

/// Opens one split. Every picture is decoded once, so damaged ones are found now.
Dataset open_dataset(const std::filesystem::path& path, Split split = Split::train,
                     const DataOptions& options = {});

/// Validates on the data's validation split, or else its test split, or else a stratified part of it.
TrainingData open_training_data(const std::filesystem::path& path, const DataOptions& options = {});

/// A whole IDX file, plain or gzipped. Types are widened as `load` does.
Tensor read_idx(const std::filesystem::path& path);
/// A whole NumPy file of integers or floats. Types are widened as `load` does.
Tensor read_npy(const std::filesystem::path& path);

}  // namespace reelgrad

#pragma once

// Data sets on disk, recognised from the path: a folder of pictures per class, pictures with a table of
// labels, IDX, CIFAR-10 binary batches, .npy or .npz.

#include <reelgrad/core/error.h>
#include <reelgrad/data/csv.h>
#include <reelgrad/data/preprocessing.h>
#include <reelgrad/data/split.h>

#include <array>
#include <filesystem>
#include <optional>

namespace reelgrad {

enum class Split : std::uint8_t { train, validation, test };

std::string to_string(Split split);

/// For pictures that a CSV or TSV file labels. What is left empty is worked out, or else an error says that
/// it is ambiguous. A column is given by its title, or its number from 1.
struct LabelOptions {
  /// "none" takes no labels from the tables that are there.
  std::filesystem::path file = {};
  std::string file_column = {};
  /// For tags and values, there may be several, with commas between them.
  std::string label_column = {};
  /// "none" ignores one that is there.
  std::string split_column = {};
  /// Pictures with the same text in it stay on one side of the split. For class folders and masks, the table
  /// needs no labels. If left out, the column that `DataOptions::history` names; "none" ignores that.
  std::string group_column = {};
};

/// For pictures, start from `picture_options()` of reelgrad::images, which sets the readers.
struct DataOptions {
  /// Decodes a picture, on several threads at once. It is told the longer side that the picture will get.
  std::function<Tensor(const std::filesystem::path&, std::int64_t target_side)> decode_image = {};
  /// Height and width. If left out, those of the data.
  std::optional<std::array<std::int64_t, 2>> image_size = {};
  /// Without `image_size`, pictures that differ in size or have a longer side become squares of at most this.
  std::int64_t max_default_side = 64;
  /// Resized pictures stay in memory up to this many bytes. The rest are decoded again each time.
  std::int64_t cache_bytes = std::int64_t{1} << 30;
  /// If set, pictures that are missing or cannot be read are left out and reported here, in order. If not,
  /// the first throws.
  std::function<void(const FileError& error)> on_damaged = {};
  /// For `open_training_data`, where the data has no validation split.
  double validation_fraction = 0.1;
  std::uint64_t seed = 0;
  /// For pictures. Give the model's `Preprocessing` the same.
  Fit fit = Fit::stretch;
  LabelOptions labels = {};
  std::function<CsvTable(const std::filesystem::path&)> read_csv = {};
  /// Is told how the data was understood and divided.
  std::function<void(const std::string& note)> on_note = {};

  /// If left out, the one that the data plainly shows. Where it could be two, that is an error.
  std::optional<Task> task = {};
  /// Those of the model that the data is for, if it has some. They settle how labels and masks are read.
  std::vector<std::string> classes = {};
  /// Reads the numbers in a mask's picture as uint8 [H, W], on several threads at once.
  std::function<Tensor(const std::filesystem::path&)> decode_mask = {};
  /// Of the model that training starts from.
  ImageHistory history = {};
  /// For a run that version 0.1 or 0.2 began: finds the files and labels that it found. If the set is not
  /// empty, it has the run's images, and others are left out.
  std::optional<ImageSet> earlier_run = {};
};

/// A folder with a file of this name holds a model's predictions, and is passed over in a search for data.
inline constexpr const char* predictions_marker = ".reelgrad-predictions";

/// The splits that the data has, in order. Data that is not divided counts as `train`.
std::vector<Split> find_splits(const std::filesystem::path& path, const DataOptions& options = {});

/// The pictures in a folder and those within it, in order and relative to it. Hidden files are passed over.
std::vector<std::filesystem::path> find_pictures(const std::filesystem::path& folder);

/// Opens one split. Every picture is decoded once, so damaged ones are found now.
Dataset open_dataset(const std::filesystem::path& path, Split split = Split::train,
                     const DataOptions& options = {});

/// Validates on the data's validation split, or else on a stratified part of its training split. The
/// validation and test splits lose the images and groups that are in training too, or that `history` has
/// trained on.
TrainingData open_training_data(const std::filesystem::path& path, const DataOptions& options = {});

/// A whole IDX file, plain or gzipped. Integers other than uint8 become int64.
Tensor read_idx(const std::filesystem::path& path);
/// A whole NumPy file of integers or floats. Integers other than uint8 become int64, and float16 float32.
Tensor read_npy(const std::filesystem::path& path);

}  // namespace reelgrad

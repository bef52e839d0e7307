#pragma once

// Dividing data so that scores are honest: nothing that a model has trained on may validate it.

#include <reelgrad/data/dataset.h>

#include <optional>
#include <span>
#include <string_view>

namespace reelgrad {

/// Recognises images by hashes of their pixels and of their files.
class ImageSet {
 public:
  /// Each picture takes two hashes, and each image of an array one.
  static constexpr std::int64_t max_hashes = 2'600'000;

  ImageSet() = default;
  /// From what `text` gave.
  explicit ImageSet(std::string_view text);

  void add(const Dataset& dataset);
  void add(std::span<const std::uint64_t> fingerprints);
  bool empty() const { return hashes_.empty(); }
  /// For each image, whether the set has it.
  std::vector<bool> find(const Dataset& dataset) const;
  std::string text() const;

 private:
  std::vector<std::uint64_t> hashes_;  // sorted, of 48 bits each
};

/// The images that a model has met, in all the runs that made it.
struct ImageHistory {
  ImageSet trained;
  ImageSet validated;
};

/// Data sets with the same task and classes.
struct TrainingData {
  Dataset train;
  /// It chooses the best epoch.
  Dataset validation;
  /// It is scored once, at the end.
  std::optional<Dataset> test = {};
  /// How versions 0.1 and 0.2 divided the same data, for the runs that they began.
  std::function<TrainingData()> earlier_split = {};
};

/// Holds out `fraction` of each class or tag: at least one image if it has two, and never all. Copies of an
/// image stay on one side, and so does each group. Of the images in `history`, none that were trained on are
/// held out, and those that were held out before go first.
TrainingData stratified_split(const Dataset& dataset, double fraction, std::uint64_t seed = 0,
                              const ImageHistory& history = {});

/// The images that are not in `seen`, nor in a group with one that is, nor in one of `seen_groups`.
Dataset unseen_part(const Dataset& dataset, const ImageSet& seen,
                    const std::vector<std::uint64_t>& seen_groups = {});

}  // namespace reelgrad

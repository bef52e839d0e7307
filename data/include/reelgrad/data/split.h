#pragma once

// Dividing data so that scores are honest: nothing that a model has trained on may validate it.

#include <reelgrad/data/dataset.h>

#include <optional>
#include <set>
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

  /// The bits of a fingerprint that a set keeps.
  static std::uint64_t remembered_part(std::uint64_t fingerprint);

  void add(const Dataset& dataset);
  void add(std::span<const std::uint64_t> fingerprints);
  bool empty() const { return hashes_.empty(); }
  /// For each image, whether the set has it.
  std::vector<bool> find(const Dataset& dataset) const;
  /// Their remembered parts, in order.
  const std::vector<std::uint64_t>& fingerprints() const { return hashes_; }
  std::string text() const;

 private:
  std::vector<std::uint64_t> hashes_;  // sorted, with only their upper 48 bits
};

/// The groups, such as patients, that a model has trained on. A short name can be guessed from its hash, so a
/// model file holds only an image of each group, and the run's folder has their names.
struct GroupHistory {
  /// Hashes of one of its images, and of its name.
  struct Group {
    std::uint64_t image = 0, name = 0;
    bool operator==(const Group&) const = default;
    bool operator<(const Group& other) const {
      return std::pair(image, name) < std::pair(other.image, other.name);
    }
  };

  /// Of the columns that named them. Empty if the model has met no groups.
  std::set<std::string> titles = {};
  std::set<Group> named = {};
  /// The images of those whose names are not at hand.
  std::set<std::uint64_t> unnamed = {};
  /// These are saved with the others, but not compared with the data.
  std::set<Group> aside = {};

  std::set<Group> all_named() const;
  /// For data that is of none of these groups, whatever its names. The unnamed ones are given up for good.
  void set_aside(const std::set<Group>& groups);
};

/// The images that a model has met, in all the runs that made it.
struct ImageHistory {
  ImageSet trained;
  ImageSet validated;
  GroupHistory groups = {};

  /// Gets to know the groups of those images that the model has trained on.
  void recall_groups(const Dataset& dataset);
  /// Adds the images and their groups.
  void add_trained(const Dataset& dataset);
  /// For each image, whether the model has trained on it or on its group. For data that has groups, it
  /// throws if the model has some that neither this history nor the data shows.
  std::vector<bool> find_trained(const Dataset& dataset) const;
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
/// image stay on one side, and so does each group. No image or group that `history` has trained on is
/// held out, and the images that were held out before go first.
TrainingData stratified_split(const Dataset& dataset, double fraction, std::uint64_t seed = 0,
                              const ImageHistory& history = {});

/// The images that the model has not trained on, nor on a copy of them, nor on their group.
Dataset unseen_part(const Dataset& dataset, const ImageHistory& history);

}  // namespace reelgrad

#pragma once

#include <unordered_map>
#include <unordered_set>

#include "data/src/data_sources.h"

namespace reelgrad::detail {

/// Finds the pictures under a folder by the names that tables give them: with or without their folders and
/// extension, in any case, or with the path that they had on another machine or in a labelling tool.
class PictureIndex {
 public:
  /// `pictures` are relative to the root, and are numbered in their order.
  PictureIndex(const Paths& pictures, const DataOptions& options);

  /// Under the root.
  const std::string& name(size_t picture) const { return names_[picture]; }
  /// That of the folder which it lies in, if there is one for training too.
  std::optional<Split> split(size_t picture) const {
    return has_training_folder_ ? splits_[picture] : std::nullopt;
  }
  /// Whether `cell` names any picture.
  bool knows(const std::string& cell) const { return matches(restored(cell)) != nullptr; }
  /// The pictures that `cell` may mean in a row of `split`. Those in that split's folder go before others.
  std::vector<size_t> find(const std::string& cell, Split split) const;

 private:
  const std::vector<size_t>* matches(const std::string& cell) const;
  /// The cell, or if that names nothing, the name that it was before a program changed it.
  std::string restored(const std::string& cell) const;

  bool restores_names_;
  std::vector<std::string> names_;
  std::vector<std::optional<Split>> splits_;  // that the folders of each name
  bool has_training_folder_ = false;
  std::unordered_map<std::string, std::vector<size_t>> by_ending_;
  std::unordered_set<std::string> folders_;
};

}  // namespace reelgrad::detail

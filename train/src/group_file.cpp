#include "train/src/group_file.h"

#include <reelgrad/core/error.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/io/safetensors.h>

#include "train/src/checksum.h"

namespace reelgrad::detail {
namespace {

/// Ties the groups to the models of one run, and shows damage.
Metadata group_file_metadata(const ImageHistory& history, const StateDict& tensors) {
  const GroupHistory& groups = history.groups;
  return {{"groups_version", "1"},
          {"trained_groups", std::to_string(std::ssize(groups.known) + groups.unknown)},
          {"checksum", Checksum().add(history.trained.text()).add(tensors).text()}};
}

}  // namespace

void write_group_file(const ImageHistory& history, const std::filesystem::path& folder) {
  const std::set<std::uint64_t>& known = history.groups.known;
  if (known.empty()) return;
  const StateDict tensors = {{"hashes", tensor(std::vector<int64_t>(known.begin(), known.end()))}};
  save(tensors, folder / group_file_name, group_file_metadata(history, tensors));
}

void read_group_file(ImageHistory& history, const std::filesystem::path& model) {
  std::error_code absent;
  const std::filesystem::path folder = std::filesystem::weakly_canonical(model, absent).parent_path();
  Metadata metadata;
  StateDict tensors;
  try {
    tensors = load(folder / group_file_name, metadata);
  } catch (const FileError&) {
    return;  // predicting needs no groups, and scoring refuses where it does
  }
  if (!tensors.contains("hashes") || metadata != group_file_metadata(history, tensors)) return;
  const std::vector<int64_t> hashes = tensors.at("hashes").to_vector<int64_t>();
  GroupHistory& groups = history.groups;
  groups.known.insert(hashes.begin(), hashes.end());
  groups.unknown = std::max<int64_t>(0, groups.unknown - std::ssize(groups.known));
}

}  // namespace reelgrad::detail

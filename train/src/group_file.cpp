#include "train/src/group_file.h"

#include <reelgrad/core/error.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/io/safetensors.h>

#include "train/src/checksum.h"

namespace reelgrad::detail {
namespace {

Metadata group_file_metadata(const StateDict& tensors) {
  return {{"groups_version", "1"}, {"checksum", Checksum().add(tensors).text()}};
}

}  // namespace

void write_group_file(const GroupHistory& groups, const std::filesystem::path& folder) {
  std::vector<int64_t> hashes;  // [groups, 2]
  for (const GroupHistory::Group& group : groups.all_named())
    hashes.insert(hashes.end(), {static_cast<int64_t>(group.image), static_cast<int64_t>(group.name)});
  if (hashes.empty()) return;
  const StateDict tensors = {{"groups", tensor(hashes).reshape({-1, 2})}};
  save(tensors, folder / group_file_name, group_file_metadata(tensors));
}

void read_group_file(GroupHistory& groups, const std::filesystem::path& model) {
  std::error_code absent;
  const std::filesystem::path folder = std::filesystem::weakly_canonical(model, absent).parent_path();
  Metadata metadata;
  StateDict tensors;
  try {
    tensors = load(folder / group_file_name, metadata);
  } catch (const FileError&) {
    return;  // predicting needs no groups, and scoring refuses where it does
  }
  if (!tensors.contains("groups") || metadata != group_file_metadata(tensors)) return;
  const std::vector<int64_t> hashes = tensors.at("groups").to_vector<int64_t>();
  for (size_t at = 0; at + 1 < hashes.size(); at += 2) {
    const auto image = static_cast<std::uint64_t>(hashes[at]),
               name = static_cast<std::uint64_t>(hashes[at + 1]);
    if (groups.unnamed.contains(image)) groups.named.insert({image, name});
  }
  for (const GroupHistory::Group& group : groups.named) groups.unnamed.erase(group.image);
}

}  // namespace reelgrad::detail

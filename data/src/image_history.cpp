#include <reelgrad/data/split.h>

#include <unordered_set>

#include "core/src/check.h"

namespace reelgrad {
namespace {

/// Each image of data that has groups, as one that may stand for its group.
std::vector<GroupHistory::Group> as_groups(const Dataset& dataset) {
  std::vector<std::uint64_t> images = dataset.file_fingerprints();
  if (images.empty()) images = dataset.fingerprints();
  std::vector<GroupHistory::Group> groups(dataset.groups().size());
  for (size_t i = 0; i < groups.size(); ++i)
    groups[i] = {ImageSet::remembered_part(images[i]), dataset.groups()[i]};
  return groups;
}

std::unordered_set<std::uint64_t> known_names(const GroupHistory& groups) {
  std::unordered_set<std::uint64_t> names;
  for (const GroupHistory::Group& group : groups.named) names.insert(group.name);
  return names;
}

/// Adds the groups of the marked images, if they are new or have no name yet.
void add_groups(GroupHistory& groups, const Dataset& dataset, const std::vector<bool>& marks) {
  std::unordered_set<std::uint64_t> names = known_names(groups);
  const std::vector<GroupHistory::Group> all = as_groups(dataset);
  for (const GroupHistory::Group& group : all) {
    if (groups.unnamed.erase(group.image) > 0) groups.named.insert(group), names.insert(group.name);
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (marks[i] && names.insert(all[i].name).second) groups.named.insert(all[i]);
  }
}

}  // namespace

std::set<GroupHistory::Group> GroupHistory::all_named() const {
  std::set<Group> all = named;
  all.insert(aside.begin(), aside.end());
  return all;
}

void GroupHistory::set_aside(const std::set<Group>& groups) {
  for (const Group& group : groups) aside.insert(named.extract(group));
  unnamed.clear();
}

void ImageHistory::recall_groups(const Dataset& dataset) {
  if (!dataset.groups().empty()) add_groups(groups, dataset, trained.find(dataset));
}

void ImageHistory::add_trained(const Dataset& dataset) {
  trained.add(dataset);
  if (dataset.groups().empty()) return;
  add_groups(groups, dataset, std::vector<bool>(dataset.size(), true));
  groups.titles.insert(dataset.group_title());
}

std::vector<bool> ImageHistory::find_trained(const Dataset& dataset) const {
  std::vector<bool> marks = trained.find(dataset);
  if (dataset.groups().empty()) return marks;
  GroupHistory recalled = groups;
  add_groups(recalled, dataset, marks);
  detail::check(
      recalled.unnamed.empty(),
      "the model has trained on {} groups that neither its file nor this data names. Put a sound "
      "groups.safetensors of the run that trained on them beside it, or add --new-groups if none of "
      "them can be in this data",
      recalled.unnamed.size());
  const std::unordered_set<std::uint64_t> names = known_names(recalled);
  for (size_t i = 0; i < marks.size(); ++i) marks[i] = names.contains(dataset.groups()[i]);
  return marks;
}

}  // namespace reelgrad

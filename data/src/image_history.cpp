#include <reelgrad/data/split.h>

#include "core/src/check.h"

namespace reelgrad {

void ImageHistory::recall_groups(const Dataset& dataset) {
  if (dataset.groups().empty()) return;
  const std::vector<bool> is_trained = trained.find(dataset);
  for (size_t i = 0; i < is_trained.size(); ++i) {
    if (is_trained[i] && groups.known.insert(dataset.groups()[i]).second && groups.unknown > 0)
      --groups.unknown;
  }
}

void ImageHistory::add_trained(const Dataset& dataset) {
  recall_groups(dataset);
  trained.add(dataset);
  groups.known.insert(dataset.groups().begin(), dataset.groups().end());
  if (!dataset.groups().empty()) groups.title = dataset.group_title();
}

std::vector<bool> ImageHistory::find_trained(const Dataset& dataset) const {
  std::vector<bool> marks = trained.find(dataset);
  if (dataset.groups().empty()) return marks;
  ImageHistory recalled = {trained, {}, groups};
  recalled.recall_groups(dataset);
  detail::check(recalled.groups.unknown == 0,
                "the model has trained on {} groups whose pictures are not in this data, and its file does "
                "not name them. Put groups.safetensors of its run beside it, or add --new-groups if it has "
                "trained on none of this data's groups",
                recalled.groups.unknown);
  for (size_t i = 0; i < marks.size(); ++i) marks[i] = recalled.groups.known.contains(dataset.groups()[i]);
  return marks;
}

}  // namespace reelgrad

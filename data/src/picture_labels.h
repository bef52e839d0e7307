#pragma once

#include "data/src/data_sources.h"

namespace reelgrad::detail {

/// Sets the task, classes, targets and groups of those `pictures` of the source that could be read.
void add_picture_labels(DatasetParts& parts, const DataSource& source, std::vector<LabelledPicture> pictures,
                        const DataOptions& options);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/data/dataset.h>

#include "data/src/array_file.h"

namespace reelgrad::detail {

enum class PixelScale {
  bytes,            // perhaps in a wider type, as after `astype(float)`
  resampled_bytes,  // with fractions, and any overshoot of a cubic filter
  scaled,           // from 0 to 1, with the same overshoot
  unknown
};

/// What is decided for all splits together.
struct ArrayReading {
  PixelScale float_scale = PixelScale::unknown;
  Task task = Task::classes;
  // For masks.
  int64_t classes = 0;
  bool black_and_white = false;  // 255 is the second class
};

/// The one scale of those splits' images that are floats.
PixelScale find_float_scale(const std::vector<ArrayFile>& splits);
/// All but the scale, from the labels of every split. `task` and the number of `classes` are a model's, if
/// they are known.
ArrayReading find_array_task(const std::vector<ArrayFile>& splits, std::optional<Task> task, int64_t classes);

DatasetParts open_arrays(const ArrayFile& images, const ArrayFile& labels, const ArrayReading& reading);
/// For parts that have their `image_shape`.
void add_array_targets(DatasetParts& parts, const ArrayFile& labels, const ArrayFile& images,
                       const ArrayReading& reading);

}  // namespace reelgrad::detail

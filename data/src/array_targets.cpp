// The classes, tags, values or masks in an array of labels.

#include <reelgrad/core/factory.h>

#include <cmath>

#include "data/src/array_dataset.h"
#include "data/src/label_census.h"

namespace reelgrad::detail {
namespace {

/// The values for one image.
int64_t row_width(const ArrayFile& labels) {
  check_file(!labels.shape.empty() && labels.shape.numel() > 0, labels.path,
             "has shape {}, but needs a label for each image", labels.shape);
  return labels.shape.numel() / labels.shape[0];
}

Task task_of_column(const std::vector<ArrayFile>& splits) {
  NumberCounts counts;
  bool has_fractions = false;
  for (const ArrayFile& labels : splits) {
    labels.for_each([&](int64_t, double value) {
      if (!std::isfinite(value)) return;
      has_fractions = has_fractions || value != std::floor(value);
      if (!has_fractions) ++counts[value];
    });
  }
  if (has_fractions) return Task::values;
  if (are_class_numbers(counts, "")) return Task::classes;
  fail_file(splits[0].path,
            "its {} different numbers from {} to {} may be measurements or classes; say which with --task "
            "values or --task classes",
            counts.size(), counts.begin()->first, counts.rbegin()->first);
}

Task task_of_rows(const std::vector<ArrayFile>& splits) {
  bool only_marks = true, some_have_several = false, some_have_none = false;
  for (const ArrayFile& labels : splits) {
    const int64_t width = row_width(labels);
    double sum = 0;
    labels.for_each([&](int64_t at, double value) {
      only_marks = only_marks && (value == 0 || value == 1);
      sum += value;
      if ((at + 1) % width != 0) return;
      some_have_several = some_have_several || sum > 1, some_have_none = some_have_none || sum == 0;
      sum = 0;
    });
  }
  return only_marks ? task_of_marks(some_have_several, some_have_none, splits[0].path) : Task::values;
}

ArrayReading survey_masks(const std::vector<ArrayFile>& splits, int64_t known_classes) {
  int64_t largest = 0;
  bool has_white = false;
  for (const ArrayFile& masks : splits) {
    const int64_t pixels = row_width(masks);
    masks.for_each([&](int64_t at, double value) {
      check_file(value >= 0 && value <= unlabelled_pixel && value == std::floor(value), masks.path,
                 "mask {} holds {}, but its pixels must be whole numbers from 0 to 255", at / pixels, value);
      has_white = has_white || value == unlabelled_pixel;
      if (value != unlabelled_pixel) largest = std::max(largest, static_cast<int64_t>(value));
    });
  }
  return {.task = Task::masks,
          .classes = std::max({largest + 1, known_classes, int64_t{2}}),
          .black_and_white = has_white && largest == 0 && known_classes <= 2};
}

/// From [N], [N, 1] or one-hot [N, classes].
std::vector<int64_t> read_labels(const ArrayFile& labels) {
  const int64_t width = row_width(labels);
  const std::vector<double> values = labels.read(0, labels.shape).to_vector<double>();
  std::vector<int64_t> result(labels.shape[0]);
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    const double* row = values.data() + i * width;
    const int64_t hot = std::find(row, row + width, 1.0) - row;
    check_file(width == 1 || (hot < width && std::count(row, row + width, 0.0) == width - 1), labels.path,
               "has shape {}, but row {} is not one-hot, as classes are; see --task", labels.shape, i);
    const double label = width == 1 ? *row : static_cast<double>(hot);
    check_file(label >= 0 && label < max_classes && label == std::floor(label), labels.path,
               "label {} is {}, but a class must be a whole number from 0 to {}; see --task", i, label,
               max_classes - 1);
    result[i] = static_cast<int64_t>(label);
  }
  return result;
}

void add_array_rows(DatasetParts& parts, const ArrayFile& labels) {
  const int64_t width = row_width(labels);
  check_file(width <= max_classes, labels.path, "has {} columns, and the limit is {}", width, max_classes);
  const bool tags = parts.task == Task::tags;
  labels.for_each([&](int64_t at, double value) {
    check_file(tags ? value == 0 || value == 1 : std::isfinite(value), labels.path, "row {} holds {}, but {}",
               at / width, value, tags ? "tags must be 0 or 1" : "values must be finite");
  });
  parts.classes = numbered_classes(width);
  parts.target = [labels, width](int64_t index) { return labels.read(index * width, {width}); };
}

void add_array_masks(DatasetParts& parts, const ArrayFile& masks, const ArrayReading& reading) {
  Shape shape = masks.shape;
  if (shape.size() == 4 && (shape[3] == 1 || shape[1] == 1)) shape.erase(shape[3] == 1 ? 3 : 1);
  shape.erase(0);
  const int64_t height = parts.image_shape[1], width = parts.image_shape[2];
  check_file(shape == Shape{height, width}, masks.path, "has shape {}, but masks must be [{}, {}, {}]",
             masks.shape, parts.size, height, width);
  parts.classes = numbered_classes(reading.classes);
  parts.target = [masks, shape, white_is_a_class = reading.black_and_white](int64_t index) {
    auto pixels = masks.read(index * shape.numel(), shape).to_vector<std::uint8_t>();
    if (white_is_a_class) std::replace(pixels.begin(), pixels.end(), unlabelled_pixel, std::uint8_t{1});
    return tensor(pixels).reshape(shape);
  };
}

}  // namespace

ArrayReading find_array_task(const std::vector<ArrayFile>& splits, std::optional<Task> task,
                             int64_t classes) {
  if (task ? task == Task::masks : splits[0].shape.size() > 2) return survey_masks(splits, classes);
  return {.task = task ? *task : row_width(splits[0]) == 1 ? task_of_column(splits) : task_of_rows(splits)};
}

void add_array_targets(DatasetParts& parts, const ArrayFile& labels, const ArrayFile& images,
                       const ArrayReading& reading) {
  parts.task = reading.task, parts.size = images.shape[0];
  const bool masks = parts.task == Task::masks;
  check_file(!labels.shape.empty() && labels.shape[0] == parts.size && (masks || labels.shape.size() <= 2),
             labels.path, "has shape {}, but the images {} of {} need {} [{}{}]", labels.shape, images.shape,
             images.path.filename().string(), parts.task == Task::classes ? "labels" : to_string(parts.task),
             parts.size, parts.task == Task::classes ? "" : ", ...");
  if (parts.task == Task::classes) {
    parts.labels = read_labels(labels);
  } else if (masks) {
    add_array_masks(parts, labels, reading);
  } else {
    add_array_rows(parts, labels);
  }
}

}  // namespace reelgrad::detail

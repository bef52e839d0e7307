#include <fmt/ranges.h>
#include <reelgrad/core/factory.h>
#include <reelgrad/data/dataset.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "data/src/data_stream.h"
#include "data/src/pixels.h"
#include "io/src/text.h"

namespace reelgrad {
namespace {

/// Row `i` of a tensor, without the tape.
std::function<Tensor(int64_t)> rows_of(const Tensor& all) {
  Shape shape = all.shape();
  Shape strides = all.strides();
  shape.erase(0);
  strides.erase(0);
  return [=](int64_t i) { return detail::raw_view(all, shape, strides, i * all.strides()[0]); };
}

/// Returns how many classes they have.
int64_t check_targets(Task task, const Tensor& targets) {
  int64_t classes = task == Task::masks ? 0 : targets.size(1);
  const auto row = rows_of(targets);
  for (int64_t i = 0; i < targets.size(0); ++i) {
    for (const double value : row(i).to_vector<double>()) {
      const bool is_index =
          value == std::floor(value) && value >= 0 && value <= (task == Task::masks ? unlabelled_pixel : 1);
      detail::check(task == Task::values ? std::isfinite(value) : is_index,
                    "Dataset: the {} of image {} hold {}", to_string(task), i, value);
      if (task == Task::masks && value != unlabelled_pixel)
        classes = std::max(classes, static_cast<int64_t>(value) + 1);
    }
  }
  return classes;
}

DatasetParts parts_from_tensors(Task task, const Tensor& images, const Tensor& targets,
                                std::vector<std::string> classes) {
  const int64_t rank = task == Task::classes ? 1 : task == Task::masks ? 3 : 2;
  detail::check(images.dim() == 4 && targets.dim() == rank && targets.size(0) == images.size(0),
                "Dataset: images {} and labels {} must be [N, C, H, W] and {}", images.shape(),
                targets.shape(),
                rank == 1   ? "[N]"
                : rank == 2 ? "[N, classes]"
                            : "[N, H, W]");
  DatasetParts parts = {.image_shape = {images.size(1), images.size(2), images.size(3)},
                        .image = rows_of(images),
                        .classes = std::move(classes),
                        .task = task};
  if (task == Task::classes) {
    detail::check(!is_floating_point(targets.dtype()), "Dataset: labels are {}, but must be integers",
                  targets.dtype());
    parts.labels = targets.to_vector<int64_t>();
    return parts;
  }
  const int64_t count = check_targets(task, targets);
  if (parts.classes.empty()) parts.classes = numbered_classes(count);
  detail::check(task == Task::masks ? count <= std::ssize(parts.classes) : count == std::ssize(parts.classes),
                "Dataset: the {} have {} classes, but there are {} names", to_string(task), count,
                parts.classes.size());
  parts.size = images.size(0), parts.target = rows_of(targets);
  return parts;
}

std::vector<std::uint64_t> for_all(int64_t size, const std::function<std::uint64_t(int64_t)>& hash) {
  std::vector<std::uint64_t> all(hash ? size : 0);
  detail::parallel_for(std::ssize(all), [&](int64_t i) { all[i] = hash(i); });
  return all;
}

/// A target whose class c is now `positions[c]` of `count`. A negative position has no place.
Tensor moved_target(Task task, const Tensor& target, const std::vector<int64_t>& positions, int64_t count) {
  if (task == Task::masks) {
    std::vector<std::uint8_t> pixels = target.to_vector<std::uint8_t>();
    for (std::uint8_t& pixel : pixels) pixel = pixel == unlabelled_pixel ? pixel : positions[pixel];
    return tensor(pixels).reshape(target.shape());
  }
  const std::vector<double> before = target.to_vector<double>();
  std::vector<double> after(count);
  for (size_t c = 0; c < positions.size(); ++c) {
    if (positions[c] >= 0) after[positions[c]] = before[c];
  }
  return tensor(after, {.dtype = float64});
}

void check_class_names(const std::vector<std::string>& classes) {
  detail::check(std::ssize(classes) <= max_classes, "there are {} classes, and the limit is {}",
                classes.size(), max_classes);
  std::set<std::string_view> seen;
  for (const std::string& name : classes) {
    detail::check(seen.insert(name).second, "two classes are named \"{}\"", name);
    detail::check_class_name(name);
  }
}

}  // namespace

std::string to_string(Task task) {
  constexpr std::array<const char*, 4> names = {"classes", "tags", "values", "masks"};
  return names.at(static_cast<size_t>(task));
}

Task parse_task(const std::string& name) {
  for (const Task task : {Task::classes, Task::tags, Task::values, Task::masks}) {
    if (name == to_string(task)) return task;
  }
  detail::fail("the task is \"{:.40}\", but must be classes, tags, values or masks", name);
}

std::vector<std::string> numbered_classes(int64_t count) {
  std::vector<std::string> names(count);
  for (int64_t i = 0; i < count; ++i) names[i] = std::to_string(i);
  return names;
}

std::uint64_t image_fingerprint(const Tensor& image) {
  const Tensor values = image.is_contiguous() ? image : detail::raw_copy(image);
  const auto* bytes = static_cast<const Bytef*>(values.data_ptr());
  const auto count = static_cast<size_t>(values.numel() * element_size(values.dtype()));
  const std::uint64_t sums = std::uint64_t{crc32_z(0, bytes, count)} << 32 | adler32_z(1, bytes, count);
  return detail::RandomStream(sums).bits(values.size(-1));
}

Dataset::Dataset(DatasetParts parts) : has_class_names_(!parts.classes.empty()) {
  detail::check(parts.image != nullptr, "Dataset: the image function is empty");
  detail::check_image_shape("Dataset", parts.image_shape);
  check_class_names(parts.classes);
  if (!parts.name) parts.name = [](int64_t index) { return fmt::format("image {}", index); };
  if (parts.task == Task::classes) {
    parts.size = std::ssize(parts.labels);
  } else {
    detail::check(parts.target != nullptr && has_class_names_ && parts.labels.empty() && parts.size >= 0,
                  "Dataset: {} need a size, a target function and classes, and take no labels",
                  to_string(parts.task));
    detail::check(parts.task != Task::masks || parts.classes.size() <= unlabelled_pixel,
                  "the masks have {} classes, and the limit is {}", parts.classes.size(), unlabelled_pixel);
    has_class_names_ = parts.classes != numbered_classes(std::ssize(parts.classes));
  }
  if (!parts.fingerprint) {
    const auto known = std::make_shared<std::vector<std::atomic<std::uint64_t>>>(parts.size);  // or else 0
    parts.fingerprint = [image = parts.image, known](int64_t index) -> std::uint64_t {
      if ((*known)[index] == 0) (*known)[index] = image_fingerprint(image(index));
      return (*known)[index];
    };
  }
  detail::check(parts.groups.empty() || std::ssize(parts.groups) == parts.size,
                "Dataset: there are {} images, but {} of them have a group", parts.size, parts.groups.size());
  const int64_t limit = has_class_names_ ? std::ssize(parts.classes) : max_classes;
  for (int64_t i = 0; i < std::ssize(parts.labels); ++i) {
    const int64_t label = parts.labels[i];
    if (label < 0 || label >= limit) {
      detail::fail("{} has label {}, but labels must be from 0 to {}", parts.name(i), label, limit - 1);
    }
    while (std::ssize(parts.classes) <= label) parts.classes.push_back(std::to_string(parts.classes.size()));
  }
  parts_ = std::make_shared<const DatasetParts>(std::move(parts));
}

Dataset::Dataset(const Tensor& images, const Tensor& labels, std::vector<std::string> classes)
    : Dataset(Task::classes, images, labels, std::move(classes)) {}

Dataset::Dataset(Task task, const Tensor& images, const Tensor& targets, std::vector<std::string> classes)
    : Dataset(parts_from_tensors(task, images, targets, std::move(classes))) {}

void Dataset::check_index(int64_t index) const {
  detail::check(index >= 0 && index < size(), "Dataset: index {} is out of range for {} images", index,
                size());
}

Tensor Dataset::image(int64_t index) const {
  check_index(index);
  return parts_->image(index);
}

Tensor Dataset::target(int64_t index) const {
  check_index(index);
  if (task() == Task::classes) return tensor(std::vector{labels()[index]}).reshape({});
  const Tensor target = parts_->target(index);
  detail::check(task() == Task::masks ? target.dim() == 2 : target.shape() == Shape{std::ssize(classes())},
                "Dataset: target {} has the shape {}, which does not fit {} of {} classes", index,
                target.shape(), to_string(task()), classes().size());
  const DType dtype = task() == Task::masks ? uint8 : task() == Task::tags ? float32 : float64;
  return target.dtype() == dtype && target.is_contiguous() ? target : detail::raw_copy(target, dtype);
}

Tensor Dataset::targets(const std::vector<int64_t>& indices) const {
  detail::check(task() != Task::masks, "Dataset: masks are read one at a time, or by a DataLoader");
  std::vector<int64_t> chosen;
  std::vector<double> rows;
  for (const int64_t index : indices) {
    check_index(index);
    if (task() == Task::classes) {
      chosen.push_back(labels()[index]);
    } else {
      std::ranges::copy(target(index).to_vector<double>(), std::back_inserter(rows));
    }
  }
  if (task() == Task::classes) return tensor(chosen);
  return tensor(rows, {.dtype = task() == Task::tags ? float32 : float64})
      .reshape({std::ssize(indices), std::ssize(classes())});
}

std::string Dataset::name(int64_t index) const {
  check_index(index);
  return parts_->name(index);
}

std::vector<std::uint64_t> Dataset::fingerprints() const { return for_all(size(), parts_->fingerprint); }
std::vector<std::uint64_t> Dataset::file_fingerprints() const {
  return for_all(size(), parts_->file_fingerprint);
}

std::vector<int64_t> Dataset::class_sizes() const {
  std::vector<int64_t> sizes(classes().size(), task() == Task::values ? size() : 0);
  for (const int64_t label : labels()) ++sizes[label];
  for (int64_t i = 0; i < size() && (task() == Task::tags || task() == Task::masks); ++i) {
    const std::vector<std::uint8_t> values = target(i).to_vector<std::uint8_t>();
    for (size_t at = 0; at < values.size(); ++at) {
      if (task() == Task::tags) {
        sizes[at] += values[at];
      } else if (values[at] != unlabelled_pixel) {
        if (values[at] >= sizes.size())
          detail::fail("the mask of {} holds {}, but there are {} classes", name(i), values[at],
                       sizes.size());
        ++sizes[values[at]];
      }
    }
  }
  return sizes;
}

Dataset Dataset::subset(std::vector<int64_t> indices) const {
  const auto chosen = std::make_shared<const std::vector<int64_t>>(std::move(indices));
  const auto of_chosen = [&]<class T>(std::function<T(int64_t)> DatasetParts::*function) {
    const auto mapped = [all = parts_, chosen, function](int64_t i) {
      return (*all.*function)((*chosen)[i]);
    };
    return *parts_.*function ? std::function<T(int64_t)>(mapped) : nullptr;
  };
  DatasetParts parts = {.image_shape = image_shape(),
                        .image = of_chosen(&DatasetParts::image),
                        .classes = classes(),
                        .name = of_chosen(&DatasetParts::name),
                        .pixel_scale = has_pixel_scale(),
                        .streams = streams(),
                        .fingerprint = of_chosen(&DatasetParts::fingerprint),
                        .task = task(),
                        .size = std::ssize(*chosen),
                        .target = of_chosen(&DatasetParts::target),
                        .group_title = group_title(),
                        .file_fingerprint = of_chosen(&DatasetParts::file_fingerprint)};
  for (const int64_t index : *chosen) {
    check_index(index);
    if (task() == Task::classes) parts.labels.push_back(labels()[index]);
    if (!groups().empty()) parts.groups.push_back(groups()[index]);
  }
  Dataset result(std::move(parts));
  result.has_class_names_ = has_class_names_;
  return result;
}

Dataset Dataset::with_classes(std::vector<std::string> classes) const {
  if (classes == this->classes()) return *this;
  std::vector<int64_t> positions = match_classes(this->classes(), classes);
  const std::vector<int64_t> sizes = class_sizes();
  const int64_t count = std::ssize(classes);
  const bool to_numbers = classes == numbered_classes(count);
  // Values may have columns that the model lacks, but must have all of its own.
  int64_t stray = -1;
  for (int64_t c = std::ssize(sizes) - 1; c >= 0; --c) stray = positions[c] < 0 && sizes[c] > 0 ? c : stray;
  if (task() == Task::values) {
    const bool has_all = std::ranges::count_if(positions, [](int64_t at) { return at >= 0; }) == count;
    const bool by_position = (!has_class_names_ || to_numbers) && count == std::ssize(positions);
    detail::check(has_all || by_position, "the data has the values {}, but the model gives {}",
                  fmt::join(this->classes(), ", "), fmt::join(classes, ", "));
    if (!has_all) std::iota(positions.begin(), positions.end(), int64_t{0});
  } else if (stray >= 0 && !has_class_names_ && (task() == Task::classes || count == std::ssize(positions))) {
    std::iota(positions.begin(), positions.end(), int64_t{0});
  } else if (stray >= 0) {
    const int64_t image = std::ranges::find(labels(), stray) - labels().begin();
    detail::fail(
        "{} \"{}\", which is not among the {} {} of the training data{}",
        task() == Task::classes ? name(image) + " is of class" : "the data has", this->classes()[stray],
        count, task() == Task::tags ? "tags" : "classes",
        to_numbers ? ". The model has no names for them, so label the data by their numbers, from 0" : "");
  }

  DatasetParts parts = *parts_;
  for (int64_t& label : parts.labels) label = positions[label];
  if (task() != Task::classes) {
    parts.target = [before = *this, positions, count](int64_t i) {
      return moved_target(before.task(), before.target(i), positions, count);
    };
  }
  parts.classes = std::move(classes);
  Dataset result(std::move(parts));
  result.has_class_names_ = has_class_names_ || !to_numbers;  // plain numbers give it no names
  return result;
}

std::vector<int64_t> match_classes(const std::vector<std::string>& names,
                                   const std::vector<std::string>& among) {
  std::map<std::string, int64_t> position;
  for (int64_t i = 0; i < std::ssize(among); ++i) position[detail::composed(among[i])] = i;
  for (int64_t i = 0; i < std::ssize(among); ++i) position[among[i]] = i;
  std::vector<int64_t> positions;
  for (const std::string& name : names) {
    const auto found = position.find(position.contains(name) ? name : detail::composed(name));
    positions.push_back(found != position.end() ? found->second : -1);
  }
  return positions;
}

}  // namespace reelgrad

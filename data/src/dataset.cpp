#include <reelgrad/data/dataset.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "data/src/data_stream.h"
#include "data/src/pixels.h"
#include "io/src/text.h"

namespace reelgrad {
namespace {

DatasetParts parts_from_tensors(const Tensor& images, const Tensor& labels,
                                std::vector<std::string> classes) {
  detail::check(images.dim() == 4 && labels.shape() == Shape{images.size(0)},
                "Dataset: images {} and labels {} must be [N, C, H, W] and [N]", images.shape(),
                labels.shape());
  detail::check(!is_floating_point(labels.dtype()), "Dataset: labels are {}, but must be integers",
                labels.dtype());
  Shape shape = images.shape();
  Shape strides = images.strides();
  shape.erase(0);
  strides.erase(0);
  return {
      .image_shape = shape,
      .labels = labels.to_vector<int64_t>(),
      .image = [=](int64_t i) { return detail::raw_view(images, shape, strides, i * images.strides()[0]); },
      .classes = std::move(classes)};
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
  if (!parts.fingerprint) {
    parts.fingerprint = [image = parts.image](int64_t index) { return image_fingerprint(image(index)); };
  }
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
    : Dataset(parts_from_tensors(images, labels, std::move(classes))) {}

void Dataset::check_index(int64_t index) const {
  detail::check(index >= 0 && index < size(), "Dataset: index {} is out of range for {} images", index,
                size());
}

Tensor Dataset::image(int64_t index) const {
  check_index(index);
  return parts_->image(index);
}

std::string Dataset::name(int64_t index) const {
  check_index(index);
  return parts_->name(index);
}

std::vector<std::uint64_t> Dataset::fingerprints() const {
  std::vector<std::uint64_t> all(size());
  detail::parallel_for(size(), [&](int64_t i) { all[i] = parts_->fingerprint(i); });
  return all;
}

std::vector<int64_t> Dataset::class_sizes() const {
  std::vector<int64_t> sizes(classes().size());
  for (const int64_t label : labels()) ++sizes[label];
  return sizes;
}

Dataset Dataset::subset(std::vector<int64_t> indices) const {
  std::vector<int64_t> chosen_labels;
  for (const int64_t index : indices) {
    check_index(index);
    chosen_labels.push_back(labels()[index]);
  }
  const auto chosen = std::make_shared<const std::vector<int64_t>>(std::move(indices));
  Dataset result(
      {.image_shape = image_shape(),
       .labels = std::move(chosen_labels),
       .image = [all = parts_, chosen](int64_t i) { return all->image((*chosen)[i]); },
       .classes = classes(),
       .name = [all = parts_, chosen](int64_t i) { return all->name((*chosen)[i]); },
       .pixel_scale = has_pixel_scale(),
       .streams = streams(),
       .fingerprint = [all = parts_, chosen](int64_t i) { return all->fingerprint((*chosen)[i]); }});
  result.has_class_names_ = has_class_names_;
  return result;
}

Dataset Dataset::with_classes(std::vector<std::string> classes) const {
  std::map<std::string, int64_t> position;
  for (int64_t i = 0; i < std::ssize(classes); ++i) position[detail::composed(classes[i])] = i;
  for (int64_t i = 0; i < std::ssize(classes); ++i) position[classes[i]] = i;
  DatasetParts parts = *parts_;
  for (int64_t i = 0; i < size(); ++i) {
    const std::string& wanted = parts_->classes[labels()[i]];
    const auto found = position.find(position.contains(wanted) ? wanted : detail::composed(wanted));
    if (found != position.end()) {
      parts.labels[i] = found->second;
    } else if (has_class_names_) {
      detail::fail("{} is of class \"{}\", which is not among the {} classes of the training data", name(i),
                   wanted, classes.size());
    } else {
      parts.labels = labels();
      break;
    }
  }
  // Being matched to another set's plain numbers gives this one no names.
  bool named = has_class_names_;
  for (std::size_t i = 0; i < classes.size(); ++i) named = named || classes[i] != std::to_string(i);
  parts.classes = std::move(classes);
  Dataset result(std::move(parts));
  result.has_class_names_ = named;
  return result;
}

TrainingData stratified_split(const Dataset& dataset, double fraction, std::uint64_t seed) {
  detail::check(fraction > 0 && fraction < 1, "the validation fraction is {}, but must be between 0 and 1",
                fraction);
  std::vector<int64_t> quota = dataset.class_sizes();
  for (int64_t& count : quota) {
    count = std::min(count - 1, std::max<int64_t>(1, std::llround(fraction * static_cast<double>(count))));
  }
  std::vector<int64_t> order(dataset.size());
  detail::fill_permutation(detail::data_stream(seed, detail::RandomUse::split), order.data(), dataset.size());
  std::vector<int64_t> kept;
  std::vector<int64_t> held_out;
  for (const int64_t index : order) (quota[dataset.labels()[index]]-- > 0 ? held_out : kept).push_back(index);
  detail::check(!held_out.empty(), "cannot hold out images for validation: no class has more than one");
  std::sort(kept.begin(), kept.end());
  std::sort(held_out.begin(), held_out.end());
  return {dataset.subset(std::move(kept)), dataset.subset(std::move(held_out))};
}

}  // namespace reelgrad

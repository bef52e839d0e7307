#pragma once

#include <reelgrad/core/tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace reelgrad {

/// The most classes that a data set can have.
inline constexpr std::int64_t max_classes = 100000;

/// What a data set of your own is made of. Several threads call its functions at once.
struct DatasetParts {
  /// The size that models should take, [C, H, W]. Images of other shapes are converted to it.
  Shape image_shape;
  /// One per image, each a position in `classes`.
  std::vector<std::int64_t> labels;
  /// Image number `index` as [C, H, W]: uint8, or floating-point and already divided by 255.
  std::function<Tensor(std::int64_t index)> image;
  /// Distinct names in UTF-8. If left out, "0", "1" and so on up to the largest label.
  std::vector<std::string> classes = {};
  /// What errors and reports call an image. If left out, its number.
  std::function<std::string(std::int64_t index)> name = {};
  /// Whether black is 0 and white is 255, or 1 for floats. False for values of any other scale.
  bool pixel_scale = true;
  /// Whether `image` is slow, as decoding a file is. Training then reads a batch ahead.
  bool streams = false;
  /// `image_fingerprint` of an image, where it is known without reading it.
  std::function<std::uint64_t(std::int64_t index)> fingerprint = {};
};

/// A hash of an image's shape and values, which is the same on every machine.
std::uint64_t image_fingerprint(const Tensor& image);

/// Labelled images, read on demand. A cheap handle that never changes, so threads may share it.
class Dataset {
 public:
  explicit Dataset(DatasetParts parts);
  /// Images [N, C, H, W], which are not copied, with integer labels [N].
  Dataset(const Tensor& images, const Tensor& labels, std::vector<std::string> classes = {});

  std::int64_t size() const { return std::ssize(labels()); }
  const Shape& image_shape() const { return parts_->image_shape; }
  const std::vector<std::string>& classes() const { return parts_->classes; }
  const std::vector<std::int64_t>& labels() const { return parts_->labels; }
  Tensor image(std::int64_t index) const;
  std::string name(std::int64_t index) const;
  bool has_pixel_scale() const { return parts_->pixel_scale; }
  bool streams() const { return parts_->streams; }
  /// The `image_fingerprint` of each image.
  std::vector<std::uint64_t> fingerprints() const;
  /// The number of images in each class.
  std::vector<std::int64_t> class_sizes() const;

  /// The images at `indices`, in that order.
  Dataset subset(std::vector<std::int64_t> indices) const;
  /// The same images with labels that refer to `classes`. Classes match by name, however its accents are
  /// encoded, or, if this data set came without names, by position. An image of any other class is an error.
  Dataset with_classes(std::vector<std::string> classes) const;

 private:
  void check_index(std::int64_t index) const;

  bool has_class_names_;
  std::shared_ptr<const DatasetParts> parts_;
};

/// Two data sets with the same classes.
struct TrainingData {
  Dataset train;
  Dataset validation;
};

/// Holds out `fraction` of each class: at least one image if the class has two, and never all.
TrainingData stratified_split(const Dataset& dataset, double fraction, std::uint64_t seed = 0);

}  // namespace reelgrad

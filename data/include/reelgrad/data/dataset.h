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

/// What a model learns to say about an image. "Classes" name the tags or the values too.
enum class Task : std::uint8_t {
  classes,  ///< one class
  tags,     ///< any number of tags
  values,   ///< one or more numbers
  masks,    ///< a class for each pixel
};

std::string to_string(Task task);
/// From "classes", "tags", "values" or "masks".
Task parse_task(const std::string& name);

/// In a mask, a pixel that is neither trained on nor scored. Masks have at most this many classes.
inline constexpr std::uint8_t unlabelled_pixel = 255;

/// What a data set of your own is made of. Several threads call its functions at once.
struct DatasetParts {
  /// The size that models should take, [C, H, W]. Images of other shapes are converted to it.
  Shape image_shape;
  /// For classes: one per image, each a position in `classes`.
  std::vector<std::int64_t> labels = {};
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

  Task task = Task::classes;
  // The other tasks have these two in the place of `labels`, and need `classes`.
  std::int64_t size = 0;
  /// Tags: [classes], each 0 or 1. Values: [classes], all finite. Masks: uint8 [H, W], each a position in
  /// `classes` or `unlabelled_pixel`, with the same ratio of sides as the image.
  std::function<Tensor(std::int64_t index)> target = {};

  /// Empty, or one number per image. Images with the same number, such as a patient's, stay in one split.
  /// A model remembers them, so a group must keep its number in later data.
  std::vector<std::uint64_t> groups = {};
  /// That of the column which named them.
  std::string group_title = {};
  /// A hash of the file that an image came from. Unlike `fingerprint`, it is the same at every image size.
  std::function<std::uint64_t(std::int64_t index)> file_fingerprint = {};
};

/// "0", "1" and so on.
std::vector<std::string> numbered_classes(std::int64_t count);
/// The position of each name `among` others, however its accents are encoded, or -1.
std::vector<std::int64_t> match_classes(const std::vector<std::string>& names,
                                        const std::vector<std::string>& among);

/// A hash of an image's shape and values, which is the same on every machine.
std::uint64_t image_fingerprint(const Tensor& image);

/// Labelled images, read on demand. A cheap handle that never changes, so threads may share it.
class Dataset {
 public:
  explicit Dataset(DatasetParts parts);
  /// Images [N, C, H, W], which are not copied, with integer labels [N].
  Dataset(const Tensor& images, const Tensor& labels, std::vector<std::string> classes = {});
  /// The same for any task. Tags and values are [N, classes], and masks integers [N, H, W].
  Dataset(Task task, const Tensor& images, const Tensor& targets, std::vector<std::string> classes = {});

  Task task() const { return parts_->task; }
  std::int64_t size() const { return parts_->size; }
  const Shape& image_shape() const { return parts_->image_shape; }
  const std::vector<std::string>& classes() const { return parts_->classes; }
  /// Empty unless the task is classes.
  const std::vector<std::int64_t>& labels() const { return parts_->labels; }
  Tensor image(std::int64_t index) const;
  /// An int64 label, float32 tags, float64 values or a uint8 mask.
  Tensor target(std::int64_t index) const;
  /// Those of several images in one tensor, [N] or [N, classes]. Not for masks, whose sizes may differ.
  Tensor targets(const std::vector<std::int64_t>& indices) const;
  std::string name(std::int64_t index) const;
  const std::vector<std::uint64_t>& groups() const { return parts_->groups; }
  const std::string& group_title() const { return parts_->group_title; }
  bool has_pixel_scale() const { return parts_->pixel_scale; }
  bool streams() const { return parts_->streams; }
  /// The `image_fingerprint` of each image.
  std::vector<std::uint64_t> fingerprints() const;
  /// Empty unless the images came from files.
  std::vector<std::uint64_t> file_fingerprints() const;
  /// The number of images with each class, tag or value, or for masks the number of pixels.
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

}  // namespace reelgrad

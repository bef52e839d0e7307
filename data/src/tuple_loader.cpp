#include <reelgrad/core/factory.h>
#include <reelgrad/data/tuple_loader.h>

#include <algorithm>
#include <numeric>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "core/src/tensor_impl.h"
#include "data/src/augment.h"
#include "data/src/data_stream.h"

namespace reelgrad {
namespace detail {
namespace {

bool is_image_field(const Field& field) {
  return field.kind == FieldKind::image || field.kind == FieldKind::target_image;
}

/// That of the first image, whose size and fit the masks take. Null if there is no image.
const Preprocessing* leading_image(const std::vector<Field>& fields) {
  const auto first = std::find_if(fields.begin(), fields.end(), is_image_field);
  return first == fields.end() ? nullptr : &*first->preprocessing;
}

Tensor slice_of(const Tensor& all, int64_t index) {
  Shape shape = all.shape();
  Shape strides = all.strides();
  shape.erase(0);
  strides.erase(0);
  return raw_view(all, shape, strides, index * all.strides()[0]);
}

Tensor empty_batch(int64_t count, Shape shape, DType dtype) {
  shape.insert(0, count);
  return empty(shape, {.dtype = dtype});
}

std::vector<Tensor> checked_sample(const TupleDataset& dataset, int64_t index, size_t fields) {
  std::vector<Tensor> sample = dataset.sample(index);
  check(sample.size() == fields, "loader: sample {} has {} tensors, but there are {} fields", index,
        sample.size(), fields);
  return sample;
}

/// Fills in what the first sample decides.
TupleLoaderOptions complete_options(const TupleDataset& dataset, TupleLoaderOptions options) {
  check(options.batch_size > 0, "loader: batch_size is {}, but must be positive", options.batch_size);
  std::vector<Field>& fields = options.fields;
  if (fields.empty() && dataset.size() > 0) fields.resize(dataset.sample(0).size());
  for (size_t f = 0; f < fields.size(); ++f) {
    if (!is_image_field(fields[f])) continue;
    if (!fields[f].preprocessing) {
      const Shape shape = checked_sample(dataset, 0, fields.size())[f].shape();
      check_image_shape("loader", shape);
      fields[f].preprocessing = scaling_only(shape);
    }
    check_preprocessing("loader", *fields[f].preprocessing);
  }
  if (const Preprocessing* image = leading_image(fields)) {
    check_augmentation(options.augmentation, image->image_shape);
  } else {
    const auto is_mask = [](const Field& field) { return field.kind == FieldKind::mask; };
    check(options.augmentation == Augmentation() && std::none_of(fields.begin(), fields.end(), is_mask),
          "loader: masks and augmentation need a field of the kind image");
  }
  return options;
}

}  // namespace
}  // namespace detail

TupleDataset::TupleDataset(int64_t size, Read read)
    : size_(size), read_(std::make_shared<const Read>(std::move(read))) {
  detail::check(size >= 0, "TupleDataset: the size is {}", size);
  detail::check(*read_ != nullptr, "TupleDataset: the read function is empty");
}

TupleDataset::TupleDataset(const std::vector<Tensor>& tensors) {
  detail::check(!tensors.empty(), "TupleDataset: there are no tensors");
  for (const Tensor& tensor : tensors) {
    detail::check(tensor.dim() > 0 && tensor.size(0) == tensors[0].size(0),
                  "TupleDataset: tensors {} and {} must have the same first dimension", tensors[0].shape(),
                  tensor.shape());
  }
  size_ = tensors[0].size(0);
  read_ = std::make_shared<const Read>([tensors](int64_t index) {
    std::vector<Tensor> sample = tensors;
    for (Tensor& tensor : sample) tensor = detail::slice_of(tensor, index);
    return sample;
  });
}

std::vector<Tensor> TupleDataset::sample(int64_t index) const {
  detail::check(index >= 0 && index < size_, "TupleDataset: index {} is out of range for {} samples", index,
                size_);
  return (*read_)(index);
}

TupleLoader::TupleLoader(TupleDataset dataset, TupleLoaderOptions options)
    : dataset_(std::move(dataset)),
      options_(std::make_shared<const TupleLoaderOptions>(
          detail::complete_options(dataset_, std::move(options)))) {}

int64_t TupleLoader::size() const {
  const bool short_batch = !options_->drop_last && dataset_.size() % options_->batch_size != 0;
  return dataset_.size() / options_->batch_size + (short_batch ? 1 : 0);
}

int64_t TupleLoader::batch_size(int64_t index) const {
  detail::check(index >= 0 && index < size(), "loader: batch {} is out of range for {} batches", index,
                size());
  return std::min(options_->batch_size, dataset_.size() - index * options_->batch_size);
}

TupleLoader::Epoch TupleLoader::epoch(int64_t number) const { return {*this, number}; }

TupleLoader::Epoch::Epoch(TupleLoader loader, int64_t number)
    : loader_(std::move(loader)), number_(number), order_(loader_.dataset_.size()) {
  const TupleLoaderOptions& options = *loader_.options_;
  const auto random = detail::data_stream(options.seed, detail::RandomUse::shuffle).child(number);
  if (options.shuffle) {
    detail::fill_permutation(random, order_.data(), std::ssize(order_));
  } else {
    std::iota(order_.begin(), order_.end(), int64_t{0});
  }
}

std::vector<int64_t> TupleLoader::Epoch::indices(int64_t index) const {
  const int64_t count = loader_.batch_size(index);
  const auto first = order_.begin() + index * loader_.options_->batch_size;
  return {first, first + count};
}

std::vector<Tensor> TupleLoader::Epoch::batch(int64_t index, int64_t begin, int64_t end) const {
  detail::check(0 <= begin && begin <= end && end <= loader_.batch_size(index),
                "loader: samples {} to {} are out of range for a batch of {}", begin, end,
                loader_.batch_size(index));
  const TupleLoaderOptions& options = *loader_.options_;
  const std::vector<Field>& fields = options.fields;
  const Preprocessing* leading = detail::leading_image(fields);
  const int64_t count = end - begin;
  const int64_t first = index * options.batch_size + begin;
  const auto epoch_random = detail::data_stream(options.seed, detail::RandomUse::augment).child(number_);

  // Images go straight into their batch, so large ones are not held. The rest wait until their shape is
  // known.
  std::vector<Tensor> batch(fields.size());
  std::vector<float*> images(fields.size());
  for (size_t f = 0; f < fields.size(); ++f) {
    if (!detail::is_image_field(fields[f])) continue;
    batch[f] = detail::empty_batch(count, fields[f].preprocessing->image_shape, float32);
    images[f] = detail::writable<float>(batch[f]);
  }
  std::vector<std::vector<Tensor>> waiting(count);
  detail::parallel_for(count, [&](int64_t i) {
    waiting[i] = detail::checked_sample(loader_.dataset_, order_[first + i], fields.size());
    if (leading == nullptr) return;
    const detail::Changes changes(options.augmentation, leading->image_shape,
                                  epoch_random.child(order_[first + i]));
    for (size_t f = 0; f < fields.size(); ++f) {
      Tensor& value = waiting[i][f];
      if (fields[f].kind == FieldKind::mask) value = changes.moved_mask(value, leading->fit, fields[f].fill);
      if (!detail::is_image_field(fields[f])) continue;
      const Preprocessing& preprocessing = *fields[f].preprocessing;
      float* out = images[f] + i * preprocessing.image_shape.numel();
      if (fields[f].kind == FieldKind::image) {
        changes.write_image(value, preprocessing, out);
      } else {
        changes.write_moved(value, preprocessing, out);
      }
      value = {};
    }
  });

  for (size_t f = 0; f < fields.size(); ++f) {
    if (batch[f].defined()) continue;
    if (count == 0) {  // shaped like the batch's first sample
      batch[f] = this->batch(index, 0, 1)[f].slice(0, 0, 0);
      continue;
    }
    const Tensor& model = waiting[0][f];
    batch[f] = detail::empty_batch(count, model.shape(), model.dtype());
    for (int64_t i = 0; i < count; ++i) {
      const Tensor& value = waiting[i][f];
      detail::check(value.shape() == model.shape() && value.dtype() == model.dtype(),
                    "loader: tensor {} is {} {} in sample {}, but {} {} in sample {}", f, model.dtype(),
                    model.shape(), order_[first], value.dtype(), value.shape(), order_[first + i]);
      detail::copy_into(detail::slice_of(batch[f], i), value);
    }
  }
  return batch;
}

}  // namespace reelgrad

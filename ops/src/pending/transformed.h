#pragma once

// Batch norm, the residual add, activations and squeeze-and-excite's scaling write nothing. Each adds its
// part to a description, and whoever reads the result applies that on its way through the source:
//
//   y = conv2d(x, w)        y waits for its first reader
//   a = relu(batch_norm(y)) y is written, and its statistics are taken meanwhile; a is {y, maps, ReLU}
//   z = conv2d(a, v)        reads y, and maps each block as it packs it; a is never written

#include "core/src/tensor_impl.h"
#include "ops/src/kernels/channel_transform.h"

namespace reelgrad::detail {

using ChannelMaps = std::shared_ptr<const std::vector<kernels::ChannelMap<float>>>;

/// The values activation(maps(source) + addend) * plane_scales, where each part but the source is optional.
/// The tensors are contiguous float32, of one shape.
struct Transformed {
  Tensor source;
  ChannelMaps maps = {};
  Tensor addend = {};
  kernels::Activation activation = {};
  std::shared_ptr<const std::vector<float>> plane_scales = {};  // [N, C]
  bool addend_has_gain = false;  // as in `ChannelTransform`; only a convolution's rule meets such a value

  bool is_activated() const { return activation.kind != kernels::Activation::Kind::none; }
  bool is_identity() const { return !maps && !addend.defined() && !is_activated() && !plane_scales; }
  /// With nothing that differs by channel, the tensor is one long plane.
  kernels::ChannelLayout layout() const;
  /// It points into this.
  kernels::ChannelTransform for_kernel() const;
  /// For profiles, such as "batch_norm+add+activation".
  std::string name() const;
};

/// A pending result of a kernel that can do more to each piece as it writes it.
struct PendingProduct : PendingValue {
  using PendingValue::PendingValue;

  /// Writes transform(values). `moments`, unless it is null, gets the sums of the values and their squares.
  virtual void write_through(float* to, const kernels::ChannelTransform& transform,
                             std::vector<kernels::ChannelSums>* moments) const = 0;
  void write(float* to, bool) const final { write_through(to, {}, nullptr); }
};

/// A tensor [N, C, ...] as planes.
kernels::ChannelLayout planes_of(const Shape& shape);

/// Whether fusion is on, and no trace or anomaly check needs each op's own result.
bool is_fusing();
/// Whether a pending value may read `tensor`.
bool can_read_later(const Tensor& tensor);
/// A new leaf that stands for `values`, whose tensors can be read later.
Tensor deferred(Transformed values);

/// What a pending tensor stands for. For any other, the tensor itself as the source.
Transformed parts_of(const Tensor& tensor);
/// The same with the source in memory. If a product that is yet to run can apply the rest, it does so now.
Transformed readable_parts_of(const Tensor& tensor);

/// If `tensor` is a product that is yet to run, runs it and returns its moments around 0. Otherwise nothing.
std::vector<kernels::ChannelSums> settle_with_moments(const Tensor& tensor);

// These give an undefined tensor where writing the result at once is as good.

Tensor deferred_sum(const Tensor& a, const Tensor& b);
Tensor deferred_activation(const Tensor& input, kernels::Activation activation);

/// Calls `body(planes, values)` on the library's threads, for ranges of the N * C planes. The values of each
/// are worked out in scratch memory, and so stay in cache.
void for_each_block(const Transformed& values,
                    const std::function<void(Range planes, const float* values)>& body);
/// Writes the images `image_stride` elements apart.
void write_images(const Transformed& values, float* to, int64_t image_stride);

}  // namespace reelgrad::detail

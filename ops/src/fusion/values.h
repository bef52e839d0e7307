#pragma once

// A convolution leaves its result in `Blocks`, behind a tensor whose own memory is pending. Batch norm, the
// residual add, activations and squeeze-and-excite's scaling write nothing. Each adds its part to a
// description, and whoever reads the result applies that on its way through the source:
//
//   y = conv2d(x, w)        y waits for its first reader
//   a = relu(batch_norm(y)) y is written, and its statistics are taken meanwhile; a is {y, maps, ReLU}
//   z = conv2d(a, v)        reads y, and maps each block as it packs it; a is never written
//
// A reader that knows none of this gets the tensor's plain memory, written once.

#include "ops/src/fusion/blocks.h"

namespace reelgrad::detail {

/// Which dimension of a tensor counts its channels. The first counts its images.
enum class ChannelAxis : std::uint8_t { second, last };

kernels::ChannelLayout layout_of(const Shape& shape, ChannelAxis axis = ChannelAxis::second);

/// activation(maps(source) + addend) * scales, where each part but the source is optional.
struct Values {
  bool has_transform() const { return maps || addend || activation || scales; }
  int64_t size_held() const { return source ? (addend ? 2 : 1) * source->layout.size() : plain.numel(); }
  /// For a kernel. It points into this.
  kernels::Input input() const;
  kernels::Transform transform() const;
  /// The source or the addend, if nothing but this can read it, or else null.
  std::shared_ptr<Blocks> spare() const;

  std::shared_ptr<Blocks> source = {};
  std::shared_ptr<const kernels::ChannelMaps> maps = {};
  std::shared_ptr<Blocks> addend = {};
  kernels::Activation activation = {};
  std::shared_ptr<const std::vector<float>> scales = {};  // [N, C]

  /// In place of the source, but never in a pending value: a float32 tensor whose planes, or pixels, follow
  /// each other in memory.
  Tensor plain = {};
  ChannelAxis plain_axis = ChannelAxis::second;
};

/// Whether fusion is on, and no trace or anomaly check needs each op's own result.
bool is_fusing();
/// Whether work that is left for later may read `tensor`.
bool can_read_later(const Tensor& tensor);

/// Whether ops can reach the values of `tensor` without writing its plain memory. It may be a view that keeps
/// the images and pixels of a pending tensor, and takes or reorders its channels.
bool is_in_lanes(const Tensor& tensor, ChannelAxis axis = ChannelAxis::second);
/// An axis for which it is.
std::optional<ChannelAxis> axis_in_lanes(const Tensor& tensor);

/// A new contiguous leaf that stands for `values`.
Tensor pending(Values values, const Shape& shape, ChannelAxis axis = ChannelAxis::second);

// The values of any float32 tensor that is not empty.

/// As they are: for an op that adds to the description.
Values values_of(const Tensor& tensor, ChannelAxis axis = ChannelAxis::second);
/// For a kernel to read. A sum is written first, as the next block needs it too, and a waiting kernel applies
/// the rest of the description if it can.
Values readable(const Tensor& tensor, ChannelAxis axis = ChannelAxis::second);
/// With no transform left.
Values written(const Tensor& tensor, ChannelAxis axis = ChannelAxis::second);
/// The same, and in blocks even if the tensor is plain.
std::shared_ptr<Blocks> written_blocks(const Tensor& tensor, ChannelAxis axis = ChannelAxis::second);

/// Gives `out` the values of `tensor`, in one pass whatever its form.
void write_tensor(std::string_view op, const Tensor& tensor, ChannelAxis axis, const kernels::Output& out);
/// A contiguous copy of a view, if that can stay in the lanes. Otherwise undefined.
Tensor copy_in_lanes(const Tensor& view);

/// Memory for a kernel's results: blocks, or a plain contiguous tensor.
class Destination {
 public:
  /// It takes `spare`, unless that is null, in place of new blocks.
  Destination(const Shape& shape, ChannelAxis axis, bool in_lanes, std::shared_ptr<Blocks> spare = {});

  const kernels::Images& images() const { return images_; }
  /// Null for a plain tensor.
  const std::shared_ptr<Blocks>& blocks() const { return blocks_; }
  Tensor tensor() const { return blocks_ ? pending({blocks_}, shape_, axis_) : plain_; }

 private:
  Shape shape_;
  ChannelAxis axis_;
  std::shared_ptr<Blocks> blocks_;
  Tensor plain_;
  kernels::Images images_;
};

}  // namespace reelgrad::detail

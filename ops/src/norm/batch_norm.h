#pragma once

#include <reelgrad/ops/batch_norm.h>

#include <optional>

#include "ops/src/norm/kernels/batch_norm.h"
#include "ops/src/pool/max_pool.h"

namespace reelgrad::detail {

/// `max_pool2d(batch_norm(...))` that never writes the normalised image. Normalising and ReLU keep or reverse
/// the order within a channel, so it pools first and normalises only the winners.
Tensor batch_norm_max_pool(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                           Size2d kernel_size, const MaxPool2dOptions& pool_options);

/// A tensor [N, C, ...] as the kernels see it. Planes too short to fill a vector are first regrouped by
/// channel.
class ChannelPlanes {
 public:
  ChannelPlanes(const Shape& shape, bool may_regroup);

  const kernels::ChannelLayout& layout() const { return layout_; }
  /// The values of `tensor`, contiguous in the layout. Not recorded.
  Tensor arrange(const Tensor& tensor) const;
  /// The reverse.
  Tensor restore(const Tensor& arranged) const;

 private:
  Shape shape_;
  kernels::ChannelLayout layout_;
  bool regrouped_;
};

/// The gradient rule of batch norm. The op's inputs are the input, scale, shift, running mean and running
/// variance.
struct BatchNormRule {
  /// The order of the saved tensors. The last three are only defined if ReLU or pooling were fused.
  enum Saved { saved_input, saved_scale, saved_mask, saved_winners, saved_winning_inputs };

  autograd::Gradients operator()(const autograd::BackwardContext& context) const;

  std::vector<double> mean;
  std::vector<double> invstd;
  double batch_count = 0;  // values per channel behind the statistics; 0 if they are the running ones
  double eps = 0;
  std::optional<MaxPooling> pooling;
  std::function<void(std::span<double>)> sum_across_processes;
  std::vector<kernels::ChannelMap<float>> float32_maps = {};  // of the forward pass
};

/// The values of a tensor [channels], or `otherwise` for each if it is undefined.
std::vector<double> per_channel(const Tensor& tensor, int64_t channels, double otherwise);
/// A tensor [C] with the dtype of `like`.
Tensor channel_tensor(const std::vector<double>& values, const Tensor& like);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/ops/batch_norm.h>

#include "ops/src/fusion/gradient_plan.h"
#include "ops/src/norm/kernels/batch_norm.h"

namespace reelgrad::detail {

/// The gradient rule of batch norm. The op's inputs are the input, scale, shift, running mean and running
/// variance.
struct BatchNormRule final : SummingRule {
  /// The order of the saved tensors. The input is undefined if no gradient needs it.
  enum Saved { saved_input, saved_scale };

  autograd::Gradients gradients(const autograd::BackwardContext& context) const override;

  std::vector<double> mean;
  std::vector<double> invstd;
  double batch_count = 0;  // values per channel behind the statistics; 0 if they are the running ones
  double eps = 0;
  std::function<void(std::span<double>)> sum_across_processes;
  bool was_in_lanes = false;
};

/// Whether the kernels with a channel in each lane serve a plain tensor too: its planes fill few vectors.
inline bool has_short_planes(const Shape& shape, DType dtype) {
  return dtype == float32 && shape.numel() > 0 && layout_of(shape).plane < 64;
}
std::shared_ptr<kernels::ChannelMaps> for_lanes(const std::vector<kernels::ChannelMap<float>>& maps,
                                                bool with_gain = false);

/// The values of a tensor [channels], or `otherwise` for each if it is undefined.
std::vector<double> per_channel(const Tensor& tensor, int64_t channels, double otherwise);
Tensor channel_tensor(std::span<const double> values, DType dtype);

}  // namespace reelgrad::detail

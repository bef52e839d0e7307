#pragma once

#include <reelgrad/ops/batch_norm.h>

#include "autograd/src/tape.h"
#include "ops/src/pending/transformed.h"

namespace reelgrad::detail {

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
struct BatchNormRule final : Rule {
  /// The order of the saved tensors. The input is undefined if no gradient needs it.
  enum Saved { saved_input, saved_scale };

  autograd::Gradients gradients(const autograd::BackwardContext& context) const override;

  std::vector<double> mean;
  std::vector<double> invstd;
  double batch_count = 0;  // values per channel behind the statistics; 0 if they are the running ones
  double eps = 0;
  std::function<void(std::span<double>)> sum_across_processes;
  ChannelMaps float32_maps;  // of the forward pass; null in float64
};

/// The sums of batch norm's incoming gradient, from the rule that wrote it.
class GradientSums final : public Handover {
 public:
  GradientSums(std::vector<kernels::ChannelSums> totals, const Tensor& gradient)
      : sums(std::move(totals)), storage_(impl(gradient).storage.get()), version_(gradient.version()) {}

  /// False if a hook has replaced or changed the gradient on its way.
  bool are_of(const Tensor& gradient) const {
    return impl(gradient).storage.get() == storage_ && gradient.version() == version_ &&
           !storage_->changes_unseen;
  }

  std::vector<kernels::ChannelSums> sums;

 private:
  const Storage* storage_;
  std::uint64_t version_;
};

/// In place of batch norm's incoming gradient, which is zero but at the winners of a max pooling.
struct PooledGradient final : Handover {
  PooledGradient(std::vector<kernels::ChannelSums> totals, Tensor gradient, Tensor positions)
      : sums(std::move(totals)), values(std::move(gradient)), winners(std::move(positions)) {}

  std::vector<kernels::ChannelSums> sums;
  Tensor values;
  Tensor winners;
};

/// The values of a tensor [channels], or `otherwise` for each if it is undefined.
std::vector<double> per_channel(const Tensor& tensor, int64_t channels, double otherwise);
/// A tensor [C] with the dtype of `like`.
Tensor channel_tensor(const std::vector<double>& values, const Tensor& like);

}  // namespace reelgrad::detail

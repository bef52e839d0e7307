#pragma once

// The float32 convolution, which does the work of the ops around it: see ops/src/pending/.

#include "autograd/src/tape.h"
#include "ops/src/conv/kernels/conv.h"

namespace reelgrad::detail {

inline Shape conv_x_shape(const kernels::ConvGeometry& g) {
  return {g.batch, g.in_channels, g.rows.input, g.columns.input};
}
inline Shape conv_w_shape(const kernels::ConvGeometry& g) {
  return {g.out_channels, g.group_in_channels(), g.rows.kernel, g.columns.kernel};
}
inline Shape conv_y_shape(const kernels::ConvGeometry& g) {
  return {g.batch, g.out_channels, g.rows.output, g.columns.output};
}

/// Not recorded. It waits for its first reader where it can, as only that knows what the kernel should add.
Tensor fused_conv_forward(const kernels::ConvGeometry& geometry, const Tensor& x, const Tensor& w,
                          const Tensor& bias);

/// The rule of a convolution's output. The op's inputs are x, w and the bias, and it saves the first two.
struct ConvRule final : Rule {
  autograd::Gradients gradients(const autograd::BackwardContext& context) const override;

  kernels::ConvGeometry geometry;
  bool is_fused = false;
  bool is_frozen = false;
};

/// What that rule is to return for x and w. Not recorded.
std::pair<Tensor, Tensor> fused_conv_backward(const ConvRule& rule, const autograd::BackwardContext& context,
                                              const Tensor& dy);

/// Whether the only reader of a gradient sent along `edge` is a convolution that can work it out as it loads
/// it.
bool loads_pending_gradient(const autograd::BackwardContext& context, const Edge& edge);

}  // namespace reelgrad::detail

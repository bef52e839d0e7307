#pragma once

// The float32 convolution, which does the work of the ops around it: see ops/src/fusion/.

#include "ops/src/conv/kernels/conv.h"
#include "ops/src/fusion/gradient_plan.h"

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

struct FusedConv {
  kernels::ConvGeometry geometry;  // with a batch that is not empty
  bool transposed = false;         // the input has the shape of y, and the result that of x
  Shape result_shape;
  ChannelAxis axis = ChannelAxis::second;
};

/// The recorded result of `op`. Its inputs are the images, the weight and, unless it is transposed, the bias,
/// and it saves the first two. `unfused` is its rule for second derivatives.
Tensor fused_conv(const FusedConv& conv, const autograd::Op& op, autograd::GradientRule unfused);

/// Not recorded.
Tensor fused_weight_gradient(const kernels::ConvGeometry& geometry, const Tensor& x, const Tensor& dy);

}  // namespace reelgrad::detail

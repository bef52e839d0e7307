#pragma once

// The float32 convolution, which does the work of the ops around it: see ops/src/pending/.

#include <reelgrad/autograd/function.h>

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

/// What the rule of an entry that saved x and w is to return for the two. Not recorded.
std::pair<Tensor, Tensor> fused_conv_backward(const kernels::ConvGeometry& geometry,
                                              const autograd::BackwardContext& context, const Tensor& dy,
                                              bool is_frozen);

}  // namespace reelgrad::detail

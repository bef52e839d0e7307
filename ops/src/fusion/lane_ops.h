#pragma once

// The forms of general ops for operands in the lanes. Each gives an undefined tensor for operands that it
// does not take, and its op then goes the plain way. Only `scale_in_lanes` records its result.

#include "ops/src/fusion/gradient_plan.h"

namespace reelgrad::detail {

// These add to a description.

Tensor activate_in_lanes(const Tensor& input, kernels::Activation activation, ChannelAxis axis);
/// Of two tensors of one shape, or of images and a value for each channel.
Tensor add_in_lanes(const Tensor& a, const Tensor& b);
/// Of images and a factor for each image, channel or plane, in either order.
Tensor scale_in_lanes(const Tensor& a, const Tensor& b);

/// Along the channels. Parts that fill their blocks are not even copied.
Tensor join_in_lanes(const std::vector<Tensor>& parts, const Shape& shape);
/// The gradient of the running rule's input, of which the op took the channels `start`, `start + step`, ...
Tensor spread_channels(const autograd::BackwardContext& context, Placement placement, int64_t start,
                       int64_t step);

/// [N, C]: the sum of each plane of a, or of a * b if that is defined, over `divisor`.
Tensor sum_planes(const Tensor& a, const Tensor& b, ChannelAxis axis, int64_t divisor = 1);

/// A linear map along the rows, and one along the columns, of images in the lanes. Recorded as `op`, with
/// `unfused` as its rule for second derivatives.
Tensor blend_in_lanes(const autograd::Op& op, kernels::BlendAxis rows, kernels::BlendAxis columns,
                      autograd::GradientRule unfused);

/// A function of single elements does not mind where they lie. If all of `inputs` but single numbers are in
/// the lanes and of one shape, `apply(rows, result)` gets each one's memory as a row, and writes the
/// result's.
Tensor map_in_lanes(std::span<const Tensor> inputs,
                    const std::function<void(std::span<const Tensor> rows, const Tensor& result)>& apply);

}  // namespace reelgrad::detail

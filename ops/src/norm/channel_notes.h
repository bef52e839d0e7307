#pragma once

// Batch norm's sums are free while a convolution writes the tensor that they are of. The convolution leaves
// them as a note on that tensor, and batch norm takes them if they still hold, and sums for itself otherwise.

#include <reelgrad/autograd/function.h>
#include <reelgrad/ops/conv.h>

#include <optional>

#include "ops/src/conv/kernels/channel_summer.h"

namespace reelgrad::detail {

struct TapeEntry;

/// `reader` is the batch norm whose gradient sums they are, or null for moments.
void leave_channel_sums(const Tensor& tensor, const kernels::ChannelSummer& summer, const TapeEntry* reader);
/// Null if there are none for this reader, or the tensor has changed since.
const std::vector<kernels::ChannelSums>* noted_channel_sums(const Tensor& tensor, const TapeEntry* reader);

/// Nothing where batch norm does better alone.
std::optional<kernels::ChannelSummer> moments_summer(const Tensor& tensor);
/// For the gradient of an output of `producer`, which may be null. Nothing unless that is a batch norm that
/// will use them.
std::optional<kernels::ChannelSummer> gradient_summer(const Tensor& gradient, const TapeEntry* producer);

/// `conv2d`, for a result that goes to a batch norm in training.
Tensor conv2d_noting_moments(const Tensor& input, const Tensor& weight, const Tensor& bias,
                             const Conv2dOptions& options);

}  // namespace reelgrad::detail

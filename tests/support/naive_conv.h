#pragma once

#include <reelgrad/core/tensor.h>

#include "ops/src/conv/kernels/conv.h"

namespace reelgrad::testing {

/// The documented bound: Winograd's largest error, over the largest result.
inline constexpr double winograd_error_bound = 2e-5;

struct ConvResults {
  Tensor y, dx, dw;
};

/// The three passes by their definition, in float64. `bias` may be undefined.
ConvResults naive_conv(const kernels::ConvGeometry& geometry, const Tensor& x, const Tensor& w,
                       const Tensor& bias, const Tensor& dy);

/// An axis with its output size filled in.
kernels::WindowAxis window_axis(int64_t input, int64_t kernel, int64_t stride = 1, int64_t pad_before = 0,
                                int64_t pad_after = 0, int64_t dilation = 1);

}  // namespace reelgrad::testing

#pragma once

#include "ops/src/lowering.h"

namespace reelgrad::detail {

/// For a convolution over 1 to 3 `spatial` dimensions.
void check_conv_operands(std::string_view op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                         int64_t groups, int64_t spatial, bool transposed = false);

/// Checks the options of a transposed convolution for dimension `dim` of `input`, counted from the last.
/// Returns the axis of the convolution that it is the input gradient of.
kernels::WindowAxis transposed_axis(std::string_view op, const Shape& input, int64_t dim,
                                    const AxisOptions& options, int64_t output_padding);

}  // namespace reelgrad::detail

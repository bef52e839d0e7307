#pragma once

#include <reelgrad/core/tensor.h>

namespace reelgrad::detail {

/// The recorded product of images [N, C, H, W] and factors [N, C, 1, 1], in either order, as
/// squeeze-and-excite has it. The result is pending. Undefined for any other operands.
Tensor scale_planes(const Tensor& a, const Tensor& b);

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/core/tensor.h>

#include <functional>

#include "core/src/arithmetic.h"

namespace reelgrad::detail {

/// The most that a dimension may be padded by, or be resampled from or to.
inline constexpr int64_t largest_resize = INT32_MAX;

/// Resizes the last dimensions of `input` to those of `shape`, where position i of dimension d copies
/// `source_of(d, i)`. The sources are further inputs of the recorded op, which is all that an export needs.
Tensor resample_last(const char* name, const Tensor& input, const Shape& shape, int64_t dims,
                     const std::function<int64_t(int64_t dim, int64_t position)>& source_of);

}  // namespace reelgrad::detail

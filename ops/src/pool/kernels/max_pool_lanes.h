#pragma once

// Max pooling with a channel in each lane. The winners are positions in their planes, held as float32.

#include "ops/src/fusion/kernels/lanes.h"
#include "ops/src/kernels/window_axis.h"

namespace reelgrad::kernels {

inline constexpr int64_t largest_plane_in_lanes = 1 << 24;

/// `winners` may be empty.
void max_pool_lanes(const WindowAxis& rows, const WindowAxis& columns, const Input& x, const Output& y,
                    const Images& winners);
/// dx = dy at the winners, and zero elsewhere.
void scatter_in_lanes(const WindowAxis& rows, const WindowAxis& columns, const Input& dy,
                      const Images& winners, const Output& dx);

}  // namespace reelgrad::kernels

#pragma once

#include "ops/src/kernels/window_axis.h"

namespace reelgrad::kernels {

/// x: [planes, rows.input, columns.input], y: [planes, rows.output, columns.output]. No window is all
/// padding.
struct PoolGeometry {
  int64_t planes = 0;
  WindowAxis rows;
  WindowAxis columns;

  int64_t input_plane() const { return rows.input * columns.input; }
  int64_t output_plane() const { return rows.output * columns.output; }
};

/// Writes the largest value of each window, and its position in the plane to `winners` unless that is null.
template <class T>
void max_pool(const PoolGeometry& geometry, const T* x, T* y, std::int32_t* winners);

/// y = x at the winners.
template <class T>
void gather_winners(const PoolGeometry& geometry, const T* x, const std::int32_t* winners, T* y);

/// The adjoint: dx = dy at the winners, and zero elsewhere.
template <class T>
void scatter_to_winners(const PoolGeometry& geometry, const T* dy, const std::int32_t* winners, T* dx);

}  // namespace reelgrad::kernels

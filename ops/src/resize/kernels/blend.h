#pragma once

#include "ops/src/kernels/blend_axis.h"

namespace reelgrad::kernels {

/// x: [planes, rows.input, columns.input], y: [planes, rows.output(), columns.output()].
/// Null `columns` leave each row's `width` values as they are.
struct Blending {
  int64_t planes;
  const BlendAxis& rows;
  const BlendAxis* columns;
  int64_t width;  // of x
};

template <class T>
void blend(const Blending& blending, const T* x, T* y);

}  // namespace reelgrad::kernels

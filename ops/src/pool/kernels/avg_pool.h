#pragma once

#include <vector>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// The windows along one axis. They need not be alike, so adaptive pooling is a case of this too.
struct AveragingAxis {
  struct Window {
    detail::Range inputs;
    int64_t divisor;  // a sum is divided by this of both axes
  };
  int64_t input = 0;
  std::vector<Window> windows;
};

/// x: [planes, rows.input, columns.input], y: [planes, rows.windows, columns.windows]
struct AveragingGeometry {
  int64_t planes = 0;
  AveragingAxis rows;
  AveragingAxis columns;
};

/// Maps x to y, or with `adjoint` dy to dx.
template <class T>
void avg_pool(const AveragingGeometry& geometry, bool adjoint, const T* from, T* to);

}  // namespace reelgrad::kernels

#pragma once

#include <vector>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// A linear map along one axis, where each output is a weighted sum of a few neighbouring inputs.
struct BlendAxis {
  int64_t input = 1;
  /// For each output. Neither end ever falls.
  std::vector<detail::Range> sources;
  /// The most sources that an output has.
  int64_t taps = 1;
  std::vector<double> weights;  // [outputs, taps]

  int64_t output() const { return std::ssize(sources); }
};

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

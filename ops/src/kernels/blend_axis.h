#pragma once

#include <algorithm>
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

inline BlendAxis adjoint_of(const BlendAxis& axis) {
  BlendAxis adjoint = {axis.output(), {}, 1, {}};
  detail::Range readers;
  for (int64_t i = 0; i < axis.input; ++i) {
    while (readers.begin < axis.output() && axis.sources[readers.begin].end <= i) ++readers.begin;
    while (readers.end < axis.output() && axis.sources[readers.end].begin <= i) ++readers.end;
    adjoint.sources.push_back(readers);
    adjoint.taps = std::max(adjoint.taps, readers.size());
  }
  adjoint.weights.resize(axis.input * adjoint.taps);
  for (int64_t j = 0; j < axis.output(); ++j) {
    for (int64_t i = axis.sources[j].begin; i < axis.sources[j].end; ++i) {
      adjoint.weights[i * adjoint.taps + j - adjoint.sources[i].begin] =
          axis.weights[j * axis.taps + i - axis.sources[j].begin];
    }
  }
  return adjoint;
}

}  // namespace reelgrad::kernels

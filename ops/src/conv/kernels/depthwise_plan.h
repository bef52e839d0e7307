#pragma once

// A depthwise pass is a gather from a source to a target: from x to y, or from dy to dx. With a channel in
// each lane, a target pixel is a list of multiply-adds of whole vectors, and its neighbours have the same
// list moved along by one. The plan holds these lists.

#include <span>
#include <vector>

#include "ops/src/conv/kernels/conv.h"
#include "ops/src/kernels/tiling.h"

namespace reelgrad::kernels {

/// One axis of the gather. A stride makes the forward pass `step` through the source, and splits the input
/// gradient's target into `phases` with different taps:
///   target[i * phases + phase] = sum over taps[phase] of weight[tap.index] * source[first + i * step +
///   tap.shift]
struct GatherAxis {
  struct Tap {
    int64_t index;
    int64_t shift;
  };

  GatherAxis(const WindowAxis& axis, bool adjoint);

  int64_t positions() const { return detail::ceil_div(target, phases); }
  int64_t span(int64_t count) const { return (count - 1) * step + extent; }
  /// What some positions read, and what they write.
  detail::Range sources(detail::Range at) const {
    const int64_t begin = std::clamp<int64_t>(first + at.begin * step, 0, source);
    return {begin, std::clamp(first + at.begin * step + span(at.size()), begin, source)};
  }
  detail::Range targets(detail::Range at) const {
    return {at.begin * phases, std::min(target, at.end * phases)};
  }

  int64_t source, target, step, phases;
  std::vector<std::vector<Tap>> taps;
  int64_t first = 0;
  int64_t extent = 1;
};

/// A task takes one vector of channels of one block, some rows at a time. Source rows go into a ring, where
/// they have zeros at their sides and their columns are sorted so that the step becomes 1. Taps on rows
/// outside the image are left out.
struct DepthwisePlan {
  /// Offsets in floats: into the weights [taps, lanes], and into the ring.
  struct Tap {
    int64_t weight;
    int64_t pixel;
  };

  DepthwisePlan(const ConvGeometry& g, bool adjoint, int64_t lanes);

  std::span<const Tap> taps_of(int64_t target_row, int64_t column_phase) const {
    const int64_t list = target_row * columns.phases + column_phase;
    return {taps.data() + list_starts[list], taps.data() + list_starts[list + 1]};
  }

  GatherAxis rows, columns;
  Cut images, strips;     // a block is some images, or a strip of the row positions of one
  int64_t rows_at_once;   // of positions
  int64_t ring_size = 0;  // in floats
  int64_t flat_size = 0;  // in floats: the rows taken at once, of the source or of the target
  std::vector<int64_t> ring_rows, ring_columns;  // where each row and column of the source goes
  std::vector<Tap> taps;
  std::vector<int64_t> list_starts;
};

}  // namespace reelgrad::kernels

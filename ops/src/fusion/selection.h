#pragma once

// Joining, slicing and shuffling channels only say where each channel comes from. These compose, so that a
// run of them, as in ShuffleNet, moves the values once.

#include "ops/src/fusion/values.h"

namespace reelgrad::detail {

/// Channel c is picks[c], of one of the parts.
struct Selection {
  /// Adds the channels of `values`, or those that it takes if it is a selection that waits.
  void append(Values values, std::span<const int64_t> channels);
  /// Takes the channels of `other` where this has zeros. False, with no change, unless that is their sum.
  bool fill_from(const Selection& other);

  void write(std::string_view op, const kernels::Output& out) const;
  /// They wait for their first reader unless the parts hold much more memory than they would.
  std::shared_ptr<Blocks> blocks(int64_t batch, int64_t plane) const;

  std::vector<Values> parts;
  std::vector<kernels::Pick> picks;
};

/// Adds the channels of a float32 tensor [N, C, ...], in whatever form it is.
void append_channels(Selection& selection, const Tensor& tensor);

}  // namespace reelgrad::detail

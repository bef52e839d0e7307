#pragma once

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// The sizes of a tensor with channels: its dimensions but the batch and the channels make the plane.
struct ChannelLayout {
  bool operator==(const ChannelLayout&) const = default;
  int64_t pixels() const { return batch * plane; }
  int64_t size() const { return pixels() * channels; }

  int64_t batch = 0;
  int64_t channels = 0;
  int64_t plane = 0;
};

/// For one channel: the sum of some values, and of their products with others.
struct ChannelSums {
  double values = 0;
  double products = 0;
};

}  // namespace reelgrad::kernels

#pragma once

#include <vector>

#include "ops/src/kernels/channels.h"

namespace reelgrad::kernels {

/// For one channel: slope * (x - centre) + offset, plus gain * dy in the backward pass.
template <class T>
struct ChannelMap {
  T centre = 0;
  T slope = 0;
  T offset = 0;
  T gain = 0;
};

/// For a contiguous tensor [N, C, plane].
template <class T>
struct BatchNormKernels {
  /// Sets each centre to a rough mean, and sums x - centre. Around it, the variance suffers no cancellation.
  std::vector<ChannelSums> (*moments)(const ChannelLayout& layout, const T* x, ChannelMap<T>* maps);
  /// y = map(x).
  void (*normalize)(const ChannelLayout& layout, const T* x, const ChannelMap<T>* maps, T* y);
  /// Sums dy.
  std::vector<ChannelSums> (*gradient_sums)(const ChannelLayout& layout, const T* x,
                                            const ChannelMap<T>* maps, const T* dy);
  /// dx = gain * dy + map(x), or without the map if x is null. dx may be dy.
  void (*input_gradient)(const ChannelLayout& layout, const T* x, const ChannelMap<T>* maps, const T* dy,
                         T* dx);
};

/// For the active instruction set.
template <class T>
BatchNormKernels<T> batch_norm_kernels();

}  // namespace reelgrad::kernels

#pragma once

#include <vector>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// A contiguous tensor [batch, channels, plane].
struct ChannelLayout {
  int64_t batch = 0;
  int64_t channels = 0;
  int64_t plane = 0;
};

/// For one channel: slope * (x - centre) + offset, plus gain * dy in the backward pass.
template <class T>
struct ChannelMap {
  T centre = 0;
  T slope = 0;
  T offset = 0;
  T gain = 0;
};

/// For one channel: the sum of some values, and of their products with x - centre.
struct ChannelSums {
  double values = 0;
  double products = 0;
};

/// For a gradient of max-pooled planes of `plane` elements, the position that each goes to.
struct PooledPositions {
  int64_t plane = 0;
  const std::int32_t* winners = nullptr;
};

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
  /// The same where dy reaches only the winners of a max pooling.
  void (*pooled_input_gradient)(const ChannelLayout& layout, const T* x, const ChannelMap<T>* maps,
                                const T* dy, const PooledPositions& pooled, T* dx);
};

/// For the active instruction set.
template <class T>
BatchNormKernels<T> batch_norm_kernels();

/// Adds up sums [parts, channels], in order.
std::vector<ChannelSums> total_by_channel(const ChannelSums* sums, int64_t parts, int64_t channels);

}  // namespace reelgrad::kernels

#pragma once

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// The deep side is [images, factor, factor, rows, columns], the wide one [images, rows, factor, columns,
/// factor].
struct PixelShuffling {
  int64_t images, factor, rows, columns;
  bool to_deep;
};

template <class T>
void shuffle_pixels(const PixelShuffling& shuffling, const T* from, T* to);

}  // namespace reelgrad::kernels

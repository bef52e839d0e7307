#pragma once

#include <functional>
#include <span>

#include "core/src/arithmetic.h"

namespace reelgrad::detail {

/// The processes that share each batch of a run. By default this one is alone.
struct Workers {
  int64_t rank = 0;
  int64_t count = 1;
  /// Replaces each value with its sum over the workers. Every loss, count and decision to stop goes through
  /// it.
  std::function<void(std::span<double> values)> sum = [](std::span<double>) {};

  /// This worker's images of a batch.
  Range share(int64_t batch_size) const { return even_part(batch_size, count, rank); }
};

}  // namespace reelgrad::detail

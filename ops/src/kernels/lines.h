#pragma once

#include <reelgrad/core/shape.h>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// Contiguous memory seen as [outer, length, inner]: outer * inner lines along the middle dimension.
struct Lines {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  int64_t count() const { return outer * inner; }
  /// The offset of the first element of a line. The others follow `inner` apart.
  int64_t start(int64_t line) const { return line / inner * length * inner + line % inner; }
};

/// The lines that run through dimensions `first` to `last` of `shape`.
inline Lines lines_along(const Shape& shape, int64_t first, int64_t last) {
  Lines lines;
  for (int64_t d = 0; d < shape.size(); ++d)
    (d < first ? lines.outer : d <= last ? lines.length : lines.inner) *= shape[d];
  return lines;
}

}  // namespace reelgrad::kernels

#pragma once

#include <algorithm>
#include <compare>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// How a window slides along one axis of an image.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  auto operator<=>(const WindowAxis&) const = default;  // NOLINT(modernize-use-nullptr): no pointer here

  /// How much of the input one window spans.
  int64_t extent() const { return (kernel - 1) * dilation + 1; }
  /// How much of the input `outputs` neighbouring windows span.
  int64_t span(int64_t outputs) const { return (outputs - 1) * stride + extent(); }
  /// The input position that a tap of a window reads. It may lie in the padding.
  int64_t position(int64_t window, int64_t tap = 0) const {
    return window * stride + tap * dilation - pad_before;
  }
  bool inside(int64_t at) const { return at >= 0 && at < input; }
  /// The position of a window's first tap that is not in the leading padding.
  int64_t first_inside(int64_t window) const {
    return position(window, detail::ceil_div(std::max<int64_t>(0, -position(window)), dilation));
  }
  /// Whether output i reads input i and nothing else.
  bool is_identity() const { return kernel == 1 && stride == 1 && pad_before == 0 && output == input; }
};

/// Of `count` positions from `first` on, the ones in [0, size), counted from `first`.
inline detail::Range clip(int64_t first, int64_t count, int64_t size) {
  const int64_t begin = std::clamp<int64_t>(-first, 0, count);
  return {begin, std::clamp(size - first, begin, count)};
}

}  // namespace reelgrad::kernels

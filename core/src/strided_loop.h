#pragma once

#include <reelgrad/core/shape.h>

#include <algorithm>
#include <array>

#include "core/src/parallel.h"

namespace reelgrad::detail {

/// Walks N strided operands of one shape in row-major order, in runs along the last dimension. Neighbouring
/// dimensions that are one run in every operand are merged first, so contiguous operands make a single run.
template <std::size_t N>
class StridedLoop {
 public:
  using Offsets = std::array<int64_t, N>;

  StridedLoop(const Shape& shape, const std::array<Shape, N>& strides) : numel_(shape.numel()) {
    for (int64_t d = 0; d < shape.size(); ++d) {
      if (shape[d] == 1) continue;
      const int64_t last = shape_.size() - 1;
      bool merge = last >= 0;
      for (std::size_t i = 0; i < N && merge; ++i) merge = strides_[i][last] == strides[i][d] * shape[d];
      if (merge) {
        shape_[last] *= shape[d];
        for (std::size_t i = 0; i < N; ++i) strides_[i][last] = strides[i][d];
      } else {
        shape_.push_back(shape[d]);
        for (std::size_t i = 0; i < N; ++i) strides_[i].push_back(strides[i][d]);
      }
    }
    if (shape_.empty()) {
      shape_.push_back(1);
      for (Shape& operand : strides_) operand.push_back(1);
    }
  }

  // After merging; there is at least one dimension.
  const Shape& shape() const { return shape_; }
  const Shape& strides(std::size_t operand) const { return strides_[operand]; }
  /// The stride of an operand within a run.
  int64_t step(std::size_t operand) const { return strides_[operand][shape_.size() - 1]; }

  /// Calls `body(offsets, count)` for the runs that cover elements [begin, end).
  template <class Body>
  void for_runs(int64_t begin, int64_t end, const Body& body) const {
    const int64_t last = shape_.size() - 1;
    std::array<int64_t, max_dims> index{};
    Offsets offsets{};
    const auto advance = [&](int64_t d, int64_t by) {
      index[d] += by;
      for (std::size_t i = 0; i < N; ++i) offsets[i] += by * strides_[i][d];
    };
    for (int64_t d = last, rest = begin; rest > 0; rest /= shape_[d--]) advance(d, rest % shape_[d]);
    while (begin < end) {
      const int64_t count = std::min(end - begin, shape_[last] - index[last]);
      body(offsets, count);
      begin += count;
      advance(last, count);
      for (int64_t d = last; d > 0 && index[d] == shape_[d]; --d) {
        advance(d, -shape_[d]);
        advance(d - 1, 1);
      }
    }
  }

  /// The same for all elements, on the library's threads.
  template <class Body>
  void parallel_runs(const Body& body, int64_t grain = elements_per_task) const {
    parallel_ranges(numel_, grain, [&](int64_t begin, int64_t end) { for_runs(begin, end, body); });
  }

 private:
  int64_t numel_;
  Shape shape_;
  std::array<Shape, N> strides_;
};

}  // namespace reelgrad::detail

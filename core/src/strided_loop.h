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

  /// The stride of an operand from one run of a block to the next.
  int64_t run_stride(std::size_t operand) const { return shape_.size() > 1 ? strides_[operand][-2] : 0; }

  /// Calls `body(offsets, count, runs)` for blocks of equal runs that cover elements [begin, end). A kernel
  /// that takes a whole block pays for one call where an image has short rows.
  template <class Body>
  void for_blocks(int64_t begin, int64_t end, const Body& body) const {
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
      int64_t runs = last > 0 && count == shape_[last] ? shape_[last - 1] - index[last - 1] : 1;
      if (runs * count > end - begin) runs = (end - begin) / count;
      body(offsets, count, runs);
      begin += runs * count;
      if (begin == end) return;
      advance(last, -index[last]);
      advance(last - 1, runs);
      for (int64_t d = last - 1; d > 0 && index[d] == shape_[d]; --d) {
        advance(d, -shape_[d]);
        advance(d - 1, 1);
      }
    }
  }

  /// Calls `body(offsets, count)` for each of those runs.
  template <class Body>
  void for_runs(int64_t begin, int64_t end, const Body& body) const {
    Offsets strides;
    for (std::size_t i = 0; i < N; ++i) strides[i] = run_stride(i);
    for_blocks(begin, end, [&](Offsets offsets, int64_t count, int64_t runs) {
      for (; runs > 0; --runs) {
        body(offsets, count);
        for (std::size_t i = 0; i < N; ++i) offsets[i] += strides[i];
      }
    });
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

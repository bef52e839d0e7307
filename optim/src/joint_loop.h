#pragma once

#include <reelgrad/core/tensor.h>

#include <algorithm>
#include <vector>

#include "core/src/parallel.h"

namespace reelgrad::detail {

/// One parallel loop over the elements of many tensors, laid end to end: small ones share a task, and large
/// ones are split. The cuts depend on the sizes alone.
class JointLoop {
 public:
  void add(const Tensor& tensor) {
    extents_.push_back({total_, total_ + tensor.numel()});
    total_ += round_up(tensor.numel(), elements_per_line);
  }

  int64_t task_count() const { return ceil_div(total_, elements_per_task); }

  /// Calls `body(task, tensor, range)` for each piece, where `tensor` counts the calls of `add`.
  template <class Body>
  void run(const Body& body) const {
    parallel_for(task_count(), [&](int64_t task) {
      const int64_t begin = task * elements_per_task, end = begin + elements_per_task;
      auto extent = std::partition_point(extents_.begin(), extents_.end(),
                                         [&](const Range& candidate) { return candidate.end <= begin; });
      for (; extent != extents_.end() && extent->begin < end; ++extent) {
        body(task, extent - extents_.begin(),
             Range{std::max(begin, extent->begin) - extent->begin,
                   std::min(end, extent->end) - extent->begin});
      }
    });
  }

 private:
  static constexpr int64_t elements_per_line = 16;  // so that every cut falls between two cache lines

  std::vector<Range> extents_;
  int64_t total_ = 0;
};

}  // namespace reelgrad::detail

#pragma once

#include <reelgrad/core/tensor.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/src/parallel.h"

namespace reelgrad::detail {

/// The place of a tensor whose bytes, from its first element to its last, overlap those of an earlier one.
inline std::optional<std::size_t> find_shared_memory(const std::vector<Tensor>& tensors) {
  std::vector<std::array<std::uintptr_t, 3>> spans;  // begin, end, place
  spans.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    if (tensor.numel() == 0) continue;
    int64_t elements = 1;
    for (int64_t d = 0; d < tensor.dim(); ++d) elements += (tensor.size(d) - 1) * tensor.strides()[d];
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data_ptr());
    spans.push_back({begin, begin + elements * element_size(tensor.dtype()), i});
  }
  std::sort(spans.begin(), spans.end());
  for (std::size_t i = 1; i < spans.size(); ++i) {
    if (spans[i][0] < spans[i - 1][1]) return std::max(spans[i][2], spans[i - 1][2]);
  }
  return std::nullopt;
}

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

#pragma once

// A file usually has the batch size of its exporter's example, in its inputs and in its constants. A larger
// batch is several *parts* of that size, and must give what they give alone. So each value notes the axis
// along which its parts are joined. A node that plainly keeps them apart runs once, and any other once for
// each part.

#include <span>

#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {

struct BatchChange {
  int64_t declared = 1;
  int64_t actual = 1;
};

inline constexpr int64_t same_for_all_parts = -1;

struct Value {
  Tensor tensor;
  /// A transposition is only noted, so that the next one can undo it. `axis` counts after it.
  Dims order = {};
  int64_t axis = same_for_all_parts;
  /// In the place of `tensor`, where they have no rows by which they could be joined.
  std::vector<Tensor> parts = {};

  bool differs_by_part() const { return axis != same_for_all_parts || !parts.empty(); }
  int64_t size(int64_t dim) const { return tensor.size(order.empty() ? dim : order[dim]); }
  Tensor permuted() && { return order.empty() ? std::move(tensor) : tensor.permute(order); }
};

/// The axis of the node's results if it can run on all parts at once. Its constant operands are then made to
/// fit the whole batch.
std::optional<int64_t> follow_batch(const Operator& op, const Node& node, int64_t opset, bool training,
                                    std::span<Value> operands, BatchChange batch);

/// The batch divides into whole parts.
std::vector<Tensor> parts_of(Value value, BatchChange batch);
/// Along the first axis, if each has a row for each sample.
Value joined(std::vector<Tensor> parts, BatchChange batch);

}  // namespace reelgrad::detail::onnx

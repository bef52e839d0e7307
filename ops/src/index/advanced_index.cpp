// A list of index tensors becomes one tensor of positions along one dimension: the indexed dimensions are put
// side by side and flattened. All of it is recorded ops.

#include <reelgrad/ops/index.h>

#include "autograd/src/trace.h"
#include "ops/src/index/addressing.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {
namespace {

bool is_mask(const Tensor& index) {
  return index.defined() && (index.dtype() == bool_ || index.dtype() == uint8);
}

/// Checks that the indices fit the dimensions of `shape`.
void check_indices(const char* op, const Shape& shape, const std::vector<Tensor>& indices) {
  int64_t dim = 0;
  for (const Tensor& index : indices) {
    const int64_t covered = is_mask(index) ? index.dim() : 1;
    detail::check(dim + covered <= shape.size(), "{}: too many indices for tensor {}", op, shape);
    if (is_mask(index)) {
      detail::check(std::equal(index.shape().begin(), index.shape().end(), shape.begin() + dim),
                    "{}: mask {} does not match tensor {} from dimension {} on", op, index.shape(), shape,
                    dim);
    }
    dim += covered;
  }
}

/// Checks positions along a dimension of `size`, and counts the negative ones from its end.
Tensor counted_from_start(const char* op, const Tensor& index, int64_t size) {
  Tensor positions = detail::as_positions(op, "index", index);
  const Tensor dense = detail::packed(op, positions);
  bool may_be_negative = detail::Trace::current() != nullptr;
  for (const int64_t position : std::span(dense.data<int64_t>(), dense.numel())) {
    detail::check(position >= -size && position < size,
                  "{}: index {} is out of range for a dimension of size {}", op, position, size);
    may_be_negative |= position < 0;
  }
  return may_be_negative ? where(positions < 0, positions + size, positions) : positions;
}

class FlatIndex {
 public:
  FlatIndex(const char* op, const Tensor& input, const std::vector<Tensor>& indices)
      : flat_(input), original_shape_(input.shape()) {
    check_indices(op, input.shape(), indices);
    Dims indexed;
    for (int64_t dim = 0; dim < std::ssize(indices); ++dim) {
      if (!indices[dim].defined()) continue;
      add_dimension(op, dim, indices[dim]);
      indexed.push_back(dim);
    }
    if (indexed.empty()) {
      flat_ = flat_.unsqueeze(0);
      positions_ = zeros({}, {.dtype = int64});
      indexed = {0};
    }
    // Indexed dimensions that have others between them go to the front.
    const bool adjacent = indexed[-1] - indexed[0] + 1 == indexed.size();
    if (!adjacent) move_to_front(indexed);
    const int64_t first = adjacent ? indexed[0] : 0;
    unflattened_shape_ = flat_.shape();
    if (indexed.size() > 1) flat_ = flat_.flatten(first, first + indexed.size() - 1);
    addressing_ = {op, detail::Addressing::Unit::slice, first};
  }

  Tensor read() const { return addressing_.read(flat_, positions_); }

  Tensor write(Tensor values, bool accumulate) const {
    const int64_t rank = addressing_.addressed_shape(flat_.shape(), positions_).size();
    while (values.dim() > rank && values.size(0) == 1) values = values.squeeze(0);
    Tensor output = addressing_.write(flat_, positions_, values, accumulate);
    if (!inverse_order_.empty())
      output = output.reshape(unflattened_shape_).permute(inverse_order_).contiguous();
    return output.shape() == original_shape_ ? output : output.reshape(original_shape_);
  }

 private:
  /// The dimensions that a mask covers become one, so entry `dim` of the list goes with dimension `dim`.
  void add_dimension(const char* op, int64_t dim, const Tensor& index) {
    if (is_mask(index))
      flat_ = index.dim() == 0 ? flat_.unsqueeze(dim) : flat_.flatten(dim, dim + index.dim() - 1);
    const int64_t size = flat_.size(dim);
    const Tensor along =
        is_mask(index) ? nonzero(index.flatten()).squeeze(1) : counted_from_start(op, index, size);
    if (positions_.defined()) detail::broadcast_shapes(op, positions_.shape(), along.shape());
    positions_ = positions_.defined() ? positions_ * size + along : along;
  }

  void move_to_front(const Dims& indexed) {
    Dims order = indexed;
    for (int64_t d = 0; d < flat_.dim(); ++d) {
      if (std::find(indexed.begin(), indexed.end(), d) == indexed.end()) order.push_back(d);
    }
    inverse_order_ = order;
    for (int64_t d = 0; d < order.size(); ++d) inverse_order_[order[d]] = d;
    flat_ = flat_.permute(order);
  }

  Tensor flat_;
  Tensor positions_;
  detail::Addressing addressing_ = {};
  Shape original_shape_;
  Shape unflattened_shape_;
  Dims inverse_order_;  // empty if no dimension moved
};

/// If the only index is a mask, that mask with the dimensions to broadcast to `shape`. Else undefined.
Tensor lone_mask(const Shape& shape, const std::vector<Tensor>& indices) {
  const auto is_defined = [](const Tensor& index) { return index.defined(); };
  const auto found = std::find_if(indices.begin(), indices.end(), is_mask);
  if (found == indices.end() || std::count_if(indices.begin(), indices.end(), is_defined) > 1) return {};
  check_indices("index_put", shape, indices);
  Tensor mask = *found;
  while (found - indices.begin() + mask.dim() < shape.size()) mask = mask.unsqueeze(-1);
  return mask;
}

}  // namespace

Tensor index(const Tensor& input, const IndexList& indices) {
  return FlatIndex("index", input, indices).read();
}

Tensor index_put(const Tensor& input, const IndexList& indices, Operand values,
                 const IndexPutOptions& options) {
  const Tensor source = detail::operand_as(std::move(values), input.dtype());
  if (source.numel() == 1) {  // then no shape depends on the mask's values
    if (const Tensor mask = lone_mask(input.shape(), indices); mask.defined()) {
      const Tensor value = source.dim() == 0 ? source : source.reshape({});
      return where(mask, options.accumulate ? input + value : value, input);
    }
  }
  return FlatIndex("index_put", input, indices).write(source, options.accumulate);
}

}  // namespace reelgrad

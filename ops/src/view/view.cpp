// The members of `Tensor` that make views and copies. They are here because the tape records them.

#include <algorithm>
#include <numeric>

#include "core/src/op_timer.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/kernels/lines.h"
#include "ops/src/rule.h"
#include "ops/src/view/view_history.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;

namespace {

/// The strides that show the elements of `tensor` in the same order under `shape`, if there are any.
std::optional<Shape> strides_for_reshape(const Tensor& tensor, const Shape& shape) {
  Shape strides = detail::row_major_strides(shape);
  if (tensor.is_contiguous()) return strides;
  // From the last dimension on, each new one must divide what is left of a run of evenly spaced elements.
  int64_t old_dim = tensor.dim() - 1, run = 1, stride = 1;
  for (int64_t d = shape.size() - 1; d >= 0; --d) {
    for (; run % shape[d] != 0; run *= tensor.shape()[old_dim--]) {
      if (run == 1) stride = tensor.strides()[old_dim];
      if (tensor.shape()[old_dim] != 1 && tensor.strides()[old_dim] != stride * run) return {};
    }
    strides[d] = stride;
    stride *= shape[d];
    run /= shape[d];
  }
  return strides;
}

Tensor contiguous_copy(std::string_view op, const Tensor& view) {
  Tensor copy = detail::copy_in_lanes(view);
  return copy.defined() ? copy : detail::packed(op, view);
}

Tensor record_reshape(const autograd::Op& op, const Shape& shape) {
  const Tensor& input = op.inputs[0];
  const std::optional<Shape> strides = strides_for_reshape(input, shape);
  const auto rule = [](const BackwardContext& context) -> Gradients {
    return {context.grad().reshape(detail::input_shape(context, 0))};
  };
  if (strides) return detail::record_view(op, detail::raw_view(input, shape, *strides), rule);
  return autograd::record(
      op, detail::raw_view(contiguous_copy(op.name, input), shape, detail::row_major_strides(shape)), rule);
}

/// Positions start, start + step, ... of one dimension, of which there are `count`.
struct SliceSpan {
  int64_t dim;
  int64_t start;
  int64_t count;
  int64_t step;

  Tensor view_of(const Tensor& tensor) const {
    Shape shape = tensor.shape(), strides = tensor.strides();
    shape[dim] = count;
    if (count > 1) strides[dim] *= step;
    return detail::raw_view(tensor, shape, strides, start * tensor.strides()[dim]);
  }

  /// Zeros of `shape`, with `part` in the span: the gradient of taking it.
  Tensor embed(const Tensor& part, const Shape& shape) const {
    constexpr int64_t long_span = 256;  // elements in a row, from which it pays to fill around them
    const Tensor whole = empty(shape, {.dtype = part.dtype()}), zero = zeros({}, {.dtype = part.dtype()});
    if (step == 1 && count * whole.strides()[dim] >= long_span) {
      detail::copy_into(SliceSpan{dim, 0, start, 1}.view_of(whole), zero);
      detail::copy_into(SliceSpan{dim, start + count, shape[dim] - start - count, 1}.view_of(whole), zero);
    } else {
      detail::copy_into(whole, zero);
    }
    detail::copy_into(view_of(whole), part);
    return autograd::record(
        {.name = "slice_gradient", .inputs = {part}}, whole,
        [span = *this](const BackwardContext& context) -> Gradients {
          const int64_t end = span.count == 0 ? span.start : span.start + (span.count - 1) * span.step + 1;
          return {context.grad().slice(span.dim, span.start, end, span.step)};
        });
  }

  /// Adds to the gradient that the input has so far, if it may, so that many slices cost only their sizes.
  Tensor gradient(const BackwardContext& context, std::optional<detail::Placement> channels) const {
    if (channels && channels->in_lanes && detail::runs_fused() && count > 0)
      return detail::spread_channels(context, *channels, start, step);
    Tensor sum = detail::take_gradient_sum(context, 0);
    if (!sum.defined()) return embed(context.grad(), detail::input_shape(context, 0));
    detail::add_into(view_of(sum), context.grad());
    return sum;
  }
};

Tensor record_copy(const char* op, const Tensor& input, const Tensor& output) {
  return autograd::record({.name = op, .inputs = {input}}, output,
                          [dtype = input.dtype()](const BackwardContext& context) -> Gradients {
                            return {context.grad().to(dtype)};
                          });
}

Tensor timed_copy(const char* op, const Tensor& input, DType dtype) {
  const detail::OpTimer timer(
      op, input, {}, {.bytes = detail::size_in_bytes(input) + 1.0 * input.numel() * element_size(dtype)});
  return record_copy(op, input, detail::raw_copy(input, dtype));
}

}  // namespace

Tensor Tensor::reshape(const Shape& shape) const {
  Shape sizes = shape;
  if (auto* unknown = std::find(sizes.begin(), sizes.end(), -1); unknown != sizes.end()) {
    *unknown = 1;
    detail::check(
        *std::min_element(sizes.begin(), sizes.end()) > 0,
        "reshape: the size -1 in {} cannot be worked out for tensor {}, as another size is not positive",
        shape, this->shape());
    *unknown = numel() / sizes.numel();
  }
  detail::check(sizes.numel() == numel(), "reshape: tensor {} has {} elements, which do not fit shape {}",
                this->shape(), numel(), shape);
  return record_reshape({.name = "reshape", .inputs = {*this}, .attributes = {{"shape", shape}}}, sizes);
}

Tensor Tensor::view(const Shape& shape) const {
  Tensor result = reshape(shape);
  detail::check(result.impl_->storage == impl_->storage,
                "view: tensor {} with strides {} cannot be seen as {} without a copy; use reshape",
                this->shape(), strides(), shape);
  return result;
}

Tensor Tensor::alias() const {
  return detail::record_view({.name = "alias", .inputs = {*this}}, detail::without_history(*this),
                             [](const BackwardContext& context) -> Gradients { return {context.grad()}; });
}

Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  Shape sizes = dim() == 0 ? Shape{1} : shape();
  const int64_t first = detail::wrap_dim("flatten", start_dim, sizes),
                last = detail::wrap_dim("flatten", end_dim, sizes);
  detail::check(first <= last, "flatten: start_dim {} comes after end_dim {} in shape {}", start_dim, end_dim,
                shape());
  sizes[first] = kernels::lines_along(sizes, first, last).length;
  for (int64_t d = last; d > first; --d) sizes.erase(d);
  return record_reshape(
      {.name = "flatten", .inputs = {*this}, .attributes = {{"start_dim", first}, {"end_dim", last}}}, sizes);
}

Tensor Tensor::squeeze(int64_t dim) const {
  if (this->dim() == 0 && (dim == 0 || dim == -1)) return *this;
  dim = detail::wrap_dim("squeeze", dim, shape());
  if (shape()[dim] != 1) return *this;
  Shape sizes = shape();
  sizes.erase(dim);
  return record_reshape({.name = "squeeze", .inputs = {*this}, .attributes = {{"dim", dim}}}, sizes);
}

Tensor Tensor::unsqueeze(int64_t dim) const {
  dim = detail::wrap_dim("unsqueeze", dim, shape(), 1);
  Shape sizes = shape();
  sizes.insert(dim, 1);
  return record_reshape({.name = "unsqueeze", .inputs = {*this}, .attributes = {{"dim", dim}}}, sizes);
}

Tensor Tensor::permute(const Dims& dims) const {
  detail::check(dims.size() == dim(), "permute: {} does not list the {} dimensions of tensor {}", dims, dim(),
                shape());
  Shape order = dims, inverse = dims, sizes = dims, steps = dims;
  std::fill(inverse.begin(), inverse.end(), -1);
  for (int64_t d = 0; d < dim(); ++d) {
    order[d] = detail::wrap_dim("permute", dims[d], shape());
    detail::check(std::exchange(inverse[order[d]], d) < 0, "permute: {} repeats dimension {}", dims,
                  order[d]);
    sizes[d] = shape()[order[d]];
    steps[d] = strides()[order[d]];
  }
  return detail::record_view(
      {.name = "permute", .inputs = {*this}, .attributes = {{"dims", order}}},
      detail::raw_view(*this, sizes, steps),
      [inverse](const BackwardContext& context) -> Gradients { return {context.grad().permute(inverse)}; });
}

Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  Dims order = shape();
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[detail::wrap_dim("transpose", dim0, shape())],
            order[detail::wrap_dim("transpose", dim1, shape())]);
  return permute(order);
}

Tensor Tensor::slice(int64_t dim, int64_t start, std::optional<int64_t> end, int64_t step) const {
  const int64_t stop = end.value_or(INT64_MAX);
  dim = detail::wrap_dim("slice", dim, shape());
  detail::check(step > 0, "slice: step {} must be positive", step);
  const auto position = [size = shape()[dim]](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
  };
  const int64_t first = position(start), length = position(stop) - first;
  const SliceSpan span = {dim, first, length > 0 ? (length - 1) / step + 1 : 0, step};
  const auto channels = dim == 1 ? std::optional(detail::Placement(*this)) : std::nullopt;
  return detail::record_view({.name = "slice",
                              .inputs = {*this},
                              .attributes = {{"dim", dim}, {"start", start}, {"end", stop}, {"step", step}}},
                             span.view_of(*this), [=](const BackwardContext& context) -> Gradients {
                               return {span.gradient(context, channels)};
                             });
}

Tensor Tensor::select(int64_t dim, int64_t index) const {
  dim = detail::wrap_dim("select", dim, shape());
  detail::check(index >= -shape()[dim] && index < shape()[dim],
                "select: index {} is out of range for dimension {} of tensor {}", index, dim, shape());
  return slice(dim, index, index == -1 ? INT64_MAX : index + 1).squeeze(dim);
}

Tensor Tensor::expand(const Shape& shape) const {
  Shape sizes = shape;
  for (int64_t back = 1; back <= std::min(dim(), sizes.size()); ++back) {
    if (sizes[sizes.size() - back] == -1) sizes[sizes.size() - back] = size(-back);
  }
  return detail::record_view(
      {.name = "expand", .inputs = {*this}, .attributes = {{"shape", shape}}},
      detail::raw_view(*this, sizes, detail::broadcast_strides("expand", *this, sizes)),
      [](const BackwardContext& context) -> Gradients {
        return {detail::sum_to(context.grad(), detail::input_shape(context, 0))};
      });
}

Tensor Tensor::clone() const {
  const Tensor copy = detail::copy_in_lanes(*this);
  return copy.defined() ? record_copy("clone", *this, copy) : timed_copy("clone", *this, dtype());
}

Tensor Tensor::contiguous() const {
  return is_contiguous() ? *this : record_copy("clone", *this, contiguous_copy("contiguous", *this));
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : timed_copy("to", *this, dtype);
}

}  // namespace reelgrad

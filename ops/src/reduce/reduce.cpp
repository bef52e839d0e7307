#include "ops/src/reduce/kernels/reduce.h"

#include <reelgrad/ops/reduce.h>

#include <algorithm>
#include <numeric>

#include "core/src/op_timer.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/index/addressing.h"
#include "ops/src/pointwise/elementwise.h"
#include "ops/src/reduce/wide_type.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;
using kernels::Fold;

namespace {

Shape picked(const Shape& values, Dims order) {
  for (int64_t& d : order) d = values[d];
  return order;
}

/// The dimensions by falling stride, so that a permuted tensor is read as it lies.
Dims memory_order(const Tensor& tensor) {
  Dims order = tensor.shape();
  std::iota(order.begin(), order.end(), 0);
  if (tensor.is_contiguous()) return order;
  for (int64_t* next = order.begin(); next != order.end(); ++next) {
    const auto comes_first = [&](int64_t a, int64_t b) { return tensor.strides()[a] > tensor.strides()[b]; };
    std::rotate(std::upper_bound(order.begin(), next, *next, comes_first), next, next + 1);
  }
  return order;
}

/// The dimensions that an op reduces, and the shapes that follow from them.
class Reducer {
 public:
  Reducer(const char* op, const Tensor& input, const Dims& dims, const ReduceOptions& options)
      : op_(op), keepdim_(options.keepdim) {
    detail::check(input.defined(), "{}: input is an undefined tensor", op);
    const Shape& shape = input.shape();
    for (const int64_t dim : dims) {
      const int64_t d = detail::wrap_dim(op, dim, shape, shape.empty() ? 1 : 0);
      detail::check(!std::exchange(reduced_[d], true), "{}: {} repeats dimension {}", op, dims, d);
    }
    for (int64_t d = 0; d < shape.size(); ++d) {
      reduced_[d] |= dims.empty();
      kept_shape_.push_back(reduced_[d] ? 1 : shape[d]);
      if (!reduced_[d] || keepdim_) output_shape_.push_back(kept_shape_[d]);
      if (reduced_[d]) dims_.push_back(d);
      if (reduced_[d]) count_ *= shape[d];
    }
  }

  const Dims& dims() const { return dims_; }
  /// How many elements make each result.
  int64_t count() const { return count_; }

  autograd::Op op(const Tensor& input, std::vector<Tensor> saved = {}) const {
    return {.name = op_,
            .inputs = {input},
            .saved = std::move(saved),
            .attributes = {{"dims", dims_}, {"keepdim", int64_t{keepdim_}}}};
  }

  /// A result or its gradient, with the reduced dimensions in place so that it broadcasts to the input.
  Tensor with_kept_dims(const Tensor& result) const {
    return keepdim_ ? result : result.reshape(kept_shape_);
  }

  /// The sums over whole planes, and perhaps the batch, of images in the lanes. Undefined for any others.
  Tensor sum_in_lanes(const Tensor& input, int64_t divisor) const {
    const bool takes_planes =
        input.dim() > 2 && !reduced_[1] && dims_.size() == input.dim() - (reduced_[0] ? 1 : 2);
    if (!takes_planes || !detail::is_in_lanes(input)) return {};
    const auto unrecorded = no_grad();
    const Tensor sums = detail::sum_planes(input, {}, detail::ChannelAxis::second, divisor);
    return (reduced_[0] ? sum(sums, 0) : sums).reshape(output_shape_);
  }

  Tensor operand(const Tensor& input) const { return detail::widened(op_, input); }

  Tensor fold(Fold kind, const Tensor& input) const {
    detail::check(kind == Fold::sum || count_ > 0, "{}: tensor {} has no elements along dimensions {}", op_,
                  input.shape(), dims_);
    const detail::OpTimer timer(op_, input, {}, {.bytes = detail::size_in_bytes(input)});
    const Dims order = memory_order(input);
    const Tensor in_order =
        detail::raw_view(input, picked(input.shape(), order), picked(input.strides(), order));
    const bool as_bytes = kind != Fold::sum && element_size(input.dtype()) == 1;
    Tensor values = fold_runs(kind, as_bytes ? detail::packed(op_, in_order) : operand(in_order), order);
    Shape strides = order;
    for (int64_t d = 0; d < order.size(); ++d) strides[order[d]] = values.strides()[d];
    values = detail::raw_view(values, kept_shape_, strides);
    const DType dtype = kind == Fold::sum ? values.dtype() : input.dtype();
    if (dims_.empty() || dtype != values.dtype() || !values.is_contiguous())
      values = detail::raw_copy(values, dtype);
    return detail::raw_view(values, output_shape_, detail::row_major_strides(output_shape_));
  }

  /// The extremes over one run of dimensions, and where each is first found.
  ValuesAndIndices locate(Fold kind, const Tensor& input) const {
    const Tensor contiguous = detail::packed(op_, input), values = fold(kind, contiguous);
    const Tensor indices = empty(output_shape_, {.dtype = int64}), all = operand(contiguous),
                 wanted = operand(values);
    const auto lines = dims_.empty() ? kernels::Lines()
                                     : kernels::lines_along(input.shape(), dims_[0], dims_[dims_.size() - 1]);
    detail::with_wide_type(all.dtype(), [&]<class T>(T) {
      kernels::find_in_lines(lines, all.data<T>(), wanted.data<T>(), detail::writable<int64_t>(indices));
    });
    return {values, indices};
  }

 private:
  /// Folds each run of neighbouring dimensions in one pass, the last run first. Dimension d of the contiguous
  /// `values` is dimension order[d] of the input.
  Tensor fold_runs(Fold kind, Tensor values, const Dims& order) const {
    Shape shape = values.shape();
    for (int64_t last = shape.size() - 1; last >= 0; --last) {
      if (!reduced_[order[last]]) continue;
      int64_t first = last;
      while (first > 0 && reduced_[order[first - 1]]) --first;
      const kernels::Lines lines = kernels::lines_along(shape, first, last);
      std::fill(shape.begin() + first, shape.begin() + last + 1, 1);
      const Tensor folded = empty(shape, {.dtype = values.dtype()});
      const auto fold_as = [&]<class T>(T) {
        kernels::fold_lines(kind, lines, static_cast<const T*>(values.data_ptr()),
                            static_cast<T*>(detail::writable_bytes(folded)));
      };
      element_size(values.dtype()) == 1 ? fold_as(std::uint8_t{})
                                        : detail::with_wide_type(values.dtype(), fold_as);
      values = folded;
      last = first;
    }
    return values;
  }

  const char* op_;
  bool keepdim_;
  std::array<bool, max_dims> reduced_{};
  Dims dims_;
  Shape kept_shape_;
  Shape output_shape_;
  int64_t count_ = 1;
};

Tensor shared_extreme(const char* op, Fold kind, const Tensor& input, const Dims& dims,
                      const ReduceOptions& options) {
  const Reducer reducer(op, input, dims, options);
  const Tensor output = reducer.fold(kind, input);
  return autograd::record(
      reducer.op(input, {input, output}), output, [reducer](const BackwardContext& context) -> Gradients {
        const Tensor wins = detail::evaluate("backward", kernels::Formula::matches,
                                             {context.saved(0), reducer.with_kept_dims(context.saved(1))});
        const Tensor share =
            reducer.with_kept_dims(context.grad()) / sum(wins, reducer.dims(), {.keepdim = true});
        if (is_grad_enabled()) return {where(wins != 0, share, 0)};
        return {detail::evaluate("backward", kernels::Formula::activation_gradient, {share, wins},
                                 {.activation = kernels::Activation::relu()}, wins)};
      });
}

ValuesAndIndices first_extreme(const char* op, Fold kind, const Tensor& input, int64_t dim,
                               const ReduceOptions& options) {
  const Reducer reducer(op, input, {dim}, options);
  const ValuesAndIndices found = reducer.locate(kind, input);
  const auto rule = [reducer](const BackwardContext& context) -> Gradients {
    if (reducer.dims().empty()) return {context.grad()};
    const detail::Addressing addressing = {"backward", detail::Addressing::Unit::element, reducer.dims()[0]};
    return {addressing.write(zeros(detail::input_shape(context, 0), {.dtype = context.grad().dtype()}),
                             reducer.with_kept_dims(context.saved(0)), reducer.with_kept_dims(context.grad()),
                             true)};
  };
  const auto outputs =
      autograd::record(reducer.op(input, {found.indices}), {found.values, found.indices}, rule);
  return {outputs[0], outputs[1]};
}

Tensor record_sum(const Reducer& reducer, const Tensor& input, const Tensor& output, int64_t divisor) {
  return autograd::record(
      reducer.op(input), output,
      [=, placement = detail::Placement(input)](const BackwardContext& context) -> Gradients {
        const Tensor share = reducer.with_kept_dims(divisor != 1 ? context.grad() / divisor : context.grad());
        return {detail::hand_on(context, 0, placement, share.expand(detail::input_shape(context, 0)))};
      });
}

Tensor extreme_position(const char* op, Fold kind, const Tensor& input, std::optional<int64_t> dim,
                        const ReduceOptions& options) {
  const Reducer reducer(op, input, dim ? Dims{*dim} : Dims(), {.keepdim = dim && options.keepdim});
  const Tensor position = autograd::record(reducer.op(input), reducer.locate(kind, input).indices, nullptr);
  return dim || !options.keepdim ? position : position.reshape(std::vector<int64_t>(input.dim(), 1));
}

}  // namespace

Tensor detail::sum_to(const Tensor& gradient, const Shape& shape) {
  if (gradient.shape() == shape) return gradient;
  const int64_t added = gradient.dim() - shape.size();
  Dims dims;
  for (int64_t d = 0; d < gradient.dim(); ++d) {
    if (gradient.shape()[d] != (d < added ? 1 : shape[d - added])) dims.push_back(d);
  }
  return (dims.empty() ? gradient : sum(gradient, dims)).reshape(shape);
}

Tensor sum(const Tensor& input, const Dims& dims, const ReduceOptions& options) {
  const Reducer reducer("sum", input, dims, options);
  const Tensor output = reducer.sum_in_lanes(input, 1);
  return record_sum(reducer, input, output.defined() ? output : reducer.fold(Fold::sum, input), 1);
}

Tensor mean(const Tensor& input, const Dims& dims, const ReduceOptions& options) {
  detail::check_floating("mean", "input", input);
  const Reducer reducer("mean", input, dims, options);
  Tensor output = reducer.sum_in_lanes(input, reducer.count());
  if (!output.defined()) {
    output = reducer.fold(Fold::sum, input);
    detail::evaluate("mean", kernels::Formula::divide,
                     {output, full({}, reducer.count(), {.dtype = input.dtype()})}, {}, output);
  }
  return record_sum(reducer, input, output, reducer.count());
}

Tensor amax(const Tensor& input, const Dims& dims, const ReduceOptions& options) {
  return shared_extreme("amax", Fold::max, input, dims, options);
}
Tensor amin(const Tensor& input, const Dims& dims, const ReduceOptions& options) {
  return shared_extreme("amin", Fold::min, input, dims, options);
}
Tensor max(const Tensor& input) { return amax(input); }
Tensor min(const Tensor& input) { return amin(input); }

ValuesAndIndices max(const Tensor& input, int64_t dim, const ReduceOptions& options) {
  return first_extreme("max", Fold::max, input, dim, options);
}
ValuesAndIndices min(const Tensor& input, int64_t dim, const ReduceOptions& options) {
  return first_extreme("min", Fold::min, input, dim, options);
}

Tensor argmax(const Tensor& input, std::optional<int64_t> dim, const ReduceOptions& options) {
  return extreme_position("argmax", Fold::max, input, dim, options);
}
Tensor argmin(const Tensor& input, std::optional<int64_t> dim, const ReduceOptions& options) {
  return extreme_position("argmin", Fold::min, input, dim, options);
}

}  // namespace reelgrad

#include "ops/src/index/addressing.h"

#include "core/src/op_timer.h"
#include "ops/src/index/kernels/index.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad::detail {
namespace {

/// `around`, with the values of `middle` in place of the one at `dim`.
Shape spliced(Shape around, int64_t dim, const Shape& middle) {
  around.erase(dim);
  for (const int64_t value : middle) around.insert(dim++, value);
  return around;
}

Shape zeros_for(Shape shape) {
  std::fill(shape.begin(), shape.end(), 0);
  return shape;
}

}  // namespace

Shape Addressing::addressed_shape(const Shape& shape, const Tensor& index) const {
  return unit == Unit::slice ? spliced(shape, dim, index.shape()) : index.shape();
}

Tensor Addressing::read(const Tensor& input, const Tensor& index) const {
  const bool slices = unit == Unit::slice;
  const Tensor output = empty(addressed_shape(input.shape(), index), {.dtype = input.dtype()});
  const OpTimer timer(caller, input, index, {.bytes = 2 * size_in_bytes(output)});
  const StridedLoop<3> loop(
      output.shape(),
      {output.strides(), slices ? spliced(zeros_for(input.shape()), dim, index.strides()) : index.strides(),
       spliced(input.strides(), dim, slices ? zeros_for(index.shape()) : Shape{0})});
  kernels::gather(loop, {caller, input.shape()[dim], input.strides()[dim]}, input.dtype(),
                  writable_bytes(output), index.data<int64_t>(), input.data_ptr());
  return autograd::record(
      {.name = slices ? "index_select" : "gather",
       .inputs = {input, index},
       .saved = {index},
       .attributes = {{"dim", dim}}},
      output, [self = *this](const BackwardContext& context) -> Gradients {
        const Tensor& g = context.grad();
        return {self.write(zeros(input_shape(context, 0), {.dtype = g.dtype()}), context.saved(0), g, true),
                Tensor()};
      });
}

Tensor Addressing::write(Tensor input, const Tensor& index, const Tensor& values, bool accumulate) const {
  const bool slices = unit == Unit::slice;
  const Shape shape = addressed_shape(input.shape(), index);
  const OpTimer timer(caller, input, index, {.bytes = 2 * size_in_bytes(input)});
  const Tensor source = packed(caller, raw_view(values, shape, broadcast_strides(caller, values, shape)));
  const Tensor positions = packed(caller, index);
  Tensor output = reusable_operand(input);
  if (!output.defined()) output = raw_copy(input);

  // An index of elements that is smaller than the input addresses a corner of it.
  const Shape corner_shape = slices ? input.shape() : spliced(shape, dim, {input.shape()[dim]});
  const Tensor corner = raw_view(output, corner_shape, output.strides()), target = packed(caller, corner);
  kernels::scatter({.op = caller,
                    .target = kernels::lines_along(corner_shape, dim, dim),
                    .count = slices ? index.numel() : shape[dim],
                    .positions = positions.data<int64_t>(),
                    .whole_slices = slices,
                    .accumulate = accumulate},
                   input.dtype(), writable_bytes(target), source.data_ptr());
  if (!target.is_same(corner)) copy_into(corner, target);

  return autograd::record({.name = slices ? "index_put" : "scatter",
                           .inputs = {std::move(input), index, values},
                           .saved = {index},
                           .attributes = {{"dim", dim}, {"accumulate", int64_t{accumulate}}}},
                          output, [self = *this, accumulate](const BackwardContext& context) -> Gradients {
                            const Tensor &g = context.grad(), at = context.saved(0);
                            const auto for_input = [&] {
                              return accumulate ? g
                                                : self.write(g, at, zeros({}, {.dtype = g.dtype()}), false);
                            };
                            return {gradient_of(context, 0, for_input), Tensor(),
                                    gradient_of(context, 2, [&] { return self.read(g, at); })};
                          });
}

Tensor as_positions(std::string_view op, std::string_view name, const Tensor& positions) {
  check(positions.defined(), "{}: {} is an undefined tensor", op, name);
  check(positions.dtype() == int64 || positions.dtype() == int32,
        "{}: {} {} is {}, but must be int64 or int32", op, name, positions.shape(), positions.dtype());
  return positions.to(int64);
}

}  // namespace reelgrad::detail

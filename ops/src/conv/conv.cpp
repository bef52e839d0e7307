// A convolution is linear in x and in w, so its three passes are each other's gradients. All three record
// themselves, which gives derivatives of any order, and a transposed convolution is the second of them.

#include "ops/src/conv/kernels/conv.h"

#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/conv.h>
#include <reelgrad/ops/reduce.h>

#include "autograd/src/tape.h"
#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "ops/src/conv/fused_conv.h"
#include "ops/src/conv/operands.h"
#include "ops/src/windows.h"

namespace reelgrad {
namespace detail {
namespace {

using kernels::ConvGeometry;

/// One of the three passes in float64, as `kernel(a, b, result)`. An empty batch gives zeros in any dtype.
template <class Kernel>
Tensor plain_pass(std::string_view name, const ConvGeometry& g, const Tensor& a, const Tensor& b,
                  const Shape& shape, const Kernel& kernel) {
  if (g.batch == 0) return zeros(shape, {.dtype = a.dtype()});
  Tensor result = empty(shape, {.dtype = float64});
  const OpTimer timer(name, a, b,
                      {2 * g.multiply_adds(), size_in_bytes(a) + size_in_bytes(b) + size_in_bytes(result)});
  const Tensor first = packed(name, a), second = packed(name, b);
  kernel(first.data<double>(), second.data<double>(), writable<double>(result));
  return result;
}

bool is_fused(const ConvGeometry& g, const Tensor& input) { return input.dtype() == float32 && g.batch > 0; }

/// The tape's view of a pass. Each of its first two inputs is saved for the gradient of the other.
autograd::Op conv_op(std::string name, const ConvGeometry& g, std::vector<Tensor> inputs) {
  autograd::Op op = {.name = std::move(name),
                     .inputs = std::move(inputs),
                     .attributes = Windows{g.rows, g.columns}.attributes()};
  op.attributes.push_back({"groups", g.groups});
  for (const int i : {0, 1})
    op.saved.push_back(autograd::is_recorded(op.inputs[1 - i]) ? op.inputs[i] : Tensor());
  return op;
}

Tensor conv_dx(const ConvGeometry& g, const Tensor& dy, const Tensor& w);
Tensor conv_dw(const ConvGeometry& g, const Tensor& x, const Tensor& dy);

Tensor conv_y(const ConvGeometry& g, const Tensor& x, const Tensor& w, const Tensor& bias = {}) {
  const autograd::Op op = conv_op("conv2d", g, {x, w, bias});
  const auto rule = [g](const autograd::BackwardContext& context) -> autograd::Gradients {
    const Tensor& dy = context.grad();
    return {context.needs_grad(0) ? conv_dx(g, dy, context.saved(1)) : Tensor(),
            context.needs_grad(1) ? conv_dw(g, context.saved(0), dy) : Tensor(),
            context.needs_grad(2) ? sum(dy, {0, 2, 3}) : Tensor()};
  };
  if (is_fused(g, x)) return fused_conv({g, false, conv_y_shape(g)}, op, rule);
  const Tensor y =
      plain_pass("conv2d", g, x, w, conv_y_shape(g), [&](const double* a, const double* b, double* result) {
        kernels::conv_forward(g, a, b, data_or_null<double>(packed("conv2d", bias)), result);
      });
  return autograd::record(op, y, rule);
}

Tensor conv_dx(const ConvGeometry& g, const Tensor& dy, const Tensor& w) {
  autograd::Op op = conv_op("conv_transpose2d", g, {dy, w});
  const auto unreached = [](const kernels::WindowAxis& axis) {
    return axis.pad_before + axis.input + axis.pad_after - axis.span(axis.output);
  };
  op.attributes.push_back({"output_padding", Shape{unreached(g.rows), unreached(g.columns)}});
  const auto rule = [g](const autograd::BackwardContext& context) -> autograd::Gradients {
    return {context.needs_grad(0) ? conv_y(g, context.grad(), context.saved(1)) : Tensor(),
            context.needs_grad(1) ? conv_dw(g, context.grad(), context.saved(0)) : Tensor()};
  };
  if (is_fused(g, dy)) return fused_conv({g, true, conv_x_shape(g)}, op, rule);
  const Tensor dx = plain_pass("conv2d input gradient", g, dy, w, conv_x_shape(g),
                               [&](auto... data) { kernels::conv_input_gradient(g, data...); });
  return autograd::record(op, dx, rule);
}

Tensor conv_dw(const ConvGeometry& g, const Tensor& x, const Tensor& dy) {
  const Tensor dw = is_fused(g, x)
                        ? fused_weight_gradient(g, x, dy)
                        : plain_pass("conv2d weight gradient", g, x, dy, conv_w_shape(g),
                                     [&](auto... data) { kernels::conv_weight_gradient(g, data...); });
  return autograd::record(
      conv_op("conv2d_weight_gradient", g, {x, dy}), dw,
      [g](const autograd::BackwardContext& context) -> autograd::Gradients {
        return {context.needs_grad(0) ? conv_dx(g, context.saved(1), context.grad()) : Tensor(),
                context.needs_grad(1) ? conv_y(g, context.saved(0), context.grad()) : Tensor()};
      });
}

Tensor checked_conv2d(std::string_view op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                      const Conv2dOptions& options) {
  if (input.dim() == 3) return checked_conv2d(op, input.unsqueeze(0), weight, bias, options).squeeze(0);
  const Windows windows =
      slide_windows(op, input.shape(),
                    {{weight.size(2), weight.size(3)}, options.stride, options.padding, options.dilation});
  return conv_y({input.size(0), input.size(1), weight.size(0), options.groups, windows.rows, windows.columns},
                input, weight, bias);
}

}  // namespace

}  // namespace detail

Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv2dOptions& options) {
  detail::check_conv_operands("conv2d", input, weight, bias, options.groups, 2);
  return detail::checked_conv2d("conv2d", input, weight, bias, options);
}

Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv1dOptions& options) {
  detail::check_conv_operands("conv1d", input, weight, bias, options.groups, 1);
  const Conv2dOptions one_row = {
      {1, options.stride}, {0, options.padding}, {1, options.dilation}, options.groups};
  return detail::checked_conv2d("conv1d", input.unsqueeze(-2), weight.unsqueeze(-2), bias, one_row)
      .squeeze(-2);
}

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  constexpr std::string_view op = "conv_transpose2d";
  detail::check_conv_operands(op, input, weight, bias, options.groups, 2, true);
  if (input.dim() == 3) return conv_transpose2d(input.unsqueeze(0), weight, bias, options).squeeze(0);
  detail::check_window_options(
      op, {{weight.size(2), weight.size(3)}, options.stride, options.padding, options.dilation});
  const auto axis = [&](int64_t dim, int64_t Size2d::*along, Padding1d padding) {
    return detail::transposed_axis(
        op, input.shape(), dim - 4,
        {weight.size(dim), options.stride.*along, padding, options.dilation.*along},
        options.output_padding.*along);
  };
  Tensor output = detail::conv_dx(
      {input.size(0), weight.size(1) * options.groups, input.size(1), options.groups,
       axis(2, &Size2d::height, options.padding.height), axis(3, &Size2d::width, options.padding.width)},
      input, weight);
  return bias.defined() ? std::move(output) + bias.reshape({-1, 1, 1}) : output;
}

}  // namespace reelgrad

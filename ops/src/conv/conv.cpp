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

/// Runs `kernel(a, b, result)` on the data of one of the three passes.
template <class Kernel>
void run_conv_pass(std::string_view name, const ConvGeometry& g, const Tensor& a, const Tensor& b,
                   const Tensor& result, const Kernel& kernel) {
  if (g.batch == 0) return copy_into(result, zeros({}));
  const OpTimer timer(name, a, b,
                      {2 * g.multiply_adds(), size_in_bytes(a) + size_in_bytes(b) + size_in_bytes(result)});
  const Tensor first = packed(name, a), second = packed(name, b);
  with_float_type(a.dtype(),
                  [&]<class T>(T) { kernel(first.data<T>(), second.data<T>(), writable<T>(result)); });
}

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

Tensor conv_dx(const ConvGeometry& g, const Tensor& dy, const Tensor& w, const Tensor& sum = {});
Tensor conv_dw(const ConvGeometry& g, const Tensor& x, const Tensor& dy);

Tensor conv_y(const ConvGeometry& g, const Tensor& x, const Tensor& w, const Tensor& bias = {}) {
  const bool is_fused = x.dtype() == float32 && g.batch > 0;
  const Tensor y =
      is_fused ? fused_conv_forward(g, x, w, bias) : empty(conv_y_shape(g), {.dtype = x.dtype()});
  if (!is_fused) {
    const Tensor shift = packed("conv2d", bias);
    run_conv_pass("conv2d", g, x, w, y, [&]<class T>(const T* a, const T* b, T* result) {
      kernels::conv_forward<T>(g, {a}, {b}, {.data = result, .bias = data_or_null<T>(shift)});
    });
  }
  const auto rule = std::make_shared<ConvRule>();
  rule->geometry = g, rule->is_fused = is_fused, rule->is_frozen = !w.requires_grad();
  return record_typed(conv_op("conv2d", g, {x, w, bias}), y, rule);
}

/// Adds to `sum` if that is defined.
Tensor conv_dx(const ConvGeometry& g, const Tensor& dy, const Tensor& w, const Tensor& sum) {
  const Tensor dx = sum.defined() ? sum : empty(conv_x_shape(g), {.dtype = dy.dtype()});
  run_conv_pass("conv2d input gradient", g, dy, w, dx, [&]<class T>(const T* a, const T* b, T* result) {
    kernels::conv_input_gradient<T>(g, a, {b}, {.data = result, .accumulate = sum.defined()});
  });
  autograd::Op op = conv_op("conv_transpose2d", g, {dy, w});
  const auto unreached = [](const kernels::WindowAxis& axis) {
    return axis.pad_before + axis.input + axis.pad_after - axis.span(axis.output);
  };
  op.attributes.push_back({"output_padding", Shape{unreached(g.rows), unreached(g.columns)}});
  return autograd::record(op, dx, [g](const autograd::BackwardContext& context) -> autograd::Gradients {
    return {context.needs_grad(0) ? conv_y(g, context.grad(), context.saved(1)) : Tensor(),
            context.needs_grad(1) ? conv_dw(g, context.grad(), context.saved(0)) : Tensor()};
  });
}

Tensor conv_dw(const ConvGeometry& g, const Tensor& x, const Tensor& dy) {
  const Tensor dw = empty(conv_w_shape(g), {.dtype = x.dtype()});
  run_conv_pass("conv2d weight gradient", g, x, dy, dw, [&]<class T>(const T* a, const T* b, T* result) {
    kernels::conv_weight_gradient<T>(g, {a}, b, result);
  });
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
                input.contiguous(), weight, bias);
}

}  // namespace

autograd::Gradients ConvRule::gradients(const autograd::BackwardContext& context) const {
  const Tensor dy = context.grad().contiguous();
  autograd::Gradients results(3);
  if (is_fused && !is_grad_enabled()) {
    std::tie(results[0], results[1]) = fused_conv_backward(*this, context, dy);
  } else {
    if (context.needs_grad(1)) results[1] = conv_dw(geometry, context.saved(0), dy);
    if (context.needs_grad(0))
      results[0] = conv_dx(geometry, dy, context.saved(1), take_gradient_sum(context, 0));
  }
  if (context.needs_grad(2)) results[2] = sum(dy, {0, 2, 3});
  return results;
}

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
      input.contiguous(), weight);
  return bias.defined() ? std::move(output) + bias.reshape({-1, 1, 1}) : output;
}

}  // namespace reelgrad

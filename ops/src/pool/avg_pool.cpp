#include "ops/src/pool/kernels/avg_pool.h"

#include <reelgrad/ops/pool.h>
#include <reelgrad/ops/reduce.h>

#include "core/src/op_timer.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/rule.h"
#include "ops/src/windows.h"

namespace reelgrad {
namespace detail {
namespace {

using kernels::AveragingAxis;

Tensor average_windows(const autograd::Op& op, const Shape& result_shape,
                       const kernels::AveragingGeometry& geometry, bool adjoint);

/// Averaging is linear, so the op and its adjoint are each other's gradient.
autograd::GradientRule averaging_rule(const kernels::AveragingGeometry& geometry, bool adjoint) {
  return [=](const BackwardContext& context) -> Gradients {
    return {average_windows({.name = "avg_pool2d_gradient", .inputs = {context.grad()}},
                            input_shape(context, 0), geometry, !adjoint)};
  };
}

Tensor average_windows(const autograd::Op& op, const Shape& result_shape,
                       const kernels::AveragingGeometry& geometry, bool adjoint) {
  const Tensor& input = op.inputs[0];
  const Tensor result = empty(result_shape, {.dtype = input.dtype()});
  const OpTimer timer(op.name, input, {}, {.bytes = size_in_bytes(input) + size_in_bytes(result)});
  const Tensor from = packed(op.name, input);
  with_float_type(from.dtype(), [&]<class T>(T) {
    kernels::avg_pool(geometry, adjoint, from.data<T>(), writable<T>(result));
  });
  return autograd::record(op, result, averaging_rule(geometry, adjoint));
}

kernels::BlendAxis as_blend(const AveragingAxis& axis) {
  kernels::BlendAxis blend = {axis.input, {}, 1, {}};
  for (const auto& window : axis.windows) blend.taps = std::max(blend.taps, window.inputs.size());
  for (const auto& window : axis.windows) {
    blend.sources.push_back(window.inputs);
    blend.weights.insert(blend.weights.end(), blend.taps, 1.0 / static_cast<double>(window.divisor));
  }
  return blend;
}

Tensor average_windows(const autograd::Op& op, AveragingAxis rows, AveragingAxis columns) {
  const Tensor& input = op.inputs[0];
  Shape shape = input.shape();
  const int64_t plane = rows.input * columns.input, planes = shape.numel() / plane;
  shape[shape.size() - 2] = std::ssize(rows.windows);
  shape[shape.size() - 1] = std::ssize(columns.windows);
  const auto is_whole = [](const AveragingAxis& axis) {
    return axis.windows.size() == 1 && axis.windows[0].inputs.size() == axis.input;
  };
  const bool is_global = is_whole(rows) && is_whole(columns);
  if (input.dim() == 4 && is_in_lanes(input)) {
    if (is_global && rows.windows[0].divisor * columns.windows[0].divisor == plane)
      return mean(input, {2, 3}, {.keepdim = true});
    return blend_in_lanes(op, as_blend(rows), as_blend(columns),
                          averaging_rule({planes, rows, columns}, false));
  }
  if (is_global) {  // then a plane is one row, which fills the vectors
    columns.input = columns.windows[0].inputs.end = plane;
    rows.input = rows.windows[0].inputs.end = 1;
  }
  return average_windows(op, shape, {planes, std::move(rows), std::move(columns)}, false);
}

AveragingAxis sliding_averages(const kernels::WindowAxis& axis, bool count_include_pad,
                               std::optional<int64_t> divisor) {
  AveragingAxis averages = {axis.input, {}};
  for (int64_t i = 0; i < axis.output; ++i) {
    const int64_t begin = axis.position(i), end = std::min(begin + axis.kernel, axis.input + axis.pad_after);
    const Range inputs = {std::max<int64_t>(begin, 0), std::min(end, axis.input)};
    averages.windows.push_back({inputs, divisor.value_or(count_include_pad ? end - begin : inputs.size())});
  }
  return averages;
}

AveragingAxis adaptive_averages(int64_t input, int64_t output) {
  AveragingAxis averages = {input, {}};
  for (int64_t i = 0; i < output; ++i) {
    const Range inputs = {i * input / output, ceil_div((i + 1) * input, output)};
    averages.windows.push_back({inputs, inputs.size()});
  }
  return averages;
}

}  // namespace
}  // namespace detail

Tensor avg_pool2d(const Tensor& input, Size2d kernel_size, const AvgPool2dOptions& options) {
  const detail::Windows windows = detail::slide_pooling_windows(
      "avg_pool2d", input,
      {kernel_size, options.stride.value_or(kernel_size), options.padding, 1, options.ceil_mode});
  const std::optional<int64_t> divisor = options.divisor_override;
  detail::check(divisor != 0, "avg_pool2d: divisor_override must not be 0");
  autograd::Op op = {.name = "avg_pool2d", .inputs = {input}, .attributes = windows.attributes()};
  op.attributes.push_back({"ceil_mode", int64_t{options.ceil_mode}});
  op.attributes.push_back({"count_include_pad", int64_t{options.count_include_pad}});
  if (divisor) op.attributes.push_back({"divisor_override", *divisor});
  return detail::average_windows(
      op, detail::sliding_averages(windows.rows, options.count_include_pad, divisor),
      detail::sliding_averages(windows.columns, options.count_include_pad, divisor ? 1 : divisor));
}

Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output_size) {
  detail::check_images("adaptive_avg_pool2d", input);
  const Shape size = {output_size.height, output_size.width};
  detail::check(
      std::min(size[0], size[1]) >= 1 && std::max(size[0], size[1]) <= detail::largest_window_option,
      "adaptive_avg_pool2d: the output size is {}, but must be from 1 to {}", size,
      detail::largest_window_option);
  return detail::average_windows(
      {.name = "adaptive_avg_pool2d", .inputs = {input}, .attributes = {{"output_size", size}}},
      detail::adaptive_averages(input.size(-2), size[0]), detail::adaptive_averages(input.size(-1), size[1]));
}

Tensor global_avg_pool2d(const Tensor& input) { return adaptive_avg_pool2d(input, 1); }

}  // namespace reelgrad

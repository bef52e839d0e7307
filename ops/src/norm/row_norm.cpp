// Group, layer and instance norm. They differ only in which values make a row, the unit that is normalised.

#include "ops/src/norm/kernels/row_norm.h"

#include <reelgrad/ops/batch_norm.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/normalization.h>
#include <reelgrad/ops/reduce.h>

#include "core/src/op_timer.h"
#include "ops/src/fusion/gradient_plan.h"
#include "ops/src/norm/kernels/pixel_norm.h"
#include "ops/src/rule.h"

namespace reelgrad {
namespace detail {
namespace {

/// A contiguous weight or bias for the kernels, with `neutral` values if the caller gave none.
Tensor affine_or(double neutral, const Tensor& given, const kernels::NormRows& rows, DType dtype) {
  return given.defined() ? packed("normalisation", given)
                         : full({rows.groups * rows.channels}, neutral, {.dtype = dtype});
}

struct RowNormRule {
  enum : std::uint8_t { saved_input, saved_weight, saved_mean, saved_invstd };

  std::string name;
  kernels::NormRows rows;
  double eps;
  std::optional<Placement> pixels = {};  // if the rows were the pixels of images in the lanes

  Gradients operator()(const BackwardContext& context) const {
    if (context.grad().numel() == 0)
      return {zeros_like(context.grad()), zeros_for(context, 1), zeros_for(context, 2)};
    Gradients gradients = is_grad_enabled() ? recorded(context) : pixels ? in_lanes(context) : fused(context);
    for (const std::size_t i : {1, 2})
      gradients[i] = context.needs_grad(i) ? sum(gradients[i], 0).reshape(input_shape(context, i)) : Tensor();
    return gradients;
  }

  static Tensor zeros_for(const BackwardContext& context, std::size_t input) {
    return context.needs_grad(input) ? zeros(input_shape(context, input), {.dtype = context.grad().dtype()})
                                     : Tensor();
  }

  // All leave the gradients of the weight and the bias as parts, to be summed over the first dimension.

  Gradients fused(const BackwardContext& context) const {
    const Tensor input = context.saved(saved_input);
    const OpTimer timer(name + " gradient", input, {}, {.bytes = 3 * size_in_bytes(input)});
    const bool interleaved = rows.interleaved > 1;
    Tensor dx = context.needs_grad(0) && !interleaved ? reusable_gradient(context) : Tensor();
    if (context.needs_grad(0) && !dx.defined()) dx = empty_like(input);
    if (dx.defined() && interleaved) dx = raw_view(dx, input.shape(), input.strides());
    const Tensor x = interleaved ? input : packed(name, input), dy = packed(name, context.grad());
    const Tensor weight = affine_or(1, context.saved(saved_weight), rows, x.dtype());
    const Tensor mean = context.saved(saved_mean), invstd = context.saved(saved_invstd);
    const Tensor weight_parts = empty({kernels::row_norm_parts(rows), weight.numel()}, {.dtype = x.dtype()});
    const Tensor bias_parts = empty_like(weight_parts);
    with_float_type(x.dtype(), [&]<class T>(T) {
      kernels::row_norm_gradients<T>(
          rows, {x.data<T>(), weight.data<T>(), mean.data<T>(), invstd.data<T>(), dy.data<T>(),
                 mutable_data_or_null<T>(dx), writable<T>(weight_parts), writable<T>(bias_parts)});
    });
    return {dx, weight_parts, bias_parts};
  }

  Gradients in_lanes(const BackwardContext& context) const {
    const Values x = readable(context.saved(saved_input), pixels->axis),
                 dy = values_of(context.grad(), pixels->axis);
    const Tensor weight = affine_or(1, context.saved(saved_weight), rows, float32);
    const Tensor weight_parts =
        empty({kernels::pixel_norm_parts(layout_of(context.grad().shape(), pixels->axis)), rows.channels});
    const Tensor bias_parts = empty_like(weight_parts);
    std::optional<GradientPlan> plan;
    if (context.needs_grad(0)) plan.emplace(context, 0, *pixels);
    const OpTimer timer(name + " gradient", context.grad(), {}, {.bytes = 3 * size_in_bytes(context.grad())});
    kernels::pixel_norm_gradients(
        {x.input(), dy.input(), weight.data<float>(), context.saved(saved_mean).data<float>(),
         context.saved(saved_invstd).data<float>(), plan ? &plan->output() : nullptr,
         writable<float>(weight_parts), writable<float>(bias_parts)});
    return {plan ? plan->deliver() : Tensor(), weight_parts, bias_parts};
  }

  /// For second derivatives.
  Gradients recorded(const BackwardContext& context) const {
    const Shape shape = {-1, rows.groups, rows.channels, rows.plane};
    const auto row_mean = [](const Tensor& values) { return mean(values, {2, 3}, {.keepdim = true}); };
    const Tensor x = context.saved(saved_input).reshape(shape), dy = context.grad().reshape(shape);
    const Tensor centred = x - row_mean(x), invstd = 1 / sqrt(row_mean(centred * centred) + eps);
    const Tensor xhat = centred * invstd, weight = context.saved(saved_weight);
    const Tensor g = weight.defined() ? dy * weight.reshape({rows.groups, rows.channels, 1}) : dy;
    const Tensor dx = invstd * (g - row_mean(g) - xhat * row_mean(g * xhat));
    return {dx.reshape(context.grad().shape()), sum(dy * xhat, 3), sum(dy, 3)};
  }
};

struct NormalizedRows {
  Tensor output;
  Tensor mean, invstd;  // [rows]
};

/// The inputs of `op` are the input, the weight and the bias.
NormalizedRows normalize_rows(autograd::Op op, const kernels::NormRows& rows, double eps,
                              bool over_last_dim = false) {
  check(eps >= 0, "{}: eps is {}, but must not be negative", op.name, eps);
  const Tensor input = op.inputs[0];
  const OpTimer timer(op.name, input, {}, {.bytes = 2 * size_in_bytes(input)});
  const Tensor weight = affine_or(1, op.inputs[1], rows, input.dtype());
  const Tensor bias = affine_or(0, op.inputs[2], rows, input.dtype());
  const Tensor mean = empty({rows.rows}, {.dtype = input.dtype()}), invstd = empty_like(mean);
  RowNormRule rule = {op.name, rows, eps};
  Tensor output;
  if (over_last_dim && is_in_lanes(input, ChannelAxis::last)) {
    const ChannelAxis axis = rule.pixels.emplace(input, ChannelAxis::last).axis;
    const Values x = readable(input, axis);
    const Destination y(input.shape(), axis, true);
    kernels::pixel_norm(x.input(), weight.data<float>(), bias.data<float>(), eps, writable<float>(mean),
                        writable<float>(invstd), {.to = y.images()});
    output = y.tensor();
  } else {
    const Tensor x = rows.interleaved > 1 ? input : packed(op.name, input);
    output = empty_like(input);
    with_float_type(x.dtype(), [&]<class T>(T) {
      if (x.numel() == 0) return;
      kernels::row_norm<T>(rows, {x.data<T>(), weight.data<T>(), bias.data<T>(), eps, writable<T>(output),
                                  writable<T>(mean), writable<T>(invstd)});
    });
  }
  op.saved = {input, op.inputs[1], mean, invstd};
  op.attributes.push_back({"eps", eps});
  return {autograd::record(op, output, rule), mean, invstd};
}

/// Each of the optional `operands` has the dtype of `input`, and `shape`.
void check_norm_operands(std::string_view op, const Tensor& input, const Shape& shape,
                         std::initializer_list<std::pair<std::string_view, Tensor>> operands) {
  for (const auto& [name, operand] : operands) {
    if (!operand.defined()) continue;
    check_same_dtype(op, name, operand, input);
    check(operand.shape() == shape, "{}: {} is {}, but input {} needs {}", op, name, operand.shape(),
          input.shape(), shape);
  }
}

/// The product of the sizes from dimension `first` to the one before `end`.
int64_t elements_in(const Tensor& input, int64_t first, int64_t end) {
  return Shape(std::span(input.shape().begin() + first, end - first)).numel();
}

/// The pixels of each image if `input` is a contiguous [N, C, ...] with C permuted to the end, or else 1.
int64_t interleaved_rows(const Tensor& input) {
  if (input.dim() < 3 || input.is_contiguous()) return 1;
  Shape shape = input.shape(), strides = input.strides();
  for (Shape* list : {&shape, &strides}) std::rotate(list->begin() + 1, list->end() - 1, list->end());
  return raw_view(input, shape, strides).is_contiguous() ? elements_in(input, 1, input.dim() - 1) : 1;
}

}  // namespace
}  // namespace detail

Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  double eps) {
  detail::check_floating("group_norm", "input", input);
  detail::check(input.dim() >= 2, "group_norm: input {} must be [N, C, ...]", input.shape());
  const int64_t channels = input.size(1);
  detail::check(num_groups > 0 && num_groups <= channels && channels % num_groups == 0,
                "group_norm: num_groups={} does not divide the {} channels of input {}", num_groups, channels,
                input.shape());
  detail::check_norm_operands("group_norm", input, {channels}, {{"weight", weight}, {"bias", bias}});
  const kernels::NormRows rows = {input.size(0) * num_groups, num_groups, channels / num_groups,
                                  detail::elements_in(input, 2, input.dim())};
  return detail::normalize_rows({.name = "group_norm",
                                 .inputs = {input, weight, bias},
                                 .attributes = {{"num_groups", num_groups}}},
                                rows, eps)
      .output;
}

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  detail::check_floating("layer_norm", "input", input);
  const int64_t first = input.dim() - normalized_shape.size();
  detail::check(
      !normalized_shape.empty() && first >= 0 &&
          std::equal(normalized_shape.begin(), normalized_shape.end(), input.shape().begin() + first),
      "layer_norm: normalized_shape {} must be the last sizes of input {}", normalized_shape, input.shape());
  detail::check_norm_operands("layer_norm", input, normalized_shape, {{"weight", weight}, {"bias", bias}});
  const kernels::NormRows rows = {
      .rows = detail::elements_in(input, 0, first),
      .channels = normalized_shape.numel(),
      .interleaved = normalized_shape.size() == 1 ? detail::interleaved_rows(input) : 1};
  return detail::normalize_rows({.name = "layer_norm",
                                 .inputs = {input, weight, bias},
                                 .attributes = {{"normalized_shape", normalized_shape}}},
                                rows, eps, normalized_shape.size() == 1)
      .output;
}

Tensor instance_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                     const Tensor& weight, const Tensor& bias, const InstanceNormOptions& options) {
  detail::check_floating("instance_norm", "input", input);
  detail::check(input.dim() >= 3 && input.size(1) > 0,
                "instance_norm: input {} must be [N, C, ...], with channels and spatial dimensions",
                input.shape());
  const int64_t channels = input.size(1), plane = detail::elements_in(input, 2, input.dim());
  detail::check_norm_operands(
      "instance_norm", input, {channels},
      {{"running_mean", running_mean}, {"running_var", running_var}, {"weight", weight}, {"bias", bias}});
  detail::check(running_mean.defined() == running_var.defined(),
                "instance_norm: give both running_mean and running_var, or neither");
  if (!options.use_input_stats) {
    detail::check(running_mean.defined(), "instance_norm: use_input_stats=false needs running statistics");
    return batch_norm(input, running_mean, running_var, weight, bias, {.eps = options.eps});
  }
  detail::check(plane > 1, "instance_norm: input {} must have more than one value in each plane",
                input.shape());
  const detail::NormalizedRows result =
      detail::normalize_rows({.name = "instance_norm", .inputs = {input, weight, bias}},
                             {input.size(0) * channels, channels, 1, plane}, options.eps);
  if (running_mean.defined() && input.size(0) > 0) {
    const auto guard = no_grad();
    const auto update = [&](const Tensor& running, const Tensor& of_planes) {
      const Tensor of_batch = mean(of_planes.reshape({-1, channels}), 0);
      detail::copy_into(running, (1 - options.momentum) * running + options.momentum * of_batch);
    };
    const double unbiased = static_cast<double>(plane) / static_cast<double>(plane - 1);
    update(running_mean, result.mean);
    update(running_var, clamp(1 / (result.invstd * result.invstd) - options.eps, 0) * unbiased);
  }
  return result.output;
}

}  // namespace reelgrad

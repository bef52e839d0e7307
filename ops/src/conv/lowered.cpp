// Convolutions that run on the 2-D kernels. In a 3-D one, each output slice is an image of the batch, and the
// kD input slices that it reads are further channels. The weight needs only another shape for that.

#include <reelgrad/ops/conv.h>

#include <array>

#include "core/src/kernels/copy.h"
#include "core/src/op_timer.h"
#include "core/src/parallel.h"
#include "ops/src/conv/operands.h"
#include "ops/src/rule.h"

namespace reelgrad {
namespace detail {
namespace {

/// Between volumes [N, C, D, H, W] and images [N * oD, C * kD, H, W]. Unfolding copies slices and folding
/// sums them, so the two are each other's gradient.
struct DepthUnfolding {
  kernels::WindowAxis depth;
  Shape volumes;

  template <class T>
  void move_slices(bool fold, const T* from, T* to) const {
    const int64_t channels = volumes[1], plane = volumes[3] * volumes[4], volume = depth.input * plane;
    const StridedLoop<2> whole_slice({plane}, {Shape{1}, Shape{1}});
    const int64_t grain = rows_per_task(depth.output * depth.kernel * plane);
    parallel_ranges(volumes[0] * channels, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        if (fold) std::fill_n(to + i * volume, volume, T{0});
        for (int64_t window = 0; window < depth.output; ++window) {
          int64_t image =
              ((i / channels * depth.output + window) * channels + i % channels) * depth.kernel * plane;
          for (int64_t tap = 0; tap < depth.kernel; ++tap, image += plane) {
            const int64_t position = depth.position(window, tap), slice = i * volume + position * plane;
            if (!depth.inside(position)) {
              if (!fold) std::fill_n(to + image, plane, T{0});
            } else if (fold) {
              kernels::accumulate(whole_slice, to + slice, from + image);
            } else {
              std::copy_n(from + slice, plane, to + image);
            }
          }
        }
      }
    });
  }

  Tensor apply(const Tensor& input, bool fold) const {
    const char* name = fold ? "fold_depth" : "unfold_depth";
    const Shape images = {volumes[0] * depth.output, volumes[1] * depth.kernel, volumes[3], volumes[4]};
    const Tensor output = empty(fold ? volumes : images, {.dtype = input.dtype()});
    const OpTimer timer(name, input, {}, {.bytes = size_in_bytes(input) + size_in_bytes(output)});
    const Tensor x = packed(name, input);
    with_float_type(x.dtype(), [&]<class T>(T) { move_slices(fold, x.data<T>(), writable<T>(output)); });
    return autograd::record({.name = name, .inputs = {input}}, output,
                            [*this, fold](const BackwardContext& context) -> Gradients {
                              return {apply(context.grad(), !fold)};
                            });
  }
};

template <class Options>
std::array<AxisOptions, 3> volume_axes(const Tensor& weight, const Options& o) {
  return {{{weight.size(2), o.stride.depth, o.padding.depth, o.dilation.depth},
           {weight.size(3), o.stride.height, o.padding.height, o.dilation.height},
           {weight.size(4), o.stride.width, o.padding.width, o.dilation.width}}};
}

/// Lets an export see one 3-D convolution in place of the ops that made `result`.
Tensor as_volume_op(autograd::Op op, const std::array<kernels::WindowAxis, 3>& axes, const Tensor& result) {
  if (result.requires_grad()) return result;
  Shape kernel, stride, padding, dilation;
  for (const kernels::WindowAxis& axis : axes) {
    kernel.push_back(axis.kernel), stride.push_back(axis.stride), dilation.push_back(axis.dilation);
    padding.push_back(axis.pad_before), padding.push_back(axis.pad_after);
  }
  op.attributes.insert(
      op.attributes.end(),
      {{"kernel_size", kernel}, {"stride", stride}, {"padding", padding}, {"dilation", dilation}});
  return autograd::record(op, result, nullptr);
}

}  // namespace
}  // namespace detail

Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias, const Conv3dOptions& options) {
  using detail::within_slice;
  detail::check_conv_operands("conv3d", input, weight, bias, options.groups, 3);
  std::array<kernels::WindowAxis, 3> axes;
  for (int64_t d = 0; d < 3; ++d)
    axes[d] =
        detail::slide_along_dim("conv3d", input.shape(), d - 3, detail::volume_axes(weight, options)[d]);
  if (input.dim() == 4) return conv3d(input.unsqueeze(0), weight, bias, options).squeeze(0);
  const Tensor slices =
      conv2d(detail::DepthUnfolding{axes[0], input.shape()}.apply(input, false), weight.flatten(1, 2), bias,
             {within_slice(options.stride), within_slice(options.padding), within_slice(options.dilation),
              options.groups});
  // Folding with a window of one slice only puts the channels back before the depth.
  const detail::DepthUnfolding transposition = {
      {axes[0].output, axes[0].output},
      {input.size(0), weight.size(0), axes[0].output, axes[1].output, axes[2].output}};
  return detail::as_volume_op(
      {.name = "conv3d", .inputs = {input, weight, bias}, .attributes = {{"groups", options.groups}}}, axes,
      transposition.apply(slices, true));
}

Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose3dOptions& options) {
  using detail::within_slice;
  constexpr const char* op = "conv_transpose3d";
  detail::check_conv_operands(op, input, weight, bias, options.groups, 3, true);
  const Shape extra = {options.output_padding.depth, options.output_padding.height,
                       options.output_padding.width};
  std::array<kernels::WindowAxis, 3> axes;
  for (int64_t d = 0; d < 3; ++d)
    axes[d] =
        detail::transposed_axis(op, input.shape(), d - 3, detail::volume_axes(weight, options)[d], extra[d]);
  if (input.dim() == 4) return conv_transpose3d(input.unsqueeze(0), weight, bias, options).squeeze(0);
  const detail::DepthUnfolding transposition = {{input.size(2), input.size(2)}, input.shape()};
  const Tensor slices = conv_transpose2d(
      transposition.apply(input, false), weight.flatten(1, 2), {},
      {within_slice(options.stride), within_slice(options.padding), within_slice(options.output_padding),
       options.groups, within_slice(options.dilation)});
  const Shape volumes = {input.size(0), weight.size(1) * options.groups, axes[0].input, axes[1].input,
                         axes[2].input};
  Tensor output = detail::DepthUnfolding{axes[0], volumes}.apply(slices, true);
  if (bias.defined()) output = std::move(output) + bias.reshape({-1, 1, 1, 1});
  return detail::as_volume_op({.name = op,
                               .inputs = {input, weight, bias},
                               .attributes = {{"groups", options.groups}, {"output_padding", extra}}},
                              axes, output);
}

Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose1dOptions& options) {
  constexpr std::string_view op = "conv_transpose1d";
  detail::check_conv_operands(op, input, weight, bias, options.groups, 1, true);
  detail::transposed_axis(op, input.shape(), -1,
                          {weight.size(2), options.stride, options.padding, options.dilation},
                          options.output_padding);
  const ConvTranspose2dOptions one_row = {{1, options.stride},
                                          {0, options.padding},
                                          {0, options.output_padding},
                                          options.groups,
                                          {1, options.dilation}};
  return conv_transpose2d(input.unsqueeze(-2), weight.unsqueeze(-2), bias, one_row).squeeze(-2);
}

}  // namespace reelgrad

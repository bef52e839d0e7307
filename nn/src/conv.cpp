#include <reelgrad/nn/conv.h>

#include <array>

#include "core/src/arithmetic.h"
#include "nn/src/settings.h"

namespace reelgrad::nn {
namespace {

/// [first, second / groups, kernel...].
Shape conv_weight_shape(std::string_view layer, int64_t first, int64_t second, int64_t groups, Shape kernel) {
  detail::check(groups > 0 && first > 0 && second > 0 && first % groups == 0 && second % groups == 0,
                "{}: the channel counts {} and {} must be positive multiples of groups={}", layer, second,
                first, groups);
  for (const int64_t size : kernel)
    detail::check(size > 0, "{}: kernel size {} must be positive", layer, kernel);
  kernel.insert(0, second / groups);
  kernel.insert(0, first);
  return kernel;
}

/// The amounts along one dimension, for a mode that pads before the convolution.
Padding1d explicit_padding(Padding1d padding, int64_t kernel, int64_t stride, int64_t dilation) {
  if (!padding.same) return padding;
  detail::check(stride == 1, "a convolution with same padding needs stride 1, but has {}", stride);
  const int64_t total = dilation * (kernel - 1);
  return {total / 2, total - total / 2};
}

template <class Options, class Kernel>
Settings conv_settings(int64_t in_channels, int64_t out_channels, Kernel kernel_size,
                       const Options& options) {
  return Settings(fmt::format("{}, {}", in_channels, out_channels))
      .add("kernel_size", kernel_size)
      .add_unless("stride", options.stride, 1)
      .add_unless("padding", options.padding, 0)
      .add_unless("dilation", options.dilation, 1)
      .add_unless("groups", options.groups, 1)
      .add_unless("bias", options.bias, true);
}

template <class Layer, class Kernel>
std::string describe_conv(const Layer& layer, Kernel kernel_size) {
  constexpr std::array<std::string_view, 4> modes = {"constant", "reflect", "replicate", "circular"};
  const auto& options = layer.options();
  return conv_settings(layer.weight().size(1) * options.groups, layer.weight().size(0), kernel_size, options)
      .add_unless("padding_mode", modes.at(static_cast<std::size_t>(options.padding_mode)), modes[0])
      .text();
}

template <class Layer, class Kernel>
std::string describe_transposed(const Layer& layer, Kernel kernel_size) {
  const auto& options = layer.options();
  return conv_settings(layer.weight().size(0), layer.weight().size(1) * options.groups, kernel_size, options)
      .add_unless("output_padding", options.output_padding, 0)
      .text();
}

Size3d volume_kernel(const Tensor& weight) { return {weight.size(2), weight.size(3), weight.size(4)}; }

}  // namespace

Conv1d::Conv1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size, const Conv1dOptions& options)
    : WeightedLayer(conv_weight_shape("Conv1d", out_channels, in_channels, options.groups, {kernel_size}),
                    options.bias, out_channels),
      options_(options) {}

Tensor Conv1d::forward(const Tensor& input) const {
  reelgrad::Conv1dOptions op = {options_.stride, options_.padding, options_.dilation, options_.groups};
  if (options_.padding_mode == PadMode::constant) return conv1d(input, weight(), bias(), op);
  const Padding1d ends =
      explicit_padding(std::exchange(op.padding, 0), weight().size(2), op.stride, op.dilation);
  return conv1d(pad(input, {ends.before, ends.after}, {.mode = options_.padding_mode}), weight(), bias(), op);
}

std::string Conv1d::extra_repr() const { return describe_conv(*this, weight().size(2)); }

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size, const Conv2dOptions& options)
    : WeightedLayer(conv_weight_shape("Conv2d", out_channels, in_channels, options.groups,
                                      {kernel_size.height, kernel_size.width}),
                    options.bias, out_channels),
      options_(options) {}

Tensor Conv2d::forward(const Tensor& input) const {
  reelgrad::Conv2dOptions op = {options_.stride, options_.padding, options_.dilation, options_.groups};
  if (options_.padding_mode == PadMode::constant) return conv2d(input, weight(), bias(), op);
  const Padding2d padding = std::exchange(op.padding, 0);
  const Padding1d rows =
      explicit_padding(padding.height, weight().size(2), op.stride.height, op.dilation.height);
  const Padding1d columns =
      explicit_padding(padding.width, weight().size(3), op.stride.width, op.dilation.width);
  return conv2d(
      pad(input, {columns.before, columns.after, rows.before, rows.after}, {.mode = options_.padding_mode}),
      weight(), bias(), op);
}

std::string Conv2d::extra_repr() const {
  return describe_conv(*this, Size2d(weight().size(2), weight().size(3)));
}

Conv3d::Conv3d(int64_t in_channels, int64_t out_channels, Size3d kernel_size, const Conv3dOptions& options)
    : WeightedLayer(conv_weight_shape("Conv3d", out_channels, in_channels, options.groups,
                                      {kernel_size.depth, kernel_size.height, kernel_size.width}),
                    options.bias, out_channels),
      options_(options) {}

Tensor Conv3d::forward(const Tensor& input) const {
  reelgrad::Conv3dOptions op = {options_.stride, options_.padding, options_.dilation, options_.groups};
  if (options_.padding_mode == PadMode::constant) return conv3d(input, weight(), bias(), op);
  const Padding3d padding = std::exchange(op.padding, 0);
  std::vector<int64_t> amounts;
  for (const auto& [sides, along] : {std::pair{padding.width, &Size3d::width},
                                     {padding.height, &Size3d::height},
                                     {padding.depth, &Size3d::depth}}) {
    const Padding1d ends =
        explicit_padding(sides, volume_kernel(weight()).*along, op.stride.*along, op.dilation.*along);
    amounts.insert(amounts.end(), {ends.before, ends.after});
  }
  return conv3d(pad(input, amounts, {.mode = options_.padding_mode}), weight(), bias(), op);
}

std::string Conv3d::extra_repr() const { return describe_conv(*this, volume_kernel(weight())); }

ConvTranspose1d::ConvTranspose1d(int64_t in_channels, int64_t out_channels, int64_t kernel_size,
                                 const ConvTranspose1dOptions& options)
    : WeightedLayer(
          conv_weight_shape("ConvTranspose1d", in_channels, out_channels, options.groups, {kernel_size}),
          options.bias, out_channels),
      options_(options) {}

Tensor ConvTranspose1d::forward(const Tensor& input) const {
  return conv_transpose1d(
      input, weight(), bias(),
      {options_.stride, options_.padding, options_.output_padding, options_.groups, options_.dilation});
}

std::string ConvTranspose1d::extra_repr() const { return describe_transposed(*this, weight().size(2)); }

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel_size,
                                 const ConvTranspose2dOptions& options)
    : WeightedLayer(conv_weight_shape("ConvTranspose2d", in_channels, out_channels, options.groups,
                                      {kernel_size.height, kernel_size.width}),
                    options.bias, out_channels),
      options_(options) {}

Tensor ConvTranspose2d::forward(const Tensor& input) const {
  return conv_transpose2d(
      input, weight(), bias(),
      {options_.stride, options_.padding, options_.output_padding, options_.groups, options_.dilation});
}

std::string ConvTranspose2d::extra_repr() const {
  return describe_transposed(*this, Size2d(weight().size(2), weight().size(3)));
}

ConvTranspose3d::ConvTranspose3d(int64_t in_channels, int64_t out_channels, Size3d kernel_size,
                                 const ConvTranspose3dOptions& options)
    : WeightedLayer(conv_weight_shape("ConvTranspose3d", in_channels, out_channels, options.groups,
                                      {kernel_size.depth, kernel_size.height, kernel_size.width}),
                    options.bias, out_channels),
      options_(options) {}

Tensor ConvTranspose3d::forward(const Tensor& input) const {
  return conv_transpose3d(
      input, weight(), bias(),
      {options_.stride, options_.padding, options_.output_padding, options_.groups, options_.dilation});
}

std::string ConvTranspose3d::extra_repr() const {
  return describe_transposed(*this, volume_kernel(weight()));
}

}  // namespace reelgrad::nn

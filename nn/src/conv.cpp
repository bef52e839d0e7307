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

// The entries along each spatial dimension.
template <class T>
std::vector<T> entries(T along_length) {
  return {along_length};
}
std::vector<int64_t> entries(Size2d size) { return {size.height, size.width}; }
std::vector<int64_t> entries(Size3d size) { return {size.depth, size.height, size.width}; }
std::vector<Padding1d> entries(Padding2d padding) { return {padding.height, padding.width}; }
std::vector<Padding1d> entries(const Padding3d& padding) {
  return {padding.depth, padding.height, padding.width};
}

template <class Options>
Settings conv_settings(int64_t in_channels, int64_t out_channels, const Shape& weight,
                       const Options& options) {
  Settings settings(fmt::format("{}, {}", in_channels, out_channels));
  const std::vector<int64_t> kernel(weight.begin() + 2, weight.end());
  return (kernel.size() == 1 ? settings.add("kernel_size", kernel[0]) : settings.add("kernel_size", kernel))
      .add_unless("stride", options.stride, 1)
      .add_unless("padding", options.padding, 0)
      .add_unless("dilation", options.dilation, 1)
      .add_unless("groups", options.groups, 1)
      .add_unless("bias", options.bias, true);
}

}  // namespace

template <int Dims>
Conv<Dims>::Conv(int64_t in_channels, int64_t out_channels, detail::SizeNd<Dims> kernel_size,
                 const ConvOptions<Dims>& options)
    : Conv::Spatial(conv_weight_shape(fmt::format("Conv{}d", Dims), out_channels, in_channels, options.groups,
                                      entries(kernel_size)),
                    options.bias, out_channels),
      options_(options) {}

template <int Dims>
Tensor Conv<Dims>::forward(const Tensor& input) const {
  const Tensor weight = this->weight(), bias = this->bias();
  auto [stride, padding, dilation, groups, has_bias, mode] = options_;
  Tensor x = input;
  if (mode != PadMode::constant) {
    const std::vector<Padding1d> sides = entries(std::exchange(padding, 0));
    std::vector<int64_t> amounts;
    for (int d = Dims - 1; d >= 0; --d) {
      const Padding1d ends =
          explicit_padding(sides[d], weight.size(2 + d), entries(stride)[d], entries(dilation)[d]);
      amounts.insert(amounts.end(), {ends.before, ends.after});
    }
    x = pad(input, amounts, {.mode = mode});
  }
  if constexpr (Dims == 1) return conv1d(x, weight, bias, {stride, padding, dilation, groups});
  if constexpr (Dims == 2) return conv2d(x, weight, bias, {stride, padding, dilation, groups});
  if constexpr (Dims == 3) return conv3d(x, weight, bias, {stride, padding, dilation, groups});
}

template <int Dims>
std::string Conv<Dims>::extra_repr() const {
  constexpr std::array<std::string_view, 4> modes = {"constant", "reflect", "replicate", "circular"};
  const Shape shape = this->weight().shape();
  return conv_settings(shape[1] * options_.groups, shape[0], shape, options_)
      .add_unless("padding_mode", modes.at(static_cast<std::size_t>(options_.padding_mode)), modes[0])
      .text();
}

template <int Dims>
ConvTranspose<Dims>::ConvTranspose(int64_t in_channels, int64_t out_channels,
                                   detail::SizeNd<Dims> kernel_size,
                                   const ConvTransposeOptions<Dims>& options)
    : ConvTranspose::Spatial(conv_weight_shape(fmt::format("ConvTranspose{}d", Dims), in_channels,
                                               out_channels, options.groups, entries(kernel_size)),
                             options.bias, out_channels),
      options_(options) {}

template <int Dims>
Tensor ConvTranspose<Dims>::forward(const Tensor& input) const {
  const detail::ForDims<Dims, reelgrad::ConvTranspose1dOptions, reelgrad::ConvTranspose2dOptions,
                        reelgrad::ConvTranspose3dOptions>
      op = {options_.stride, options_.padding, options_.output_padding, options_.groups, options_.dilation};
  if constexpr (Dims == 1) return conv_transpose1d(input, this->weight(), this->bias(), op);
  if constexpr (Dims == 2) return conv_transpose2d(input, this->weight(), this->bias(), op);
  if constexpr (Dims == 3) return conv_transpose3d(input, this->weight(), this->bias(), op);
}

template <int Dims>
std::string ConvTranspose<Dims>::extra_repr() const {
  const Shape shape = this->weight().shape();
  return conv_settings(shape[0], shape[1] * options_.groups, shape, options_)
      .add_unless("output_padding", options_.output_padding, 0)
      .text();
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;
template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

}  // namespace reelgrad::nn

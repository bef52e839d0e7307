#include "ops/src/conv/operands.h"

#include "core/src/check.h"

namespace reelgrad::detail {

void check_conv_operands(std::string_view op, const Tensor& input, const Tensor& weight, const Tensor& bias,
                         int64_t groups, int64_t spatial, bool transposed) {
  check_floating(op, "input", input);
  check_same_dtype(op, "weight", weight, input);
  check(input.dim() == spatial + 1 || input.dim() == spatial + 2,
        "{0}: input {1} must be [N, C, {2}] or [C, {2}]", op, input.shape(), spatial_names(spatial));
  check(weight.dim() == spatial + 2 && weight.numel() > 0,
        "{}: weight {} must have {} dimensions, none of them empty", op, weight.shape(), spatial + 2);
  for (int64_t d = -spatial; d < 0; ++d)
    check(input.size(d) > 0, "{}: input {} has no pixels", op, input.shape());
  check(groups > 0 && weight.size(0) % groups == 0,
        "{}: groups={} does not divide the first dimension of weight {}", op, groups, weight.shape());
  int64_t in_channels = weight.size(1) * groups, out_channels = weight.size(0);
  if (transposed) std::swap(in_channels, out_channels);
  check(input.size(-spatial - 1) == in_channels,
        "{}: input {} has {} channels, but weight {} with groups={} expects {}", op, input.shape(),
        input.size(-spatial - 1), weight.shape(), groups, in_channels);
  if (!bias.defined()) return;
  check_same_dtype(op, "bias", bias, input);
  check(bias.shape() == Shape{out_channels}, "{}: bias is {}, but weight {} with groups={} needs [{}]", op,
        bias.shape(), weight.shape(), groups, out_channels);
}

kernels::WindowAxis transposed_axis(std::string_view op, const Shape& input, int64_t dim,
                                    const AxisOptions& options, int64_t output_padding) {
  check_axis_options(op, dim, options);
  check(!options.padding.same, "{}: same padding is for convolutions that are not transposed", op);
  check(output_padding >= 0 && output_padding < std::max(options.stride, options.dilation),
        "{}: output padding {} must be from 0 to less than the stride {} or the dilation {}", op,
        output_padding, options.stride, options.dilation);
  kernels::WindowAxis axis = {0,
                              input[dim],
                              options.kernel,
                              options.stride,
                              options.dilation,
                              options.padding.before,
                              options.padding.after};
  axis.input = axis.span(axis.output) + output_padding - axis.pad_before - axis.pad_after;
  check(axis.input > 0, "{}: padding {} and {} leaves nothing of the output for input {} and kernel size {}",
        op, axis.pad_before, axis.pad_after, input, axis.kernel);
  return axis;
}

}  // namespace reelgrad::detail

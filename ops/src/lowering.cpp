#include "ops/src/lowering.h"

#include "core/src/check.h"

namespace reelgrad::detail {

void check_spatial_input(std::string_view op, const Tensor& input, int64_t spatial) {
  check_floating(op, "input", input);
  check(input.dim() == spatial + 1 || input.dim() == spatial + 2,
        "{0}: input {1} must be [N, C, {2}] or [C, {2}]", op, input.shape(), spatial_names(spatial));
  for (int64_t d = -spatial - 1; d < 0; ++d)
    check(input.size(d) > 0, "{}: input {} is empty in a dimension other than the batch", op, input.shape());
}

void check_axis_options(std::string_view op, int64_t dim, const AxisOptions& options) {
  const auto check_range = [&](std::string_view name, int64_t value, int64_t least) {
    check(value >= least && value <= largest_window_option,
          "{}: {} is {} along dimension {}, but must be from {} to {}", op, name, value, dim, least,
          largest_window_option);
  };
  check_range("kernel size", options.kernel, 1);
  check_range("stride", options.stride, 1);
  check_range("dilation", options.dilation, 1);
  for (const int64_t side : {options.padding.before, options.padding.after}) check_range("padding", side, 0);
  check(!options.padding.same || options.stride == 1, "{}: same padding needs stride 1, but the stride is {}",
        op, options.stride);
}

kernels::WindowAxis slide_along_dim(std::string_view op, const Shape& input, int64_t dim,
                                    const AxisOptions& options) {
  check_axis_options(op, dim, options);
  const kernels::WindowAxis axis = slide_along(
      {input[dim], 0, options.kernel, options.stride, options.dilation}, options.padding, options.ceil_mode);
  check(axis.output > 0,
        "{}: dimension {} of input {} with padding {} and {} is smaller than the kernel {} with dilation {}",
        op, dim, input, axis.pad_before, axis.pad_after, axis.kernel, axis.dilation);
  return axis;
}

}  // namespace reelgrad::detail

#include "ops/src/windows.h"

#include "core/src/check.h"

namespace reelgrad::detail {
namespace {

Shape both_sizes(Size2d size) { return {size.height, size.width}; }

Shape four_sides(const Padding2d& padding) {
  return {padding.height.before, padding.height.after, padding.width.before, padding.width.after};
}

}  // namespace

kernels::WindowAxis slide_along(kernels::WindowAxis axis, Padding1d padding, bool ceil_mode) {
  axis.pad_before = padding.same ? (axis.extent() - 1) / 2 : padding.before;
  axis.pad_after = padding.same ? axis.extent() / 2 : padding.after;
  const int64_t room =
      axis.input + axis.pad_before + axis.pad_after - axis.extent() + (ceil_mode ? axis.stride - 1 : 0);
  axis.output = room < 0 ? 0 : room / axis.stride + 1;
  if (ceil_mode && axis.position(axis.output - 1) >= axis.input)
    --axis.output;  // it would start past the input
  return axis;
}

Shape Windows::output_shape(Shape input) const {
  input[input.size() - 2] = rows.output;
  input[input.size() - 1] = columns.output;
  return input;
}

std::vector<autograd::Attribute> Windows::attributes() const {
  return {{"kernel_size", Shape{rows.kernel, columns.kernel}},
          {"stride", Shape{rows.stride, columns.stride}},
          {"padding", Shape{rows.pad_before, rows.pad_after, columns.pad_before, columns.pad_after}},
          {"dilation", Shape{rows.dilation, columns.dilation}}};
}

void check_images(std::string_view op, const Tensor& input) {
  check_floating(op, "input", input);
  check(input.dim() == 3 || input.dim() == 4, "{}: input {} must be [N, C, H, W] or [C, H, W]", op,
        input.shape());
  check(input.size(-3) > 0 && input.size(-2) > 0 && input.size(-1) > 0,
        "{}: input {} is empty in a dimension other than the batch", op, input.shape());
}

void check_window_options(std::string_view op, const WindowOptions& options) {
  const auto check_range = [&](std::string_view name, const Shape& values, int64_t least) {
    for (const int64_t value : values) {
      check(value >= least && value <= largest_window_option, "{}: {} is {}, but must be from {} to {}", op,
            name, values, least, largest_window_option);
    }
  };
  check_range("kernel size", both_sizes(options.kernel), 1);
  check_range("stride", both_sizes(options.stride), 1);
  check_range("dilation", both_sizes(options.dilation), 1);
  check_range("padding", four_sides(options.padding), 0);
  check((!options.padding.height.same || options.stride.height == 1) &&
            (!options.padding.width.same || options.stride.width == 1),
        "{}: same padding needs stride 1, but the stride is {}", op, both_sizes(options.stride));
}

Windows slide_windows(std::string_view op, const Shape& input, const WindowOptions& options) {
  check_window_options(op, options);
  const Windows windows = {slide_along({input[input.size() - 2], 0, options.kernel.height,
                                        options.stride.height, options.dilation.height},
                                       options.padding.height, options.ceil_mode),
                           slide_along({input[input.size() - 1], 0, options.kernel.width,
                                        options.stride.width, options.dilation.width},
                                       options.padding.width, options.ceil_mode)};
  check(windows.rows.output > 0 && windows.columns.output > 0,
        "{}: input {} with padding {} is smaller than the kernel {} with dilation {}", op, input,
        four_sides(options.padding), both_sizes(options.kernel), both_sizes(options.dilation));
  return windows;
}

bool every_window_meets_input(const kernels::WindowAxis& axis) {
  bool meets = std::max(axis.pad_before, axis.pad_after) < axis.extent();
  for (int64_t i = 0; i < axis.output && meets; ++i) meets = axis.inside(axis.first_inside(i));
  return meets;
}

Windows slide_pooling_windows(std::string_view op, const Tensor& input, const WindowOptions& options) {
  check_images(op, input);
  const Windows windows = slide_windows(op, input.shape(), options);
  for (const kernels::WindowAxis& axis : {windows.rows, windows.columns}) {
    check(every_window_meets_input(axis),
          "{}: padding {} is too much for kernel {} with dilation {}: a window could miss input {}", op,
          four_sides(options.padding), both_sizes(options.kernel), both_sizes(options.dilation),
          input.shape());
  }
  return windows;
}

}  // namespace reelgrad::detail

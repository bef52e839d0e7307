#pragma once

// From the options of a windowed op to its geometry.

#include <reelgrad/autograd/function.h>
#include <reelgrad/ops/window.h>

#include <string_view>

#include "ops/src/kernels/window_axis.h"

namespace reelgrad::detail {

/// The limit of a kernel size, stride, dilation or padding, far above any use. It keeps the arithmetic in
/// range.
inline constexpr int64_t largest_window_option = 1 << 20;

struct WindowOptions {
  Size2d kernel;
  Size2d stride;
  Padding2d padding;
  Size2d dilation = 1;
  bool ceil_mode = false;
};

struct Windows {
  kernels::WindowAxis rows;
  kernels::WindowAxis columns;

  /// `input` with its last two sizes replaced by the output's.
  Shape output_shape(Shape input) const;
  /// kernel_size, stride, padding (top, bottom, left, right) and dilation, for the tape.
  std::vector<autograd::Attribute> attributes() const;
};

/// The input is floating-point, [N, C, H, W] or [C, H, W], and only N may be 0.
void check_images(std::string_view op, const Tensor& input);
void check_window_options(std::string_view op, const WindowOptions& options);
/// Completes an axis that has its input, kernel, stride and dilation. The output is 0 if the window does not
/// fit.
kernels::WindowAxis slide_along(kernels::WindowAxis axis, Padding1d padding, bool ceil_mode);
/// Checks the options, and slides the window over the last two dimensions of `input`.
Windows slide_windows(std::string_view op, const Shape& input, const WindowOptions& options);
/// The same, and checks that each window has an element of the input.
Windows slide_pooling_windows(std::string_view op, const Tensor& input, const WindowOptions& options);
bool every_window_meets_input(const kernels::WindowAxis& axis);

}  // namespace reelgrad::detail

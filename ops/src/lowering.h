#pragma once

// What the 1-D and 3-D windowed ops share. They run as 2-D ones, and check first, so that errors show the
// caller's own shapes.

#include "ops/src/windows.h"

namespace reelgrad::detail {

struct AxisOptions {
  int64_t kernel;
  int64_t stride;
  Padding1d padding;
  int64_t dilation = 1;
  bool ceil_mode = false;
};

inline Size2d within_slice(Size3d size) { return {size.height, size.width}; }
inline Padding2d within_slice(const Padding3d& padding) { return {padding.height, padding.width}; }

inline const char* spatial_names(int64_t count) { return count == 1 ? "L" : count == 2 ? "H, W" : "D, H, W"; }

/// The input is floating-point, [N, C] or [C] and `spatial` dimensions, and only N may be 0.
void check_spatial_input(std::string_view op, const Tensor& input, int64_t spatial);
/// Checks the options, which are for dimension `dim`, counted from the last.
void check_axis_options(std::string_view op, int64_t dim, const AxisOptions& options);
/// Checks them too, and slides the window along that dimension of `input`.
kernels::WindowAxis slide_along_dim(std::string_view op, const Shape& input, int64_t dim,
                                    const AxisOptions& options);

}  // namespace reelgrad::detail

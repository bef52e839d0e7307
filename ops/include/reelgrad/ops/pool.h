#pragma once

#include <reelgrad/core/tensor.h>
#include <reelgrad/ops/reduce.h>
#include <reelgrad/ops/window.h>

#include <optional>

// Inputs are [N, C, H, W] or [C, H, W]. The padding on each side is at most the window's extent less one.
namespace reelgrad {

struct MaxPool2dOptions {
  /// The kernel size if left out.
  std::optional<Size2d> stride = {};
  Padding2d padding = 0;
  Size2d dilation = 1;
  bool ceil_mode = false;
};

/// A NaN wins its window. Of equal values the first wins, and gets the gradient.
Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options = {});

/// An index is row * W + column in the input.
ValuesAndIndices max_pool2d_with_indices(const Tensor& input, Size2d kernel_size,
                                         const MaxPool2dOptions& options = {});

struct AvgPool2dOptions {
  /// The kernel size if left out.
  std::optional<Size2d> stride = {};
  Padding2d padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  /// Divide every sum by this rather than by the size of its window.
  std::optional<std::int64_t> divisor_override = {};
};

Tensor avg_pool2d(const Tensor& input, Size2d kernel_size, const AvgPool2dOptions& options = {});

Tensor adaptive_avg_pool2d(const Tensor& input, Size2d output_size);
/// The mean of each plane, as [N, C, 1, 1].
Tensor global_avg_pool2d(const Tensor& input);

}  // namespace reelgrad

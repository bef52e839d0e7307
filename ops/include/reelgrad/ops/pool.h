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

struct MaxPool1dOptions {
  std::optional<std::int64_t> stride = {};
  Padding1d padding = 0;
  std::int64_t dilation = 1;
  bool ceil_mode = false;
};

struct AvgPool1dOptions {
  std::optional<std::int64_t> stride = {};
  Padding1d padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

struct MaxPool3dOptions {
  std::optional<Size3d> stride = {};
  Padding3d padding = 0;
  Size3d dilation = 1;
  bool ceil_mode = false;
};

struct AvgPool3dOptions {
  std::optional<Size3d> stride = {};
  Padding3d padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
  std::optional<std::int64_t> divisor_override = {};
};

Tensor adaptive_max_pool2d(const Tensor& input, Size2d output_size);
ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& input, Size2d output_size);

// The same for [N, C, L] or [C, L].
Tensor max_pool1d(const Tensor& input, std::int64_t kernel_size, const MaxPool1dOptions& options = {});
ValuesAndIndices max_pool1d_with_indices(const Tensor& input, std::int64_t kernel_size,
                                         const MaxPool1dOptions& options = {});
Tensor avg_pool1d(const Tensor& input, std::int64_t kernel_size, const AvgPool1dOptions& options = {});
Tensor adaptive_avg_pool1d(const Tensor& input, std::int64_t output_size);
Tensor adaptive_max_pool1d(const Tensor& input, std::int64_t output_size);
ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& input, std::int64_t output_size);

// The same for [N, C, D, H, W] or [C, D, H, W]. An index counts in row-major order of [D, H, W].
Tensor max_pool3d(const Tensor& input, Size3d kernel_size, const MaxPool3dOptions& options = {});
ValuesAndIndices max_pool3d_with_indices(const Tensor& input, Size3d kernel_size,
                                         const MaxPool3dOptions& options = {});
Tensor avg_pool3d(const Tensor& input, Size3d kernel_size, const AvgPool3dOptions& options = {});
Tensor adaptive_avg_pool3d(const Tensor& input, Size3d output_size);
Tensor adaptive_max_pool3d(const Tensor& input, Size3d output_size);
ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& input, Size3d output_size);

Tensor max_pool2d(const Tensor&, Size2d, UnnamedStride) = delete;
Tensor max_pool3d(const Tensor&, Size3d, UnnamedStride) = delete;
ValuesAndIndices max_pool2d_with_indices(const Tensor&, Size2d, UnnamedStride) = delete;
ValuesAndIndices max_pool3d_with_indices(const Tensor&, Size3d, UnnamedStride) = delete;
Tensor avg_pool2d(const Tensor&, Size2d, UnnamedStride) = delete;
Tensor avg_pool3d(const Tensor&, Size3d, UnnamedStride) = delete;

}  // namespace reelgrad

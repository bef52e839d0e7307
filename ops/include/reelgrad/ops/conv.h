#pragma once

#include <reelgrad/core/tensor.h>
#include <reelgrad/ops/window.h>

// The batch dimension N of an input may be left out. The bias, [K], may be undefined.
namespace reelgrad {

struct Conv2dOptions {
  Size2d stride = 1;
  Padding2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
};

/// input [N, C, H, W] and weight [K, C / groups, kH, kW] give [N, K, oH, oW].
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv2dOptions& options = {});

struct Conv1dOptions {
  std::int64_t stride = 1;
  Padding1d padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
};

/// input [N, C, L] and weight [K, C / groups, kL] give [N, K, oL].
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv1dOptions& options = {});

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  /// Taken off the output.
  Padding2d padding = 0;
  /// Added to the bottom and right of the output; less than the stride or the dilation.
  Size2d output_padding = 0;
  std::int64_t groups = 1;
  Size2d dilation = 1;
};

/// input [N, C, H, W] and weight [C, K / groups, kH, kW] give [N, K, oH, oW].
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose2dOptions& options = {});

struct Conv3dOptions {
  Size3d stride = 1;
  Padding3d padding = 0;
  Size3d dilation = 1;
  std::int64_t groups = 1;
};

struct ConvTranspose1dOptions {
  std::int64_t stride = 1;
  Padding1d padding = 0;
  std::int64_t output_padding = 0;
  std::int64_t groups = 1;
  std::int64_t dilation = 1;
};

struct ConvTranspose3dOptions {
  Size3d stride = 1;
  Padding3d padding = 0;
  Size3d output_padding = 0;
  std::int64_t groups = 1;
  Size3d dilation = 1;
};

/// input [N, C, D, H, W] and weight [K, C / groups, kD, kH, kW] give [N, K, oD, oH, oW].
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const Conv3dOptions& options = {});

/// input [N, C, L] and weight [C, K / groups, kL] give [N, K, oL].
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose1dOptions& options = {});

/// input [N, C, D, H, W] and weight [C, K / groups, kD, kH, kW] give [N, K, oD, oH, oW].
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTranspose3dOptions& options = {});

Tensor conv2d(const Tensor&, const Tensor&, const Tensor&, UnnamedStride) = delete;
Tensor conv3d(const Tensor&, const Tensor&, const Tensor&, UnnamedStride) = delete;
Tensor conv_transpose2d(const Tensor&, const Tensor&, const Tensor&, UnnamedStride) = delete;
Tensor conv_transpose3d(const Tensor&, const Tensor&, const Tensor&, UnnamedStride) = delete;

/// Whether float32 convolutions may use Winograd's algorithm, which is much faster and rounds a little more.
/// For the whole process; on unless `REELGRAD_WINOGRAD` turns it off.
void set_winograd_enabled(bool enabled);
bool is_winograd_enabled();

}  // namespace reelgrad

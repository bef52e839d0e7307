#pragma once

#include <reelgrad/nn/linear.h>
#include <reelgrad/ops/conv.h>
#include <reelgrad/ops/resize.h>

namespace reelgrad::nn {

struct Conv1dOptions {
  std::int64_t stride = 1;
  Padding1d padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// The constant is zero.
  PadMode padding_mode = PadMode::constant;
};

/// [N, in_channels, L] to [N, out_channels, oL].
class Conv1d final : public WeightedLayer {
 public:
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv1dOptions& options = {});

  const Conv1dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  Conv1dOptions options_;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Padding2d padding = 0;
  Size2d dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// The constant is zero.
  PadMode padding_mode = PadMode::constant;
};

/// [N, in_channels, H, W] to [N, out_channels, oH, oW].
class Conv2d final : public WeightedLayer {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
         const Conv2dOptions& options = {});

  const Conv2dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  Conv2dOptions options_;
};

struct Conv3dOptions {
  Size3d stride = 1;
  Padding3d padding = 0;
  Size3d dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// The constant is zero.
  PadMode padding_mode = PadMode::constant;
};

/// [N, in_channels, D, H, W] to [N, out_channels, oD, oH, oW].
class Conv3d final : public WeightedLayer {
 public:
  Conv3d(std::int64_t in_channels, std::int64_t out_channels, Size3d kernel_size,
         const Conv3dOptions& options = {});

  const Conv3dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  Conv3dOptions options_;
};

struct ConvTranspose1dOptions {
  std::int64_t stride = 1;
  Padding1d padding = 0;
  std::int64_t output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  std::int64_t dilation = 1;
};

/// [N, in_channels, L] to [N, out_channels, oL].
class ConvTranspose1d final : public WeightedLayer {
 public:
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
                  const ConvTranspose1dOptions& options = {});

  const ConvTranspose1dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  ConvTranspose1dOptions options_;
};

struct ConvTranspose2dOptions {
  Size2d stride = 1;
  Padding2d padding = 0;
  Size2d output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Size2d dilation = 1;
};

/// [N, in_channels, H, W] to [N, out_channels, oH, oW].
class ConvTranspose2d final : public WeightedLayer {
 public:
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
                  const ConvTranspose2dOptions& options = {});

  const ConvTranspose2dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  ConvTranspose2dOptions options_;
};

struct ConvTranspose3dOptions {
  Size3d stride = 1;
  Padding3d padding = 0;
  Size3d output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  Size3d dilation = 1;
};

/// [N, in_channels, D, H, W] to [N, out_channels, oD, oH, oW].
class ConvTranspose3d final : public WeightedLayer {
 public:
  ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels, Size3d kernel_size,
                  const ConvTranspose3dOptions& options = {});

  const ConvTranspose3dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  ConvTranspose3dOptions options_;
};

}  // namespace reelgrad::nn

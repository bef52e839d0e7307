#pragma once

#include <reelgrad/nn/linear.h>
#include <reelgrad/nn/spatial.h>
#include <reelgrad/ops/conv.h>
#include <reelgrad/ops/resize.h>

namespace reelgrad::nn {

template <int Dims>
struct ConvOptions {
  detail::SizeNd<Dims> stride = 1;
  detail::PaddingNd<Dims> padding = 0;
  detail::SizeNd<Dims> dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
  /// The constant is zero.
  PadMode padding_mode = PadMode::constant;
};

/// [N, in_channels, sizes...] to [N, out_channels, sizes...], with `Dims` sizes.
template <int Dims>
class Conv final : public detail::Spatial<Dims, WeightedLayer> {
 public:
  Conv(std::int64_t in_channels, std::int64_t out_channels, detail::SizeNd<Dims> kernel_size,
       const ConvOptions<Dims>& options = {});
  Conv(std::int64_t, std::int64_t, detail::SizeNd<Dims>, UnnamedStride) = delete;

  const ConvOptions<Dims>& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  ConvOptions<Dims> options_;
};

template <int Dims>
struct ConvTransposeOptions {
  detail::SizeNd<Dims> stride = 1;
  detail::PaddingNd<Dims> padding = 0;
  detail::SizeNd<Dims> output_padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  detail::SizeNd<Dims> dilation = 1;
};

/// With the same shapes.
template <int Dims>
class ConvTranspose final : public detail::Spatial<Dims, WeightedLayer> {
 public:
  ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, detail::SizeNd<Dims> kernel_size,
                const ConvTransposeOptions<Dims>& options = {});
  ConvTranspose(std::int64_t, std::int64_t, detail::SizeNd<Dims>, UnnamedStride) = delete;

  const ConvTransposeOptions<Dims>& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  ConvTransposeOptions<Dims> options_;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;
using Conv1dOptions = ConvOptions<1>;
using Conv2dOptions = ConvOptions<2>;
using Conv3dOptions = ConvOptions<3>;
using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;
using ConvTranspose1dOptions = ConvTransposeOptions<1>;
using ConvTranspose2dOptions = ConvTransposeOptions<2>;
using ConvTranspose3dOptions = ConvTransposeOptions<3>;

}  // namespace reelgrad::nn

#pragma once

#include <reelgrad/nn/spatial.h>
#include <reelgrad/ops/pool.h>

namespace reelgrad::nn {

/// What the poolings with a sliding window share.
template <int Dims, class Options>
class WindowPool : public detail::Spatial<Dims> {
 public:
  explicit WindowPool(detail::SizeNd<Dims> kernel_size, const Options& options = {})
      : kernel_size_(kernel_size), options_(options) {}
  WindowPool(detail::SizeNd<Dims>, UnnamedStride) = delete;

  detail::SizeNd<Dims> kernel_size() const { return kernel_size_; }
  const Options& options() const { return options_; }

 private:
  detail::SizeNd<Dims> kernel_size_;
  Options options_;
};

/// What the adaptive poolings share. With an output size of 1, they are global.
template <int Dims>
class AdaptivePool : public detail::Spatial<Dims> {
 public:
  explicit AdaptivePool(detail::SizeNd<Dims> output_size) : output_size_(output_size) {}

  detail::SizeNd<Dims> output_size() const { return output_size_; }
  std::string extra_repr() const override;

 private:
  detail::SizeNd<Dims> output_size_;
};

template <int Dims>
using MaxPoolOptions = detail::ForDims<Dims, MaxPool1dOptions, MaxPool2dOptions, MaxPool3dOptions>;

template <int Dims>
struct MaxPool final : WindowPool<Dims, MaxPoolOptions<Dims>> {
  using WindowPool<Dims, MaxPoolOptions<Dims>>::WindowPool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;
};

template <int Dims>
using AvgPoolOptions = detail::ForDims<Dims, AvgPool1dOptions, AvgPool2dOptions, AvgPool3dOptions>;

template <int Dims>
struct AvgPool final : WindowPool<Dims, AvgPoolOptions<Dims>> {
  using WindowPool<Dims, AvgPoolOptions<Dims>>::WindowPool;
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

template <int Dims>
struct AdaptiveMaxPool final : AdaptivePool<Dims> {
  using AdaptivePool<Dims>::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
};

template <int Dims>
struct AdaptiveAvgPool final : AdaptivePool<Dims> {
  using AdaptivePool<Dims>::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
};

using MaxPool1d = MaxPool<1>;
using MaxPool2d = MaxPool<2>;
using MaxPool3d = MaxPool<3>;
using AvgPool1d = AvgPool<1>;
using AvgPool2d = AvgPool<2>;
using AvgPool3d = AvgPool<3>;
using AdaptiveMaxPool1d = AdaptiveMaxPool<1>;
using AdaptiveMaxPool2d = AdaptiveMaxPool<2>;
using AdaptiveMaxPool3d = AdaptiveMaxPool<3>;
using AdaptiveAvgPool1d = AdaptiveAvgPool<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPool<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPool<3>;

}  // namespace reelgrad::nn

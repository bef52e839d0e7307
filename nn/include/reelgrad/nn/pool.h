#pragma once

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/pool.h>

namespace reelgrad::nn {

/// What the poolings with a sliding window share.
template <class Size, class Options>
class WindowPool : public Module {
 public:
  explicit WindowPool(Size kernel_size, const Options& options = {})
      : kernel_size_(kernel_size), options_(options) {}

  Size kernel_size() const { return kernel_size_; }
  const Options& options() const { return options_; }

 private:
  Size kernel_size_;
  Options options_;
};

/// What the adaptive poolings share. With an output size of 1, they are global.
template <class Size>
class AdaptivePool : public Module {
 public:
  explicit AdaptivePool(Size output_size) : output_size_(output_size) {}

  Size output_size() const { return output_size_; }

 private:
  Size output_size_;
};

class MaxPool1d final : public WindowPool<std::int64_t, MaxPool1dOptions> {
 public:
  using WindowPool::WindowPool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;
};

class MaxPool2d final : public WindowPool<Size2d, MaxPool2dOptions> {
 public:
  using WindowPool::WindowPool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;
};

class MaxPool3d final : public WindowPool<Size3d, MaxPool3dOptions> {
 public:
  using WindowPool::WindowPool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;
};

class AvgPool1d final : public WindowPool<std::int64_t, AvgPool1dOptions> {
 public:
  using WindowPool::WindowPool;
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

class AvgPool2d final : public WindowPool<Size2d, AvgPool2dOptions> {
 public:
  using WindowPool::WindowPool;
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

class AvgPool3d final : public WindowPool<Size3d, AvgPool3dOptions> {
 public:
  using WindowPool::WindowPool;
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

class AdaptiveMaxPool1d final : public AdaptivePool<std::int64_t> {
 public:
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;
};

class AdaptiveMaxPool2d final : public AdaptivePool<Size2d> {
 public:
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;
};

class AdaptiveMaxPool3d final : public AdaptivePool<Size3d> {
 public:
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;
};

class AdaptiveAvgPool1d final : public AdaptivePool<std::int64_t> {
 public:
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

class AdaptiveAvgPool2d final : public AdaptivePool<Size2d> {
 public:
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

class AdaptiveAvgPool3d final : public AdaptivePool<Size3d> {
 public:
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

}  // namespace reelgrad::nn

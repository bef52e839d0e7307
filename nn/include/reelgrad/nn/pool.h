#pragma once

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/pool.h>

namespace reelgrad::nn {

class MaxPool2d final : public Module {
 public:
  explicit MaxPool2d(Size2d kernel_size, const MaxPool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}

  Size2d kernel_size() const { return kernel_size_; }
  const MaxPool2dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  ValuesAndIndices forward_with_indices(const Tensor& input) const;
  std::string extra_repr() const override;

 private:
  Size2d kernel_size_;
  MaxPool2dOptions options_;
};

class AvgPool2d final : public Module {
 public:
  explicit AvgPool2d(Size2d kernel_size, const AvgPool2dOptions& options = {})
      : kernel_size_(kernel_size), options_(options) {}

  Size2d kernel_size() const { return kernel_size_; }
  const AvgPool2dOptions& options() const { return options_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  Size2d kernel_size_;
  AvgPool2dOptions options_;
};

/// With an output size of 1, global average pooling.
class AdaptiveAvgPool2d final : public Module {
 public:
  explicit AdaptiveAvgPool2d(Size2d output_size) : output_size_(output_size) {}

  Size2d output_size() const { return output_size_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  Size2d output_size_;
};

}  // namespace reelgrad::nn

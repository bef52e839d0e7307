#pragma once

// Normalisations that treat each sample by itself.

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/normalization.h>

namespace reelgrad::nn {

/// What the normalisations with a scale and a shift share.
class AffineNorm : public Module {
 public:
  // Each is undefined if the options left it out.
  Tensor weight() const { return registered("weight"); }
  Tensor bias() const { return registered("bias"); }

 protected:
  AffineNorm(const Shape& shape, bool has_weight, bool has_bias);
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

class GroupNorm final : public AffineNorm {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options = {});

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  std::int64_t num_groups_, num_channels_;
  GroupNormOptions options_;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

/// Over the last dimensions: `LayerNorm({64})`.
class LayerNorm final : public AffineNorm {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  Shape normalized_shape_;
  LayerNormOptions options_;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  /// Keep running statistics while training, and evaluate with them.
  bool track_running_stats = false;
};

/// What `InstanceNorm1d`, `InstanceNorm2d` and `InstanceNorm3d` share. The batch dimension may be left out.
class InstanceNorm : public AffineNorm {
 public:
  // Undefined unless they are tracked.
  Tensor running_mean() const { return registered("running_mean"); }
  Tensor running_var() const { return registered("running_var"); }

  Tensor forward(const Tensor& input) const final;
  std::string extra_repr() const override;

 protected:
  InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options, std::int64_t spatial_dims);

 private:
  std::int64_t num_features_, spatial_dims_;
  InstanceNormOptions options_;
};

class InstanceNorm1d final : public InstanceNorm {
 public:
  explicit InstanceNorm1d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNorm(num_features, options, 1) {}
};

class InstanceNorm2d final : public InstanceNorm {
 public:
  explicit InstanceNorm2d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNorm(num_features, options, 2) {}
};

class InstanceNorm3d final : public InstanceNorm {
 public:
  explicit InstanceNorm3d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNorm(num_features, options, 3) {}
};

class LocalResponseNorm final : public Module {
 public:
  explicit LocalResponseNorm(std::int64_t size, const LocalResponseNormOptions& options = {})
      : size_(size), options_(options) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  std::int64_t size_;
  LocalResponseNormOptions options_;
};

}  // namespace reelgrad::nn

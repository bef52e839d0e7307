#include <reelgrad/core/factory.h>
#include <reelgrad/nn/normalization.h>

#include "nn/src/settings.h"

namespace reelgrad::nn {
namespace {

void check_norm_channels(const Module& layer, const Tensor& input, std::int64_t channels) {
  if (input.dim() < 2 || input.size(1) == channels) return;
  detail::fail("{}: input {} has {} channels, but the layer has {}", layer.name(), input.shape(),
               input.size(1), channels);
}

}  // namespace

AffineNorm::AffineNorm(const Shape& shape, bool has_weight, bool has_bias) {
  if (has_weight) register_parameter("weight", ones(shape));
  if (has_bias) register_parameter("bias", zeros(shape));
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options)
    : AffineNorm({num_channels}, options.affine, options.affine),
      num_groups_(num_groups),
      num_channels_(num_channels),
      options_(options) {
  detail::check(num_groups > 0 && num_channels > 0 && num_channels % num_groups == 0,
                "GroupNorm: num_channels={} must be a positive multiple of num_groups={}", num_channels,
                num_groups);
}

Tensor GroupNorm::forward(const Tensor& input) const {
  check_norm_channels(*this, input, num_channels_);
  return group_norm(input, num_groups_, weight(), bias(), options_.eps);
}

std::string GroupNorm::extra_repr() const {
  return Settings(fmt::format("{}, {}", num_groups_, num_channels_))
      .add("eps", options_.eps)
      .add_unless("affine", options_.affine, true)
      .text();
}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : AffineNorm(normalized_shape, options.elementwise_affine, options.elementwise_affine && options.bias),
      normalized_shape_(normalized_shape),
      options_(options) {}

Tensor LayerNorm::forward(const Tensor& input) const {
  return layer_norm(input, normalized_shape_, weight(), bias(), options_.eps);
}

std::string LayerNorm::extra_repr() const {
  return Settings(reelgrad::to_string(normalized_shape_))
      .add("eps", options_.eps)
      .add_unless("elementwise_affine", options_.elementwise_affine, true)
      .add_unless("bias", options_.bias, true)
      .text();
}

InstanceNorm::InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options,
                           std::int64_t spatial_dims)
    : AffineNorm({num_features}, options.affine, options.affine),
      num_features_(num_features),
      spatial_dims_(spatial_dims),
      options_(options) {
  if (!options.track_running_stats) return;
  register_buffer("running_mean", zeros({num_features}));
  register_buffer("running_var", ones({num_features}));
  // PyTorch has this key, and never counts in it.
  register_buffer("num_batches_tracked", zeros({}, {.dtype = int64}), {.required = false});
}

Tensor InstanceNorm::forward(const Tensor& input) const {
  if (input.dim() == spatial_dims_ + 1) return forward(input.unsqueeze(0)).squeeze(0);
  if (input.dim() != spatial_dims_ + 2) {
    detail::fail("{}: input {} has {} dimensions, but must have {} or {}", name(), input.shape(), input.dim(),
                 spatial_dims_ + 1, spatial_dims_ + 2);
  }
  if (options_.affine || options_.track_running_stats) check_norm_channels(*this, input, num_features_);
  return instance_norm(input, running_mean(), running_var(), weight(), bias(),
                       {is_training() || !options_.track_running_stats, options_.momentum, options_.eps});
}

std::string InstanceNorm::extra_repr() const {
  return Settings(std::to_string(num_features_))
      .add("eps", options_.eps)
      .add_unless("momentum", options_.momentum, 0.1)
      .add_unless("affine", options_.affine, false)
      .add_unless("track_running_stats", options_.track_running_stats, false)
      .text();
}

Tensor LocalResponseNorm::forward(const Tensor& input) const {
  return local_response_norm(input, size_, options_);
}

std::string LocalResponseNorm::extra_repr() const {
  return fmt::format("{}, alpha={}, beta={}, k={}", size_, options_.alpha, options_.beta, options_.k);
}

}  // namespace reelgrad::nn

// The layers that each call one op.

#include <reelgrad/core/factory.h>
#include <reelgrad/nn/activation.h>
#include <reelgrad/nn/dropout.h>
#include <reelgrad/nn/reshape.h>
#include <reelgrad/ops/dropout.h>
#include <reelgrad/ops/softmax.h>

#include "nn/src/settings.h"

namespace reelgrad::nn {
namespace {

Tensor drop_channels(const Module& layer, const Tensor& input, double p, std::int64_t spatial_dims) {
  if (input.dim() == spatial_dims + 1)
    return dropout2d(input.unsqueeze(0), p, layer.is_training()).squeeze(0);
  if (input.dim() == spatial_dims + 2) return dropout2d(input, p, layer.is_training());
  detail::fail("{}: input {} must have {} or {} dimensions", layer.name(), input.shape(), spatial_dims + 1,
               spatial_dims + 2);
}

}  // namespace

Tensor ReLU6::forward(const Tensor& input) const { return hardtanh(input, 0, 6); }

Tensor ELU::forward(const Tensor& input) const { return elu(input, alpha_); }
std::string ELU::extra_repr() const { return fmt::format("alpha={}", alpha_); }

Tensor CELU::forward(const Tensor& input) const { return celu(input, alpha_); }
std::string CELU::extra_repr() const { return fmt::format("alpha={}", alpha_); }

Tensor Softplus::forward(const Tensor& input) const { return softplus(input, options_); }
std::string Softplus::extra_repr() const {
  return fmt::format("beta={}, threshold={}", options_.beta, options_.threshold);
}

PReLU::PReLU(std::int64_t num_parameters, double init) {
  detail::check(num_parameters > 0, "PReLU: num_parameters is {}, but must be positive", num_parameters);
  weight_ = register_parameter("weight", full({num_parameters}, init));
}
Tensor PReLU::forward(const Tensor& input) const { return prelu(input, weight_); }
std::string PReLU::extra_repr() const { return fmt::format("num_parameters={}", weight_.numel()); }

Tensor LeakyReLU::forward(const Tensor& input) const { return leaky_relu(input, negative_slope_); }
std::string LeakyReLU::extra_repr() const { return fmt::format("negative_slope={}", negative_slope_); }

Hardtanh::Hardtanh(double min_val, double max_val) : min_val_(min_val), max_val_(max_val) {
  detail::check(min_val < max_val, "Hardtanh: min_val {} must be below max_val {}", min_val, max_val);
}
Tensor Hardtanh::forward(const Tensor& input) const { return hardtanh(input, min_val_, max_val_); }
std::string Hardtanh::extra_repr() const { return fmt::format("min_val={}, max_val={}", min_val_, max_val_); }

Tensor GELU::forward(const Tensor& input) const { return gelu(input, options_); }
std::string GELU::extra_repr() const {
  return options_.approximate == GELUApproximation::tanh ? "approximate=tanh" : "";
}

Tensor Softmax::forward(const Tensor& input) const { return softmax(input, dim_); }
std::string Softmax::extra_repr() const { return fmt::format("dim={}", dim_); }

Tensor LogSoftmax::forward(const Tensor& input) const { return log_softmax(input, dim_); }
std::string LogSoftmax::extra_repr() const { return fmt::format("dim={}", dim_); }

DropoutLayer::DropoutLayer(double p) : p_(p) {
  detail::check(p >= 0 && p <= 1, "Dropout: p is {}, but must be from 0 to 1", p);
}
std::string DropoutLayer::extra_repr() const { return fmt::format("p={}", p_); }

Tensor Dropout::forward(const Tensor& input) const { return dropout(input, p(), is_training()); }
Tensor Dropout2d::forward(const Tensor& input) const { return dropout2d(input, p(), is_training()); }
Tensor Dropout1d::forward(const Tensor& input) const { return drop_channels(*this, input, p(), 1); }
Tensor Dropout3d::forward(const Tensor& input) const { return drop_channels(*this, input, p(), 3); }

Tensor Flatten::forward(const Tensor& input) const { return input.flatten(start_dim_, end_dim_); }
std::string Flatten::extra_repr() const {
  return Settings().add_unless("start_dim", start_dim_, 1).add_unless("end_dim", end_dim_, -1).text();
}

Tensor Upsample::forward(const Tensor& input) const { return interpolate(input, options_); }
std::string Upsample::extra_repr() const {
  return Settings()
      .add_unless("size", options_.size, {})
      .add_unless("scale_factor", options_.scale_factor, {})
      .add_unless("mode", reelgrad::to_string(options_.mode), "nearest")
      .add_unless("align_corners", options_.align_corners, false)
      .add_unless("recompute_scale_factor", options_.recompute_scale_factor, false)
      .text();
}

Tensor PixelShuffle::forward(const Tensor& input) const { return pixel_shuffle(input, factor_); }
std::string PixelShuffle::extra_repr() const { return fmt::format("upscale_factor={}", factor_); }

Tensor PixelUnshuffle::forward(const Tensor& input) const { return pixel_unshuffle(input, factor_); }
std::string PixelUnshuffle::extra_repr() const { return fmt::format("downscale_factor={}", factor_); }

Tensor Pad2d::forward(const Tensor& input) const { return pad(input, padding_, options_); }
std::string Pad2d::extra_repr() const {
  return Settings().add("padding", padding_).add_unless("value", options_.value, 0).text();
}

}  // namespace reelgrad::nn

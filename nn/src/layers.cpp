// The layers that have no tensors of their own: each calls one op.

#include <reelgrad/nn/activation.h>
#include <reelgrad/nn/dropout.h>
#include <reelgrad/nn/pool.h>
#include <reelgrad/nn/reshape.h>
#include <reelgrad/ops/dropout.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/softmax.h>

#include "nn/src/settings.h"

namespace reelgrad::nn {
namespace {

double checked_probability(std::string_view layer, double p) {
  detail::check(p >= 0 && p <= 1, "{}: p is {}, but must be from 0 to 1", layer, p);
  return p;
}

template <class Options>
Settings pool_settings(Size2d kernel_size, const Options& options) {
  return Settings()
      .add("kernel_size", kernel_size)
      .add("stride", options.stride.value_or(kernel_size))
      .add_unless("padding", options.padding, 0)
      .add_unless("ceil_mode", options.ceil_mode, false);
}

/// Unlike `clamp`, passes no gradient for a value on a bound.
Tensor hardtanh(const Tensor& input, double low, double high) {
  Tensor clamped = clamp(input, low, high);
  if (!clamped.requires_grad()) return clamped;
  return where((input > low) * (input < high), clamped, clamped.detach());
}

}  // namespace

Tensor ReLU::forward(const Tensor& input) const { return relu(input); }
Tensor ReLU6::forward(const Tensor& input) const { return hardtanh(input, 0, 6); }
Tensor SiLU::forward(const Tensor& input) const { return silu(input); }
Tensor Sigmoid::forward(const Tensor& input) const { return sigmoid(input); }
Tensor Tanh::forward(const Tensor& input) const { return tanh(input); }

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

Dropout::Dropout(double p) : p_(checked_probability("Dropout", p)) {}
Tensor Dropout::forward(const Tensor& input) const { return dropout(input, p_, is_training()); }
std::string Dropout::extra_repr() const { return fmt::format("p={}", p_); }

Dropout2d::Dropout2d(double p) : p_(checked_probability("Dropout2d", p)) {}
Tensor Dropout2d::forward(const Tensor& input) const { return dropout2d(input, p_, is_training()); }
std::string Dropout2d::extra_repr() const { return fmt::format("p={}", p_); }

Tensor MaxPool2d::forward(const Tensor& input) const { return max_pool2d(input, kernel_size_, options_); }
ValuesAndIndices MaxPool2d::forward_with_indices(const Tensor& input) const {
  return max_pool2d_with_indices(input, kernel_size_, options_);
}
std::string MaxPool2d::extra_repr() const {
  return pool_settings(kernel_size_, options_).add_unless("dilation", options_.dilation, 1).text();
}

Tensor AvgPool2d::forward(const Tensor& input) const { return avg_pool2d(input, kernel_size_, options_); }
std::string AvgPool2d::extra_repr() const {
  return pool_settings(kernel_size_, options_)
      .add_unless("count_include_pad", options_.count_include_pad, true)
      .add_unless("divisor_override", options_.divisor_override.value_or(0), 0)
      .text();
}

Tensor AdaptiveAvgPool2d::forward(const Tensor& input) const {
  return adaptive_avg_pool2d(input, output_size_);
}
std::string AdaptiveAvgPool2d::extra_repr() const {
  return Settings().add("output_size", output_size_).text();
}

Tensor Flatten::forward(const Tensor& input) const { return input.flatten(start_dim_, end_dim_); }
std::string Flatten::extra_repr() const {
  return Settings().add_unless("start_dim", start_dim_, 1).add_unless("end_dim", end_dim_, -1).text();
}

Tensor Upsample::forward(const Tensor& input) const { return interpolate(input, options_); }
std::string Upsample::extra_repr() const {
  return Settings()
      .add_unless("size", options_.size, {})
      .add_unless("scale_factor", options_.scale_factor, {})
      .text();
}

Tensor Pad2d::forward(const Tensor& input) const { return pad(input, padding_, options_); }
std::string Pad2d::extra_repr() const {
  return Settings().add("padding", padding_).add_unless("value", options_.value, 0).text();
}

}  // namespace reelgrad::nn

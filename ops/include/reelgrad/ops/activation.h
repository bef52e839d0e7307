#pragma once

#include <reelgrad/core/tensor.h>

#include <cstdint>

namespace reelgrad {

/// A temporary that nothing else can see, as in `relu(a + b)` or `relu(std::move(x))`, is overwritten.
Tensor relu(Tensor input);
/// Overwrites a temporary as `relu` does.
Tensor leaky_relu(Tensor input, double negative_slope = 0.01);

enum class GELUApproximation : std::uint8_t { none, tanh };

struct GELUOptions {
  GELUApproximation approximate = GELUApproximation::none;
};

Tensor gelu(const Tensor& input, const GELUOptions& options = {});
/// input * sigmoid(input).
Tensor silu(const Tensor& input);
Tensor sigmoid(const Tensor& input);
Tensor tanh(const Tensor& input);

struct SoftplusOptions {
  double beta = 1;
  /// Where beta * input is larger, the result is the input.
  double threshold = 20;
};

/// Like `clamp`, but the gradient on a bound is 0. Overwrites a temporary as `relu` does.
Tensor hardtanh(Tensor input, double min_val = -1, double max_val = 1);
/// hardtanh(input, 0, 6).
Tensor relu6(Tensor input);
/// relu6(input + 3) / 6.
Tensor hardsigmoid(const Tensor& input);
/// input * hardsigmoid(input).
Tensor hardswish(const Tensor& input);

/// alpha * (exp(input) - 1) below 0.
Tensor elu(const Tensor& input, double alpha = 1);
/// alpha * (exp(input / alpha) - 1) below 0.
Tensor celu(const Tensor& input, double alpha = 1);
/// `elu`, with the alpha and the scale that keep a mean of 0 and a variance of 1.
Tensor selu(const Tensor& input);
/// weight * input below 0. There is one weight, or one for each channel of [N, C, ...].
Tensor prelu(const Tensor& input, const Tensor& weight);

/// log(1 + exp(beta * input)) / beta.
Tensor softplus(const Tensor& input, const SoftplusOptions& options = {});
Tensor log_sigmoid(const Tensor& input);
/// input * tanh(softplus(input)).
Tensor mish(const Tensor& input);

}  // namespace reelgrad

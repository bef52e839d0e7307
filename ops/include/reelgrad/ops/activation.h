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

}  // namespace reelgrad

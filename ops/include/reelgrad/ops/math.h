#pragma once

#include <reelgrad/core/tensor.h>
#include <reelgrad/ops/arithmetic.h>

#include <optional>

namespace reelgrad {

// Integers give float32.
Tensor exp(const Tensor& input);
Tensor log(const Tensor& input);
Tensor sqrt(const Tensor& input);

/// Broadcasts and promotes like `mul`.
Tensor pow(Operand base, Operand exponent);
Tensor abs(const Tensor& input);
/// Either bound may be left out, but not both. NaN stays NaN. Integers stay integers if the bounds are whole.
Tensor clamp(const Tensor& input, std::optional<double> min, std::optional<double> max = {});

}  // namespace reelgrad

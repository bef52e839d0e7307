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

// Integers give float32.
Tensor erf(const Tensor& input);
Tensor sin(const Tensor& input);
Tensor cos(const Tensor& input);
Tensor log1p(const Tensor& input);
Tensor expm1(const Tensor& input);
Tensor rsqrt(const Tensor& input);
Tensor reciprocal(const Tensor& input);

Tensor square(const Tensor& input);

// These keep the dtype, and their gradient is 0.

/// Halves go to the even neighbour.
Tensor round(const Tensor& input);
Tensor floor(const Tensor& input);
Tensor ceil(const Tensor& input);
Tensor trunc(const Tensor& input);
/// -1, 0 or 1. NaN gives 0.
Tensor sign(const Tensor& input);

// These broadcast and promote like `mul`. Dividing integers by 0 is an error.

/// Python's `a // b`.
Tensor floor_divide(Operand a, Operand b);
/// Python's `a % b`, which has the sign of `b`.
Tensor remainder(Operand a, Operand b);
/// The quotient, rounded towards 0.
Tensor trunc_divide(Operand a, Operand b);
/// What `trunc_divide` leaves, which has the sign of `a`.
Tensor fmod(Operand a, Operand b);

}  // namespace reelgrad

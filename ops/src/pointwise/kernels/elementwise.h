#pragma once

#include <reelgrad/core/dtype.h>
#include <reelgrad/core/shape.h>

#include <numbers>
#include <span>

#include "core/src/arithmetic.h"
#include "ops/src/kernels/activation.h"

namespace reelgrad::kernels {

/// A function of up to three elements a, b and c, and three constants p, q and r. In a gradient, a is the
/// incoming one.
enum class Formula : std::uint8_t {
  // For integers only.
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  hold_between,  // c, raised to a and then lowered to b

  // For integers and floats.
  add,
  subtract,
  multiply,
  maximum,
  minimum,
  equal,  // comparisons give 0 or 1
  not_equal,
  less,
  less_or_equal,
  choose,  // c != 0 ? a : b
  negate,
  abs,
  sign,
  power,
  floor_divide,
  trunc_divide,
  remainder,  // with the sign of b
  fmod,       // with the sign of a

  // For floats.
  activation,  // the one that the constants name
  add_scaled,  // a + p * b
  divide,
  whole_power,  // a^p, for a small whole p
  exp,
  log,
  sqrt,
  inverse_sqrt,
  log1p,
  expm1,
  sin,
  cos,
  erf,
  round,
  floor,
  ceil,
  trunc,
  matches,   // 1 where a == b or a is NaN
  softplus,  // with beta p and threshold q
  mish,
  elu,    // r * a above 0, and p * expm1(q * a) below
  prelu,  // with slope b
  hardsigmoid,
  huber,                 // of a - b, with delta p, times q
  binary_cross_entropy,  // NaN unless both are in [0, 1]
  normal_cdf,
  clamp,  // to [p, q]
  gelu_tanh,
  sigmoid,
  tanh,

  // b is the op's input, and c its second one.
  activation_gradient,
  whole_power_gradient,
  erf_gradient,
  softplus_gradient,
  mish_gradient,
  elu_gradient,
  prelu_gradient,
  prelu_slope_gradient,
  hardtanh_gradient,  // r * a strictly between p and q
  huber_gradient,
  binary_cross_entropy_gradient,
  abs_gradient,
  clamp_gradient,
  gelu_tanh_gradient,
  // b is the op's output.
  sqrt_gradient,
  inverse_sqrt_gradient,
  reciprocal_gradient,
  sigmoid_gradient,
  tanh_gradient,
};

/// The tanh approximation of GELU is x * sigmoid(gelu_linear * x + gelu_cubic * x^3).
inline constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;

/// The gradient of binary cross-entropy divides by no less.
inline constexpr double least_bernoulli_variance = 1e-12;

struct Constants {
  double p = 0;
  double q = 0;
  double r = 0;
  Activation activation = {};
};

struct StridedInput {
  const void* data = nullptr;
  DType dtype = float32;
  Shape strides;
};

/// Computes in the dtype of the first input, to which the others are converted; bool computes as uint8. Fills
/// the contiguous `output`, which may be the memory of a contiguous input.
void elementwise(Formula formula, Constants constants, const Shape& shape,
                 std::span<const StridedInput> inputs, void* output, DType output_dtype);

}  // namespace reelgrad::kernels

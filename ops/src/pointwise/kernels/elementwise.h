#pragma once

#include <reelgrad/core/shape.h>

#include <numbers>
#include <span>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// A function of up to three elements a, b and c, and two constants p and q. In a gradient, a is the incoming
/// one. Those up to `relu` also take integers.
enum class Formula : std::uint8_t {
  add,
  subtract,
  multiply,
  maximum,
  minimum,
  equal,  // comparisons give 0 or 1
  not_equal,
  less,
  less_or_equal,
  choose,  // a != 0 ? b : c
  negate,
  abs,
  power,
  relu,

  add_scaled,  // a + p * b
  divide,
  whole_power,  // a^p, for a small whole p
  exp,
  log,
  sqrt,
  inverse_sqrt,
  softplus,
  normal_cdf,
  clamp,       // to [p, q]
  leaky_relu,  // with slope p
  gelu,
  gelu_tanh,
  silu,
  sigmoid,
  tanh,

  // b is the op's input.
  abs_gradient,
  clamp_gradient,
  gelu_gradient,
  gelu_tanh_gradient,
  silu_gradient,
  // b is the op's output.
  relu_gradient,
  leaky_relu_gradient,
  sigmoid_gradient,
  tanh_gradient,
};

/// The tanh approximation of GELU is x * sigmoid(gelu_linear * x + gelu_cubic * x^3).
inline constexpr double gelu_linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
inline constexpr double gelu_cubic = 0.044715 * gelu_linear;

struct Constants {
  double p = 0;
  double q = 0;
};

template <class T>
struct StridedInput {
  const T* data = nullptr;
  Shape strides;
};

/// Fills the contiguous `output`, which may be the memory of a contiguous input. For float, double and int64.
template <class T>
void elementwise(Formula formula, Constants constants, const Shape& shape,
                 std::span<const StridedInput<T>> inputs, T* output);

}  // namespace reelgrad::kernels

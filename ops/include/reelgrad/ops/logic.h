#pragma once

#include <reelgrad/ops/arithmetic.h>

namespace reelgrad {

enum class Comparison : std::uint8_t { eq, ne, lt, le, gt, ge };

/// What `eq`, `lt` and their kin give, but as bool.
Tensor compare(Comparison comparison, Operand a, Operand b);

// Any dtype counts as true where it is not 0. The result is bool.
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& input);

// The result is bool.
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isfinite(const Tensor& input);

// For integers and bool. They promote like `mul`.
Tensor bitwise_and(Operand a, Operand b);
Tensor bitwise_or(Operand a, Operand b);
Tensor bitwise_xor(Operand a, Operand b);
/// Flips all eight bits of a uint8, so the opposite of a comparison is `logical_not`.
Tensor bitwise_not(const Tensor& input);

/// `input`, with `value` where the bool or uint8 `mask` is set. The mask broadcasts to the input, and the
/// value is a number or has no dimensions.
Tensor masked_fill(const Tensor& input, const Tensor& mask, Operand value);

inline Tensor operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }
inline Tensor operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }
inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }

}  // namespace reelgrad

#pragma once

#include <reelgrad/ops/arithmetic.h>

namespace reelgrad {

enum class Comparison : std::uint8_t { eq, ne, lt, le, gt, ge };

/// `eq`, `lt` or one of their kin, chosen at run time.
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
/// Where a == b, or |a - b| is finite and at most atol + rtol * |b|.
Tensor isclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
               bool equal_nan = false);

bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
              bool equal_nan = false);
/// Whether both have one shape and equal values.
bool equal(const Tensor& a, const Tensor& b);

// For integers and bool. They promote like `mul`.
Tensor bitwise_and(Operand a, Operand b);
Tensor bitwise_or(Operand a, Operand b);
Tensor bitwise_xor(Operand a, Operand b);
Tensor bitwise_not(const Tensor& input);

/// `input`, with `value` where the bool or uint8 `mask` is set. The mask broadcasts to the input, and the
/// value is a number or has no dimensions.
Tensor masked_fill(const Tensor& input, const Tensor& mask, Operand value);

inline Tensor operator~(const Tensor& input) { return bitwise_not(input); }
inline Tensor operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }
inline Tensor operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }
inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }

}  // namespace reelgrad

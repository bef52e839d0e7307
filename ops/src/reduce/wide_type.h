#pragma once

// Kernels that walk along lines are compiled for float, double and int64.

#include "ops/src/rule.h"

namespace reelgrad::detail {

/// `input`, contiguous, and as int64 unless it holds floats.
inline Tensor widened(std::string_view op, const Tensor& input) {
  return is_floating_point(input.dtype()) || input.dtype() == int64 ? packed(op, input)
                                                                    : raw_copy(input, int64);
}

/// Calls `body(T{})` with the C++ type of a widened tensor.
template <class Body>
void with_wide_type(DType dtype, const Body& body) {
  dtype == int64 ? body(int64_t{}) : with_float_type(dtype, body);
}

}  // namespace reelgrad::detail

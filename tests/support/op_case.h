#pragma once

#include <reelgrad/autograd/gradcheck.h>

#include <string>
#include <vector>

#include "tests/support/testing.h"

namespace reelgrad::testing {

using Inputs = std::vector<Tensor>;

struct OpCase {
  std::string name;
  /// Gets fresh copies of the inputs and the same random numbers in each call.
  autograd::TensorFunction op;
  /// Floats are rounded to float32. Integer and undefined ones are passed on as they are.
  Inputs inputs;
  /// The expected output, computed naively from contiguous float64 inputs.
  autograd::TensorFunction reference;
  /// For float32 values and gradients, relative to the largest expected magnitude or to `floor`.
  double tolerance = 2e-6;
  double floor = 1e-30;
  /// The positions of floating-point inputs that get no gradient.
  std::vector<std::size_t> constants = {};
};

/// Checks float64 values against the reference, and their derivatives with gradcheck and gradgradcheck. Then
/// checks float32 gradients with gradcheck, and them and the values against float64's: on each instruction
/// set, with the same bits on 1, 2 and 5 threads, with each gradient asked for alone, and with strided
/// operands and incoming gradients.
void check_op(const OpCase& op_case);
void check_ops(const std::vector<OpCase>& cases);

// For writing references.

/// A float64 tensor whose element at each index is `value(index)`.
Tensor tabulate(const Shape& shape, const std::function<double(const Shape& index)>& value);
/// The element at `index` of `tensor`, broadcast to as many dimensions.
double element(const Tensor& tensor, const Shape& index);
/// The reference of an elementwise op: `value` of the inputs' elements, broadcast together.
autograd::TensorFunction each_element(std::function<double(const std::vector<double>& x)> value);

/// Uniform on low, ..., high, from the seeded random numbers.
std::int64_t random_size(std::int64_t low, std::int64_t high);

}  // namespace reelgrad::testing

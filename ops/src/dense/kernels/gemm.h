#pragma once

// Matrix products, shared among the threads.

#include <string>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// Element (i, j) is data[i * stride + j], or data[j * stride + i] if `transposed`.
template <class T>
struct Matrix {
  const T* data = nullptr;
  int64_t stride = 0;
  bool transposed = false;

  const T* at(int64_t i, int64_t j) const { return data + (transposed ? j * stride + i : i * stride + j); }
};

/// output [rows, columns] = a [rows, depth] * b [depth, columns]. Sizes and strides are below 2^31.
template <class T>
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix<T> a;
  Matrix<T> b;
  T* output = nullptr;      // contiguous
  bool accumulate = false;  // add to what the output holds, in place of a bias
  const T* bias = nullptr;  // [columns]
  bool relu = false;
  T negative_slope = 0;
};

template <class T>
void gemm(const Product<T>& product);

std::string describe_blas();

}  // namespace reelgrad::kernels

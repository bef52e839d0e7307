#pragma once

// One product on the calling thread. A build has either openblas.cpp or own_blas.cpp behind this.

#include "ops/src/dense/kernels/gemm.h"

namespace reelgrad::kernels {

/// output [rows, columns] = a [rows, depth] * b [depth, columns]. No size is 0.
template <class T>
struct BlockProduct {
  int64_t rows, columns, depth;
  Matrix<T> a, b;
  T* output;
  int64_t output_stride;
  bool accumulate;
};

void multiply_block(const BlockProduct<float>& product);
void multiply_block(const BlockProduct<double>& product);

}  // namespace reelgrad::kernels

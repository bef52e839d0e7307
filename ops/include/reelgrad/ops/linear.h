#pragma once

#include <reelgrad/core/tensor.h>

#include <string>

namespace reelgrad {

struct LinearOptions {
  /// Apply ReLU while the result is in cache.
  bool relu = false;
  /// With `relu`, makes it a leaky one.
  double negative_slope = 0;
};

/// input [..., in] and weight [out, in] give [..., out]. The bias, [out], may be undefined. The weight may be
/// a transposed view of [in, out], which is read with no copy.
Tensor linear(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
              const LinearOptions& options = {});

/// [..., m, k] times [..., k, n], broadcast over the leading dimensions. A vector counts as one row on the
/// left and as one column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);
/// `matmul` for two matrices only.
Tensor mm(const Tensor& a, const Tensor& b);

/// The BLAS library in use, for example "OpenBLAS 0.3.21 (SkylakeX, pthread build)", or "its own products".
std::string blas_info();

}  // namespace reelgrad

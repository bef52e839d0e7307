#pragma once

#include <reelgrad/core/tensor.h>

#include <initializer_list>
#include <optional>

namespace reelgrad {

struct TensorOptions {
  /// float32 unless the function says otherwise.
  std::optional<DType> dtype = {};
  bool requires_grad = false;
};

/// Uninitialised.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor full(const Shape& shape, double value, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});

// With the shape of `other`, and by default its dtype.
Tensor empty_like(const Tensor& other, const TensorOptions& options = {});
Tensor full_like(const Tensor& other, double value, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& other, const TensorOptions& options = {});
Tensor ones_like(const Tensor& other, const TensorOptions& options = {});

/// An integer or a floating-point number, held exactly.
struct RangeNumber {
  template <class T>
  requires std::is_arithmetic_v<T> RangeNumber(T number) : value(number), is_integer(std::integral<T>) {}

  long double value;
  bool is_integer;
};

/// start, start + step, ... short of `end`; by default int64 if all three are integers. An integer dtype
/// drops the fractions of `start` and `step`, and int64 also that of `end`.
Tensor arange(RangeNumber start, RangeNumber end, RangeNumber step, const TensorOptions& options = {});
Tensor arange(RangeNumber start, RangeNumber end, const TensorOptions& options = {});
Tensor arange(RangeNumber end, const TensorOptions& options = {});
/// `steps` evenly spaced values, from `start` to `end` itself.
Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options = {});

/// A one-dimensional copy of `values`, by default with their dtype.
template <Element T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {});
/// `tensor({0.5, 2.0})` is float32 by default.
Tensor tensor(std::initializer_list<double> values, const TensorOptions& options = {});
/// `tensor({3, 1})` is int64 by default.
Tensor tensor(std::initializer_list<int> values, const TensorOptions& options = {});

struct BlobOptions {
  /// In elements, none negative. Row-major if left out.
  std::optional<Shape> strides = {};
  /// Kept until the last tensor that uses the memory is gone. Without it, the memory must outlive them.
  std::shared_ptr<void> owner = {};
  /// A promise to change the memory only when no result of it is still to be read or differentiated. Ops may
  /// then read it late, and keep a weight's packed form for as long as its values stay the same.
  bool is_steady = false;
};

/// Wraps the caller's memory, aligned to its element size, with no copy.
Tensor from_blob(void* data, DType dtype, const Shape& shape, const BlobOptions& options = {});
template <Element T>
Tensor from_blob(T* data, const Shape& shape, const BlobOptions& options = {}) {
  return from_blob(data, dtype_of<T>, shape, options);
}

}  // namespace reelgrad

#pragma once

// What is behind a `Tensor`, and operations on it that the tape does not see.

#include <reelgrad/core/factory.h>

#include <any>
#include <atomic>
#include <string_view>

#include "core/src/allocator.h"
#include "core/src/arithmetic.h"

namespace reelgrad::detail {

struct TapeEntry;

struct Storage {
  Buffer buffer;                           // empty for the caller's memory
  std::shared_ptr<void> owner;             // of the caller's memory
  std::atomic<std::uint64_t> version = 0;  // counts in-place changes
  std::any note;                           // what the op that wrote it found out for the next one
};

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  void* data = nullptr;  // the first element
  Shape shape;
  Shape strides;
  int64_t numel = 0;
  DType dtype = float32;
  bool contiguous = true;

  bool requires_grad = false;
  Tensor grad;
  std::shared_ptr<TapeEntry> producer;  // null for a leaf
  std::size_t output_index = 0;         // among the producer's outputs
};

struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& handle(const Tensor& tensor) { return tensor.impl_; }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
};

/// Throws if the tensor is undefined.
TensorImpl& impl(const Tensor& tensor);

Shape row_major_strides(const Shape& shape);
Tensor make_tensor(std::shared_ptr<Storage> storage, void* data, DType dtype, const Shape& shape,
                   const Shape& strides);
/// A leaf over the memory of `base`, `offset` elements after its first. Nothing checks the bounds.
Tensor raw_view(const Tensor& base, const Shape& shape, const Shape& strides, int64_t offset = 0);

/// The shape that both broadcast to.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
/// The strides that read `tensor` as if broadcast to `shape`.
Shape broadcast_strides(std::string_view op, const Tensor& tensor, const Shape& shape);

/// Whether nothing but this handle can reach the tensor's contiguous memory, so an op may overwrite it.
bool is_disposable(const Tensor& tensor);

/// target = source, broadcast and converted. The two may overlap.
void copy_into(const Tensor& target, const Tensor& source);
/// target += source, for floating-point tensors of one shape and dtype, with a contiguous target.
void add_into(const Tensor& target, const Tensor& source);
/// A new contiguous leaf with the same values.
Tensor raw_copy(const Tensor& source, std::optional<DType> dtype = {});
/// `tensor` if it is contiguous or undefined, or else a copy, which is logged under the name of `op`.
Tensor packed(std::string_view op, const Tensor& tensor);

/// Null for an undefined tensor: an optional operand of a kernel.
template <Element T>
const T* data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.data<T>() : nullptr;
}
template <Element T>
T* mutable_data_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.mutable_data<T>() : nullptr;
}

inline double size_in_bytes(const Tensor& tensor) {
  return static_cast<double>(tensor.numel() * element_size(tensor.dtype()));
}

}  // namespace reelgrad::detail

#pragma once

// What is behind a `Tensor`, and operations on it that the tape does not see.

#include <reelgrad/core/factory.h>

#include <string_view>

#include "core/src/arithmetic.h"
#include "core/src/storage.h"

namespace reelgrad::detail {

struct GradientHooks;
struct TapeEntry;

struct TensorImpl {
  std::shared_ptr<Storage> storage;
  /// Null unless the tape is not to hear of changes through this tensor, which are then counted here.
  std::shared_ptr<std::atomic<std::uint64_t>> own_version;
  int64_t offset = 0;  // of the first element, in bytes
  Shape shape;
  Shape strides;
  int64_t numel = 0;
  DType dtype = float32;
  bool contiguous = true;

  bool requires_grad = false;
  Tensor grad;
  std::shared_ptr<TapeEntry> producer;  // null for a leaf
  std::size_t output_index = 0;         // among the producer's outputs
  std::shared_ptr<GradientHooks> leaf_hooks;
  bool retains_grad = false;

  std::shared_ptr<TensorImpl> base;    // of a view: the tensor, itself no view, whose history it follows
  std::uint64_t recorded_changes = 0;  // in-place changes of it or its views that the tape has recorded
  std::uint64_t changes_followed =
      0;                           // of a view, which is out of date unless this is its base's `changes()`
  bool is_untracked_view = false;  // it shares memory with a tensor that the tape does not connect it to

  std::uint64_t version() const { return own_version ? *own_version : storage->version; }
  std::uint64_t changes() const { return version() + recorded_changes; }
};

/// Gives a view the history that its base has now. Defined with the views, in ops.
void follow_base(const Tensor& view);

struct TensorAccess {
  static const std::shared_ptr<TensorImpl>& handle(const Tensor& tensor) { return tensor.impl_; }
  static void require_dtype(const Tensor& tensor, DType wanted) { tensor.require_dtype(wanted); }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl) {
    Tensor tensor;
    tensor.impl_ = std::move(impl);
    return tensor;
  }
};

/// Throws if the tensor is undefined.
TensorImpl& impl(const Tensor& tensor);

Shape row_major_strides(const Shape& shape);
Tensor make_tensor(std::shared_ptr<Storage> storage, int64_t offset, DType dtype, const Shape& shape,
                   const Shape& strides);
/// A leaf over the memory of `base`, `offset` elements after its first. Nothing checks the bounds.
Tensor raw_view(const Tensor& base, const Shape& shape, const Shape& strides, int64_t offset = 0);
/// A leaf with the same elements.
inline Tensor without_history(const Tensor& tensor) {
  return raw_view(tensor, tensor.shape(), tensor.strides());
}
/// Makes every handle of `leaf` the tensor `other`, which is a leaf too. Its hooks stay.
void replace_leaf(const Tensor& leaf, const Tensor& other);

/// A new leaf that `value` stands for.
Tensor pending_tensor(std::shared_ptr<const PendingValue> value);
/// Null unless `tensor` is all of a pending value, in its shape.
std::shared_ptr<const PendingValue> pending_value_of(const Tensor& tensor);

void count_change(const Tensor& tensor);
/// `mutable_data_ptr` for the library, which does not keep the pointer beyond the op that it is in.
void* writable_bytes(const Tensor& tensor);
template <Element T>
T* writable(const Tensor& tensor) {
  TensorAccess::require_dtype(tensor, dtype_of<T>);
  return static_cast<T*>(writable_bytes(tensor));
}
/// Throws for a broadcast view, which cannot be written.
void check_elements_distinct(std::string_view op, const Tensor& tensor);

/// The shape that both broadcast to.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
/// The strides that read `tensor` as if broadcast to `shape`.
Shape broadcast_strides(std::string_view op, const Tensor& tensor, const Shape& shape);

/// Whether nothing but this handle can reach the tensor's contiguous memory, so an op may overwrite it.
bool is_disposable(const Tensor& tensor);

/// target = source, broadcast and converted. The two may overlap.
void copy_into(const Tensor& target, const Tensor& source);
/// target += source, for floating-point tensors of one shape and dtype.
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
  return tensor.defined() ? writable<T>(tensor) : nullptr;
}

inline double size_in_bytes(const Tensor& tensor) {
  return static_cast<double>(tensor.numel() * element_size(tensor.dtype()));
}

}  // namespace reelgrad::detail

#include <algorithm>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace detail {

TensorImpl& impl(const Tensor& tensor) {
  check(tensor.defined(), "an undefined tensor was used where one with values is needed");
  return *TensorAccess::handle(tensor);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int64_t d = shape.size() - 1; d >= 0; --d) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

Tensor make_tensor(std::shared_ptr<Storage> storage, int64_t offset, DType dtype, const Shape& shape,
                   const Shape& strides) {
  auto tensor = std::make_shared<TensorImpl>();
  tensor->storage = std::move(storage);
  tensor->offset = offset;
  tensor->shape = shape;
  tensor->strides = strides;
  tensor->numel = shape.numel();
  tensor->dtype = dtype;
  const Shape dense = row_major_strides(shape);
  for (int64_t d = 0; d < shape.size() && tensor->numel > 0; ++d) {
    tensor->contiguous &= shape[d] == 1 || strides[d] == dense[d];
  }
  return TensorAccess::wrap(std::move(tensor));
}

Tensor raw_view(const Tensor& base, const Shape& shape, const Shape& strides, int64_t offset) {
  const TensorImpl& from = impl(base);
  const int64_t byte_offset = shape.numel() == 0 ? 0 : offset * element_size(from.dtype);
  Tensor view = make_tensor(from.storage, from.offset + byte_offset, from.dtype, shape, strides);
  impl(view).own_version = from.own_version;
  return view;
}

void replace_leaf(const Tensor& leaf, const Tensor& other) {
  auto hooks = std::move(impl(leaf).leaf_hooks);
  impl(leaf) = impl(other);
  impl(leaf).leaf_hooks = std::move(hooks);
}

Tensor pending_tensor(std::shared_ptr<const PendingValue> value) {
  Tensor tensor =
      make_tensor(std::make_shared<Storage>(), 0, float32, value->shape, row_major_strides(value->shape));
  defer(impl(tensor).storage, std::move(value));
  return tensor;
}

std::shared_ptr<const PendingValue> pending_value_of(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  auto value = pending_value(*self.storage);
  return value && self.contiguous && self.shape == value->shape ? value : nullptr;
}

void count_change(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  (self.own_version ? *self.own_version : self.storage->version).fetch_add(1, std::memory_order_relaxed);
}

void* writable_bytes(const Tensor& tensor) {
  release_dependents(*impl(tensor).storage);
  void* data = const_cast<void*>(tensor.data_ptr());
  count_change(tensor);
  return data;
}

void check_elements_distinct(std::string_view op, const Tensor& tensor) {
  for (int64_t d = 0; d < tensor.dim() && tensor.numel() > 0; ++d) {
    check(tensor.strides()[d] != 0 || tensor.shape()[d] == 1,
          "{}: tensor {} is broadcast along dimension {}, so its elements share memory", op, tensor.shape(),
          d);
  }
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  for (int64_t d = 0; d < shorter.size(); ++d) {
    int64_t& size = shape[shape.size() - shorter.size() + d];
    check(size == shorter[d] || size == 1 || shorter[d] == 1, "{}: shapes {} and {} do not broadcast", op, a,
          b);
    if (size == 1) size = shorter[d];
  }
  return shape;
}

Shape broadcast_strides(std::string_view op, const Tensor& tensor, const Shape& shape) {
  const TensorImpl& from = impl(tensor);
  const int64_t added = shape.size() - from.shape.size();
  bool fits = added >= 0;
  Shape strides = shape;
  for (int64_t d = 0; d < shape.size() && fits; ++d) {
    const int64_t size = d < added ? 1 : from.shape[d - added];
    fits = size == shape[d] || size == 1;
    strides[d] = size == 1 ? 0 : from.strides[d - added];
  }
  check(fits, "{}: shape {} does not broadcast to {}", op, from.shape, shape);
  return strides;
}

bool is_disposable(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  settle(*self.storage);
  return TensorAccess::handle(tensor).use_count() == 1 && self.storage.use_count() == 1 &&
         self.storage->buffer.data() != nullptr && self.contiguous && !self.requires_grad;
}

}  // namespace detail

using detail::impl;

DType Tensor::dtype() const { return impl(*this).dtype; }
const Shape& Tensor::shape() const { return impl(*this).shape; }
const Shape& Tensor::strides() const { return impl(*this).strides; }
int64_t Tensor::size(int64_t dim) const { return shape()[detail::wrap_dim("size", dim, shape())]; }
int64_t Tensor::numel() const { return impl(*this).numel; }
bool Tensor::is_contiguous() const { return impl(*this).contiguous; }

const void* Tensor::data_ptr() const {
  const detail::TensorImpl& self = impl(*this);
  return static_cast<const char*>(detail::settle(*self.storage)) + self.offset;
}

void* Tensor::shared_data_ptr() const {
  detail::release_dependents(*impl(*this).storage);
  impl_->storage->changes_unseen = true;
  return const_cast<void*>(data_ptr());
}

void* Tensor::mutable_data_ptr() const {
  void* data = shared_data_ptr();
  detail::count_change(*this);
  return data;
}

std::uint64_t Tensor::version() const { return impl(*this).version(); }

void Tensor::require_dtype(DType wanted) const {
  detail::check(dtype() == wanted, "tensor {} holds {}, but was read as {}", shape(), dtype(), wanted);
}

template <Element T>
std::vector<T> Tensor::to_vector() const {
  if constexpr (std::is_same_v<T, bool>) {  // whose vector holds bits
    const Tensor truths = detail::raw_copy(*this, bool_);
    return std::vector<bool>(truths.data<bool>(), truths.data<bool>() + numel());
  } else {
    std::vector<T> values(numel());
    detail::copy_into(from_blob(values.data(), shape()), *this);
    return values;
  }
}

template std::vector<float> Tensor::to_vector() const;
template std::vector<double> Tensor::to_vector() const;
template std::vector<std::int64_t> Tensor::to_vector() const;
template std::vector<std::uint8_t> Tensor::to_vector() const;
template std::vector<std::int32_t> Tensor::to_vector() const;
template std::vector<bool> Tensor::to_vector() const;

template <Element T>
T Tensor::only() const {
  detail::check(numel() == 1, "item: tensor {} has {} elements rather than one", shape(), numel());
  return detail::with_type(dtype(), [&]<class Held>(Held) { return static_cast<T>(*data<Held>()); });
}

template double Tensor::only() const;
template std::int64_t Tensor::only() const;

bool Tensor::requires_grad() const {
  detail::TensorImpl& self = impl(*this);
  if (self.base && std::atomic_ref(self.changes_followed) != self.base->changes()) detail::follow_base(*this);
  return self.requires_grad;
}

bool Tensor::is_leaf() const { return !requires_grad() || impl_->producer == nullptr; }
Tensor Tensor::grad() const { return impl(*this).grad; }

Tensor Tensor::requires_grad_(bool requires_grad) const {
  if (requires_grad) detail::check_floating("requires_grad_", "tensor", *this);
  detail::check<AutogradError>(requires_grad || is_leaf(),
                               "requires_grad_: tensor {} is the result of an op; use detach()", shape());
  if (requires_grad && is_leaf()) impl_->base = nullptr;  // its history starts here
  impl_->requires_grad = requires_grad;
  return *this;
}

void Tensor::set_grad(const Tensor& grad) const {
  if (grad.defined()) {
    detail::check(grad.shape() == shape() && grad.dtype() == dtype(),
                  "set_grad: the gradient is {} {}, but the tensor is {} {}", grad.dtype(), grad.shape(),
                  dtype(), shape());
  }
  impl(*this).grad = grad;
}

}  // namespace reelgrad

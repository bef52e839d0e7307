#include <reelgrad/core/deep_copy.h>

#include <cmath>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace {

TensorOptions with_default_dtype(const TensorOptions& options, DType dtype) {
  return {.dtype = options.dtype.value_or(dtype), .requires_grad = options.requires_grad};
}

/// A new tensor filled from `values`, which are a single one or as many as the shape has.
template <Element T>
Tensor filled_from(const T* values, const Shape& values_shape, const Shape& shape,
                   const TensorOptions& options) {
  Tensor result = empty(shape, options);
  detail::copy_into(result, from_blob(const_cast<T*>(values), values_shape));
  return result;
}

/// `count` values, of which the one at i is `value(i)`.
template <Element T>
Tensor sequence(int64_t count, const TensorOptions& options, const auto& value) {
  const Tensor exact = empty({count}, {.dtype = dtype_of<T>});
  T* values = detail::writable<T>(exact);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<T>(value(i));
  return filled_from(values, {count}, {count}, options);
}

}  // namespace

Tensor empty(const Shape& shape, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(float32);
  auto storage = std::make_shared<detail::Storage>();
  storage->buffer = detail::Buffer(shape.numel() * element_size(dtype));
  storage->data = storage->buffer.data();
  return detail::make_tensor(std::move(storage), 0, dtype, shape, detail::row_major_strides(shape))
      .requires_grad_(options.requires_grad);
}

Tensor full(const Shape& shape, double value, const TensorOptions& options) {
  return filled_from(&value, {}, shape, options);
}
Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1, options); }

Tensor empty_like(const Tensor& other, const TensorOptions& options) {
  return empty(other.shape(), with_default_dtype(options, other.dtype()));
}
Tensor full_like(const Tensor& other, double value, const TensorOptions& options) {
  return full(other.shape(), value, with_default_dtype(options, other.dtype()));
}
Tensor zeros_like(const Tensor& other, const TensorOptions& options) { return full_like(other, 0, options); }
Tensor ones_like(const Tensor& other, const TensorOptions& options) { return full_like(other, 1, options); }

Tensor arange(RangeNumber start, RangeNumber end, RangeNumber step, const TensorOptions& options) {
  const DType dtype =
      options.dtype.value_or(start.is_integer && end.is_integer && step.is_integer ? int64 : float32);
  const double first = start.value, last = end.value, stride = step.value;
  const long double count =
      dtype == int64 ? std::ceil((std::trunc(end.value) - std::trunc(start.value)) / std::trunc(step.value))
                     : std::ceil((last - first) / stride);
  const bool fits = is_floating_point(dtype)
                        ? std::isfinite(stride)
                        : std::abs(start.value) < 0x1p63 && std::abs(step.value) < 0x1p63;
  detail::check(fits && (end.value - start.value) * stride >= 0 && std::abs(count) < 0x1p62,
                "arange: step {} does not lead from {} to {} in {}", stride, first, last, dtype);
  const TensorOptions typed = with_default_dtype(options, dtype);
  if (is_floating_point(dtype))
    return sequence<double>(count, typed, [=](int64_t i) { return first + stride * i; });
  const auto origin = static_cast<int64_t>(start.value), whole_step = static_cast<int64_t>(step.value);
  return sequence<int64_t>(count, typed, [=](std::uint64_t i) { return origin + whole_step * i; });
}
Tensor arange(RangeNumber start, RangeNumber end, const TensorOptions& options) {
  return arange(start, end, 1, options);
}
Tensor arange(RangeNumber end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options) {
  detail::check(steps >= 0, "linspace: steps is {}, but must not be negative", steps);
  if (!is_floating_point(options.dtype.value_or(float32))) start = std::trunc(start), end = std::trunc(end);
  const double step = (end - start) / static_cast<double>(steps - 1);
  return sequence<double>(steps, options, [=](int64_t i) {  // from the nearer end, so that both are exact
    return i == 0 ? start : i < steps / 2 ? start + step * i : end - step * (steps - 1 - i);
  });
}

template <Element T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options) {
  if constexpr (std::is_same_v<T, bool>) {  // whose vector holds bits
    return tensor(std::vector<std::uint8_t>(values.begin(), values.end()),
                  with_default_dtype(options, bool_));
  } else {
    const Shape shape = {std::ssize(values)};
    return filled_from(values.data(), shape, shape, with_default_dtype(options, dtype_of<T>));
  }
}

template Tensor tensor(const std::vector<float>&, const TensorOptions&);
template Tensor tensor(const std::vector<double>&, const TensorOptions&);
template Tensor tensor(const std::vector<std::int64_t>&, const TensorOptions&);
template Tensor tensor(const std::vector<std::uint8_t>&, const TensorOptions&);
template Tensor tensor(const std::vector<bool>&, const TensorOptions&);
template Tensor tensor(const std::vector<std::int32_t>&, const TensorOptions&);

Tensor tensor(std::initializer_list<double> values, const TensorOptions& options) {
  return tensor(std::vector<double>(values), with_default_dtype(options, float32));
}

Tensor tensor(std::initializer_list<int> values, const TensorOptions& options) {
  return tensor(std::vector<int64_t>(values.begin(), values.end()), options);
}

Tensor from_blob(void* data, DType dtype, const Shape& shape, const BlobOptions& options) {
  detail::check(shape.numel() == 0 || data != nullptr, "from_blob: the data of shape {} is a null pointer",
                shape);
  detail::check(reinterpret_cast<std::uintptr_t>(data) % element_size(dtype) == 0,
                "from_blob: {} data must be aligned to {} bytes, but is at {}", dtype, element_size(dtype),
                data);
  const Shape strides = options.strides.value_or(detail::row_major_strides(shape));
  detail::check(strides.size() == shape.size(), "from_blob: strides {} do not fit shape {}", strides, shape);
  for (const int64_t stride : strides)
    detail::check(stride >= 0, "from_blob: strides {} are negative", strides);
  auto storage = std::make_shared<detail::Storage>();
  storage->owner = options.owner;
  storage->data = data;
  storage->changes_unseen = !options.is_steady;
  std::uint64_t last = 0;  // the offset of the last element
  for (int64_t d = 0; d < shape.size(); ++d) last += static_cast<std::uint64_t>(shape[d] - 1) * strides[d];
  if (shape.numel() > 0) storage->blob_bytes = static_cast<int64_t>((last + 1) * element_size(dtype));
  return detail::make_tensor(std::move(storage), 0, dtype, shape, strides);
}

Tensor DeepCopier::copy(const Tensor& tensor) {
  const detail::TensorImpl& self = detail::impl(tensor);
  Tensor& memory = copied_memory_[self.storage];
  if (!memory.defined()) {
    void* data = detail::settle(*self.storage);
    const int64_t bytes = std::max(self.storage->blob_bytes, self.storage->buffer.capacity());
    memory = detail::raw_copy(from_blob(data, uint8, {bytes}));
  }
  return detail::make_tensor(detail::impl(memory).storage, self.offset, self.dtype, self.shape, self.strides);
}

}  // namespace reelgrad

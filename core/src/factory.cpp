#include <numeric>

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

Tensor arange(int64_t end, const TensorOptions& options) {
  const Tensor counted = empty({end}, {.dtype = int64});
  auto* values = detail::writable<int64_t>(counted);
  std::iota(values, values + end, int64_t{0});
  return filled_from(values, {end}, {end}, with_default_dtype(options, int64));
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
  storage->changes_unseen = true;
  return detail::make_tensor(std::move(storage), 0, dtype, shape, strides);
}

}  // namespace reelgrad

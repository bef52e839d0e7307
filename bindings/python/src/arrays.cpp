// Memory shared with NumPy and DLPack. Each side keeps the other's alive.

#include <nanobind/ndarray.h>

#include <array>

#include "binding.h"

namespace reelgrad::python {
namespace {

using Array = nb::ndarray<nb::device::cpu>;

/// In the order of `DType`.
constexpr std::array array_types = {nb::dtype<float>(),   nb::dtype<double>(),
                                    nb::dtype<int64_t>(), nb::dtype<std::uint8_t>(),
                                    nb::dtype<bool>(),    nb::dtype<std::int32_t>()};

Tensor from_array(const Array& array, bool is_steady) {
  const auto* type = std::find(array_types.begin(), array_types.end(), array.dtype());
  if (type == array_types.end())
    throw nb::type_error("the array must hold float32, float64, int64, int32, uint8 or bool");
  return from_blob(array.data(), static_cast<DType>(type - array_types.begin()),
                   Shape(std::span(array.shape_ptr(), array.ndim())),
                   {.strides = Shape(std::span(array.stride_ptr(), array.ndim())),
                    .owner = std::make_shared<Array>(array),
                    .is_steady = is_steady});
}

/// An array that a user gets is `lent`: it may be written at any time. Any other is dropped at once.
nb::ndarray<nb::numpy> to_numpy(const Tensor& tensor, bool lent) {
  const nb::capsule owner(new Tensor(tensor.detach()),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  void* data = lent ? tensor.shared_data_ptr() : const_cast<void*>(tensor.data_ptr());
  return {data,
          shape.size(),
          shape.data(),
          owner,
          tensor.strides().begin(),
          array_types.at(static_cast<std::size_t>(tensor.dtype()))};
}

}  // namespace

void bind_arrays(nb::module_& m) {
  m.def("from_array", from_array, "array"_a.noconvert(), "is_steady"_a = false,
        nb::sig("def from_array(array: object, is_steady: bool = False) -> reelgrad.Tensor"));
  m.def("to_numpy", to_numpy, "tensor"_a, "lent"_a,
        nb::sig("def to_numpy(tensor: reelgrad.Tensor, lent: bool) -> typing.Any"));
}

}  // namespace reelgrad::python

// A tensor's properties, views and in-place changes, and the functions that make one.

#include "binding.h"

namespace reelgrad::python {
namespace {

Ints as_ints(const Shape& shape) { return {shape.begin(), shape.end()}; }

void bind_tensor_class(nb::module_& m) {
  tensor_class =
      nb::class_<TensorBase>(m, "TensorBase").def("__init__", [](TensorBase* self, const Tensor& tensor) {
        new (self) TensorBase{tensor};
      });
  m.def("set_tensor_class", [](const nb::type_object& type) {
    if (PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()),
                         reinterpret_cast<PyTypeObject*>(nb::type<TensorBase>().ptr())) == 0)
      throw nb::type_error("the class of tensors must derive from TensorBase");
    tensor_class = type.inc_ref();
  });
  m.def("point_at", [](TensorBase& self, const Tensor& other) { self.tensor = other; });
  m.def("scalar_type", [](const Tensor& x) { return x.dtype(); });
  m.def("shape", [](const Tensor& x) { return as_ints(x.shape()); });
  m.def("strides", [](const Tensor& x) { return as_ints(x.strides()); });
  m.def("data_ptr", [](const Tensor& x) { return reinterpret_cast<std::uintptr_t>(x.data_ptr()); });
  m.def("is_contiguous", [](const Tensor& x) { return x.is_contiguous(); });
  m.def("item", [](const Tensor& x) -> std::variant<int64_t, double> {
    if (is_floating_point(x.dtype())) return x.item();
    return x.item<int64_t>();
  });
}

void bind_views(nb::module_& m) {
  m.def(
      "reshape", [](const Tensor& x, const Ints& shape) { return x.reshape(shape); }, Unlocked());
  m.def(
      "flatten", [](const Tensor& x, int64_t first, int64_t last) { return x.flatten(first, last); },
      Unlocked());
  m.def("permute", [](const Tensor& x, const Ints& dims) { return x.permute(dims); });
  m.def("transpose", [](const Tensor& x, int64_t a, int64_t b) { return x.transpose(a, b); });
  m.def("slice", [](const Tensor& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
    return x.slice(dim, start, end, step);
  });
  m.def("select", [](const Tensor& x, int64_t dim, int64_t index) { return x.select(dim, index); });
  m.def("expand", [](const Tensor& x, const Ints& shape) { return x.expand(shape); });
  m.def("squeeze", [](const Tensor& x, int64_t dim) { return x.squeeze(dim); });
  m.def("unsqueeze", [](const Tensor& x, int64_t dim) { return x.unsqueeze(dim); });
  m.def("detach", [](const Tensor& x) { return x.detach(); });
  m.def(
      "clone", [](const Tensor& x) { return x.clone(); }, Unlocked());
  m.def(
      "to", [](const Tensor& x, DType dtype) { return x.to(dtype); }, Unlocked());
}

/// `values.clone()`, in the memory of `target`.
Tensor clone_into(const Tensor& target, const Tensor& values) {
  const Tensor result = [&] {
    const auto guard = no_grad();
    target.copy_(values);
    return target.detach();
  }();
  return autograd::record(
      {.name = "clone", .inputs = {values}}, result,
      [](const autograd::BackwardContext& context) -> autograd::Gradients { return {context.grad()}; });
}

void bind_updates(nb::module_& m) {
  m.def(
      "copy_", [](const Tensor& x, const Tensor& source) { x.copy_(source); }, Unlocked());
  m.def("clone_into", clone_into, Unlocked());
  m.def("set_data", nn::set_data);
  for (const auto& [name, update] : {std::pair<const char*, Tensor& (*)(Tensor&, Operand)>{"iadd", &reelgrad::operator+=},
                                     {"isub", &reelgrad::operator-=}, {"imul", &reelgrad::operator*=}, {"idiv", &reelgrad::operator/=}}) {
    m.def(
        name,
        [update = update](Tensor x, const AnyOperand& other) -> Tensor { return update(x, other.value); },
        Unlocked());
  }
  // Gives up the handle first, so that the op may write over memory that nothing else can see.
  m.def("point_at_relu", [](TensorBase& self) {
    Tensor x = std::exchange(self.tensor, {});
    {
      const nb::gil_scoped_release unlocked;
      x = relu(std::move(x));
    }
    self.tensor = x;
  });
}

void bind_factories(nb::module_& m) {
  m.def(
      "empty", [](const Ints& shape, DType dtype) { return empty(shape, {dtype}); }, Unlocked());
  m.def(
      "rand", [](const Ints& shape, DType dtype) { return rand(shape, {dtype}); }, Unlocked());
  m.def(
      "randn", [](const Ints& shape, DType dtype) { return randn(shape, {dtype}); }, Unlocked());
  m.def(
      "randint", [](int64_t low, int64_t high, const Ints& shape) { return randint(low, high, shape); },
      Unlocked());
  m.def("randperm", randperm, Unlocked());
  m.def(
      "arange", [](int64_t end) { return arange(end); }, Unlocked());
  m.def(
      "full", [](const Ints& shape, double value, DType dtype) { return full(shape, value, {dtype}); },
      Unlocked());
}

}  // namespace

void bind_tensor(nb::module_& m) {
  nb::enum_<DType>(m, "ScalarType")
      .value("float32", float32)
      .value("float64", float64)
      .value("int64", int64)
      .value("uint8", uint8);
  bind_tensor_class(m);
  bind_views(m);
  bind_updates(m);
  bind_factories(m);
}

}  // namespace reelgrad::python

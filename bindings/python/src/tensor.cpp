// A tensor's properties, views and in-place changes, and the functions that make one.

#include <reelgrad/core/deep_copy.h>

#include "binding.h"

namespace reelgrad::python {
namespace {

Ints as_ints(const Shape& shape) { return {shape.begin(), shape.end()}; }

int traverse_tensor(PyObject* self, visitproc visit, void* argument) {
  if (const int stop = visit(reinterpret_cast<PyObject*>(Py_TYPE(self)), argument)) return stop;
  return nb::inst_ready(self) ? traverse_callbacks(nb::inst_ptr<TensorBase>(self)->tensor, visit, argument)
                              : 0;
}

int clear_tensor(PyObject* self) {
  if (nb::inst_ready(self)) const Tensor dropped = std::exchange(nb::inst_ptr<TensorBase>(self)->tensor, {});
  return 0;
}

std::variant<bool, int64_t, double> only_value(const TensorBase& self) {
  const Tensor& x = self.tensor;
  if (is_floating_point(x.dtype())) return x.item();
  if (x.dtype() == bool_) return x.item<bool>();
  return x.item<int64_t>();
}

void bind_tensor_class(nb::module_& m) {
  static const PyType_Slot slots[] = {{Py_tp_traverse, reinterpret_cast<void*>(traverse_tensor)},
                                      {Py_tp_clear, reinterpret_cast<void*>(clear_tensor)},
                                      {0, nullptr}};
  const auto rank = [](const TensorBase& self) { return self.tensor.dim(); };
  tensor_class =
      nb::class_<TensorBase>(m, "TensorBase", nb::type_slots(slots))
          .def("__init__", [](TensorBase* self, const Tensor& tensor) { new (self) TensorBase{tensor}; })
          .def_prop_ro("ndim", rank)
          .def("dim", rank)
          .def("numel", [](const TensorBase& self) { return self.tensor.numel(); })
          .def("is_floating_point",
               [](const TensorBase& self) { return is_floating_point(self.tensor.dtype()); })
          .def("item", only_value, nb::sig("def item(self) -> typing.Any"))
          .def("data_ptr",
               [](const TensorBase& self) {
                 return reinterpret_cast<std::uintptr_t>(self.tensor.shared_data_ptr());
               })
          .def_prop_ro("is_leaf", [](const TensorBase& self) { return self.tensor.is_leaf(); })
          .def("retain_grad", [](const TensorBase& self) { self.tensor.retain_grad(); })
          .def_prop_ro("retains_grad", [](const TensorBase& self) { return self.tensor.retains_grad(); });
  m.def("set_tensor_class", [module = nb::handle(m)](const nb::type_object& type) {
    if (PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()),
                         reinterpret_cast<PyTypeObject*>(nb::type<TensorBase>().ptr())) == 0)
      throw nb::type_error("the class of tensors must derive from TensorBase");
    tensor_class = type.inc_ref();
    module.attr("Tensor") = type;
  });
  m.def("point_at", [](TensorBase& self, const Tensor& other) { self.tensor = other; });
  m.def("scalar_type", [](const Tensor& x) { return x.dtype(); });
  m.def("shape", [](const Tensor& x) { return as_ints(x.shape()); });
  m.def("strides", [](const Tensor& x) { return as_ints(x.strides()); });
  m.def("is_contiguous", [](const Tensor& x) { return x.is_contiguous(); });
  // Unlike `data_ptr`, this is not for writing, so the tensor can still be read late.
  m.def("address", [](const Tensor& x) { return reinterpret_cast<std::uintptr_t>(x.data_ptr()); });
  m.def("change_count", [](const Tensor& x) { return x.version(); });
}

void bind_views(nb::module_& m) {
  m.def(
      "reshape", [](const Tensor& x, const Ints& shape) { return x.reshape(shape); }, Unlocked());
  m.def(
      "flatten", [](const Tensor& x, int64_t first, int64_t last) { return x.flatten(first, last); },
      Unlocked());
  m.def("view", [](const Tensor& x, const Ints& shape) { return x.view(shape); });
  m.def("alias", [](const Tensor& x) { return x.alias(); });
  m.def("permute", [](const Tensor& x, const Ints& dims) { return x.permute(dims); });
  m.def("transpose", [](const Tensor& x, int64_t a, int64_t b) { return x.transpose(a, b); });
  m.def("slice", [](const Tensor& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
    return x.slice(dim, start, end, step);
  });
  m.def("select", [](const Tensor& x, int64_t dim, int64_t index) { return x.select(dim, index); });
  m.def("expand", [](const Tensor& x, const Ints& shape) { return x.expand(shape); });
  m.def("squeeze", [](const Tensor& x, int64_t dim) { return x.squeeze(dim); });
  m.def("unsqueeze", [](const Tensor& x, int64_t dim) { return x.unsqueeze(dim); });
  m.def(
      "detach", [](const Tensor& x) { return x.detach(); }, "input"_a);
  m.def("variable_data", [](const Tensor& x) { return x.variable_data(); });
  m.def(
      "clone", [](const Tensor& x) { return x.clone(); }, Unlocked());
  m.def(
      "to", [](const Tensor& x, DType dtype) { return x.to(dtype); }, Unlocked());
}

void bind_updates(nb::module_& m) {
  m.def(
      "copy_", [](const Tensor& x, const Tensor& source) { x.copy_(source); }, Unlocked());
  m.def("detach_", [](const Tensor& x) { x.detach_(); });
  m.def("set_data", nn::set_data);
  m.def(
      "apply_in_place",
      [](const Tensor& x, const std::function<Tensor(const Tensor&)>& op) {
        autograd::apply_in_place(x, op);
      },
      Unlocked());
  m.def(
      "add_", [](const Tensor& x, const AnyOperand& other, double alpha) { add_(x, other.value, alpha); },
      Unlocked());
  m.def(
      "sub_", [](const Tensor& x, const AnyOperand& other, double alpha) { sub_(x, other.value, alpha); },
      Unlocked());
  m.def(
      "mul_", [](const Tensor& x, const AnyOperand& other) { mul_(x, other.value); }, Unlocked());
  m.def(
      "div_", [](const Tensor& x, const AnyOperand& other) { div_(x, other.value); }, Unlocked());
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
  m.def(
      "bernoulli_", [](const Tensor& x, const AnyOperand& p) { x.copy_(rand(x.shape()) < p.value); },
      Unlocked());
  m.def("randperm", randperm, Unlocked());
  using Number = std::variant<int64_t, double>;
  m.def(
      "arange",
      [](Number end, Number start, Number step, std::optional<DType> dtype) {
        const auto exact = [](auto number) { return RangeNumber(number); };
        return arange(std::visit(exact, start), std::visit(exact, end), std::visit(exact, step), {dtype});
      },
      "end"_a, "start"_a = 0, "step"_a = 1, "dtype"_a = nb::none(), Unlocked());
  m.def(
      "linspace",
      [](double start, double end, int64_t steps, DType dtype) {
        return linspace(start, end, steps, {dtype});
      },
      Unlocked());
  m.def(
      "draw_uniform_", [](const Tensor& x, double from, double to) { x.uniform_(from, to); }, Unlocked());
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
      .value("uint8", uint8)
      .value("bool_", bool_)
      .value("int32", int32);
  bind_tensor_class(m);
  nb::class_<DeepCopier>(m, "DeepCopier").def(nb::init()).def("copy", &DeepCopier::copy);
  bind_views(m);
  bind_updates(m);
  bind_factories(m);
}

}  // namespace reelgrad::python

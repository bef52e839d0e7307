#pragma once

// What the parts of reelgrad._C share: how tensors and options cross between Python and C++.

#include <nanobind/nanobind.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <reelgrad/reelgrad.h>

namespace reelgrad::python {

namespace nb = nanobind;
using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls)
using std::int64_t;

/// The C++ part of a `reelgrad.Tensor`.
struct TensorBase {
  Tensor tensor;
};

/// The Python class of the tensors that C++ returns.
inline nb::handle tensor_class;

/// Runs a function without the GIL. Its arguments are copies, made beforehand.
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

using MaybeTensor = std::optional<Tensor>;
using Ints = std::vector<int64_t>;

/// A tensor or a number.
struct AnyOperand {
  Operand value = 0;
};

inline Tensor or_undefined(const MaybeTensor& tensor) { return tensor.value_or(Tensor()); }
inline MaybeTensor or_none(const Tensor& tensor) {
  return tensor.defined() ? MaybeTensor(tensor) : std::nullopt;
}
std::vector<Tensor> or_undefined(const std::vector<MaybeTensor>& tensors);
std::vector<MaybeTensor> or_none(const std::vector<Tensor>& tensors);

/// The position of `value` among `choices`, which are in the order of an enum.
int choose(const char* name, const std::string& value, std::initializer_list<const char*> choices);

/// Shows the garbage collector the hooks and rules that only this tensor keeps alive, as they may refer to
/// it.
int traverse_callbacks(const Tensor& tensor, visitproc visit, void* argument);

void bind_tensor(nb::module_& m);
void bind_arrays(nb::module_& m);
void bind_indexing(nb::module_& m);
void bind_math(nb::module_& m);
void bind_autograd(nb::module_& m);
void bind_nn(nb::module_& m);
void bind_optim(nb::module_& m);
void bind_onnx(nb::module_& m);

}  // namespace reelgrad::python

namespace nanobind::detail {

template <>
struct type_caster<reelgrad::Tensor> {
  NB_TYPE_CASTER(reelgrad::Tensor, const_name("reelgrad.Tensor"))
  using Base = reelgrad::python::TensorBase;

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    Base* base = nullptr;
    if (!try_cast(source, base, false) || base == nullptr) return false;
    value = base->tensor;
    return true;
  }

  static handle from_cpp(const reelgrad::Tensor& tensor, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      object result = inst_alloc(reelgrad::python::tensor_class);
      new (inst_ptr<Base>(result)) Base{tensor};
      inst_mark_ready(result);
      return result.release();
    } catch (python_error& error) {
      error.restore();
      return {};
    }
  }
};

template <>
struct type_caster<reelgrad::python::AnyOperand> {
  NB_TYPE_CASTER(reelgrad::python::AnyOperand, const_name("reelgrad.Tensor | float"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (read<reelgrad::Tensor>(source)) return true;
    if (PyBool_Check(source.ptr()) != 0) return read_truth(source.ptr() == Py_True);
    if (PySequence_Check(source.ptr()) != 0) return false;  // an array or a string, which might convert
    return PyIndex_Check(source.ptr()) != 0 ? read<std::int64_t>(source) : read<double>(source);
  }

  bool read_truth(bool truth) noexcept {
    try {
      value.value = reelgrad::full({}, truth ? 1 : 0, {reelgrad::bool_});
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  template <class T>
  bool read(handle source) noexcept {
    T held = {};
    if (!try_cast(source, held)) return false;
    value.value = std::move(held);
    return true;
  }
};

}  // namespace nanobind::detail

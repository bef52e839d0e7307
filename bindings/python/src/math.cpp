// Elementwise ops, reductions, joins and products.

#include "binding.h"

namespace reelgrad::python {
namespace {

template <class Function>
using NamedFunctions = std::initializer_list<std::pair<const char*, Function*>>;

void bind_elementwise(nb::module_& m) {
  for (const auto& [name, function] :
       NamedFunctions<Tensor(const Tensor&)>{{"neg", neg},
                                             {"exp", exp},
                                             {"log", log},
                                             {"sqrt", sqrt},
                                             {"abs", abs},
                                             {"sigmoid", sigmoid},
                                             {"tanh", tanh},
                                             {"silu", silu},
                                             {"relu", [](const Tensor& input) { return relu(input); }}})
    m.def(name, function, "input"_a, Unlocked());
  for (const auto& [name, function] : NamedFunctions<Tensor(Operand, Operand)>{{"add", add},
                                                                               {"sub", sub},
                                                                               {"mul", mul},
                                                                               {"div", div},
                                                                               {"pow", pow},
                                                                               {"maximum", maximum},
                                                                               {"minimum", minimum},
                                                                               {"eq", eq},
                                                                               {"ne", ne},
                                                                               {"lt", lt},
                                                                               {"le", le},
                                                                               {"gt", gt},
                                                                               {"ge", ge}}) {
    m.def(
        name,
        [function = function](const AnyOperand& a, const AnyOperand& b) {
          return function(a.value, b.value);
        },
        "input"_a, "other"_a, Unlocked());
  }
  m.def(
      "where",
      [](const Tensor& condition, const AnyOperand& a, const AnyOperand& b) {
        return where(condition, a.value, b.value);
      },
      "condition"_a, "input"_a, "other"_a, Unlocked());
  m.def("clamp", clamp, "input"_a, "min"_a.none(), "max"_a.none(), Unlocked());
}

void bind_reductions(nb::module_& m) {
  for (const auto& [name, function] :
       NamedFunctions<Tensor(const Tensor&, const Dims&, const ReduceOptions&)>{
           {"sum", sum}, {"mean", mean}, {"amax", amax}, {"amin", amin}}) {
    m.def(
        name,
        [function = function](const Tensor& input, const Ints& dims, bool keepdim) {
          return function(input, dims, {keepdim});
        },
        "input"_a, "dim"_a, "keepdim"_a, Unlocked());
  }
  for (const auto& [name, function] :
       NamedFunctions<ValuesAndIndices(const Tensor&, int64_t, const ReduceOptions&)>{{"max", max},
                                                                                      {"min", min}}) {
    m.def(
        name,
        [function = function](const Tensor& input, int64_t dim, bool keepdim) {
          const ValuesAndIndices result = function(input, dim, {keepdim});
          return std::pair(result.values, result.indices);
        },
        "input"_a, "dim"_a, "keepdim"_a, Unlocked());
  }
  for (const auto& [name, function] : NamedFunctions<Tensor(const Tensor&, int64_t, const ReduceOptions&)>{
           {"argmax", argmax}, {"argmin", argmin}}) {
    m.def(
        name,
        [function = function](const Tensor& input, int64_t dim, bool keepdim) {
          return function(input, dim, {keepdim});
        },
        "input"_a, "dim"_a, "keepdim"_a, Unlocked());
  }
}

}  // namespace

void bind_math(nb::module_& m) {
  bind_elementwise(m);
  bind_reductions(m);
  m.def("softmax", softmax, "input"_a, "dim"_a, Unlocked());
  m.def("log_softmax", log_softmax, "input"_a, "dim"_a, Unlocked());
  m.def("matmul", matmul, "input"_a, "other"_a, Unlocked());
  m.def("cat", cat, "tensors"_a, "dim"_a, Unlocked());
  m.def("stack", stack, "tensors"_a, "dim"_a, Unlocked());
}

}  // namespace reelgrad::python

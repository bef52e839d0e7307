// Elementwise ops, reductions, joins and products.

#include "binding.h"

namespace reelgrad::python {
namespace {

template <class Function>
using NamedFunctions = std::initializer_list<std::pair<const char*, Function*>>;

void bind_elementwise(nb::module_& m) {
  for (const auto& [name, function] :
       NamedFunctions<Tensor(const Tensor&)>{{"abs", abs},
                                             {"bitwise_not", bitwise_not},
                                             {"ceil", ceil},
                                             {"cos", cos},
                                             {"erf", erf},
                                             {"exp", exp},
                                             {"expm1", expm1},
                                             {"floor", floor},
                                             {"isfinite", isfinite},
                                             {"isinf", isinf},
                                             {"isnan", isnan},
                                             {"log", log},
                                             {"log1p", log1p},
                                             {"logical_not", logical_not},
                                             {"neg", neg},
                                             {"reciprocal", reciprocal},
                                             {"relu", [](const Tensor& input) { return relu(input); }},
                                             {"round", round},
                                             {"rsqrt", rsqrt},
                                             {"sigmoid", sigmoid},
                                             {"sign", sign},
                                             {"silu", silu},
                                             {"sin", sin},
                                             {"sqrt", sqrt},
                                             {"square", square},
                                             {"tanh", tanh},
                                             {"trunc", trunc}})
    m.def(name, function, "input"_a, Unlocked());
  for (const auto& [name, function] : NamedFunctions<Tensor(Operand, Operand)>{{"add", add},
                                                                               {"sub", sub},
                                                                               {"mul", mul},
                                                                               {"div", div},
                                                                               {"floor_divide", floor_divide},
                                                                               {"trunc_divide", trunc_divide},
                                                                               {"remainder", remainder},
                                                                               {"fmod", fmod},
                                                                               {"pow", pow},
                                                                               {"maximum", maximum},
                                                                               {"minimum", minimum},
                                                                               {"bitwise_and", bitwise_and},
                                                                               {"bitwise_or", bitwise_or},
                                                                               {"bitwise_xor", bitwise_xor},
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
  m.def("logical_and", logical_and, "input"_a, "other"_a, Unlocked());
  m.def("logical_or", logical_or, "input"_a, "other"_a, Unlocked());
  m.def("logical_xor", logical_xor, "input"_a, "other"_a, Unlocked());
  m.def(
      "masked_fill",
      [](const Tensor& input, const Tensor& mask, const AnyOperand& value) {
        return masked_fill(input, mask, value.value);
      },
      "input"_a, "mask"_a, "value"_a, Unlocked());
  m.def(
      "where",
      [](const Tensor& condition, const AnyOperand& a, const AnyOperand& b) {
        return where(condition, a.value, b.value);
      },
      "condition"_a, "input"_a, "other"_a, Unlocked());
  m.def("equal", equal, "input"_a, "other"_a, Unlocked());
  const auto bind_closeness = [&](const char* name, auto function) {
    m.def(name, function, "input"_a, "other"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false,
          Unlocked());
  };
  bind_closeness("isclose", isclose);
  bind_closeness("allclose", allclose);
  m.def("clamp", clamp, "input"_a, "min"_a.none(), "max"_a.none(), Unlocked());
}

void bind_reductions(nb::module_& m) {
  for (const auto& [name, function] :
       NamedFunctions<Tensor(const Tensor&, const Dims&, const ReduceOptions&)>{{"sum", sum},
                                                                                {"mean", mean},
                                                                                {"amax", amax},
                                                                                {"amin", amin},
                                                                                {"any", any},
                                                                                {"all", all},
                                                                                {"logsumexp", logsumexp}}) {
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
  for (const auto& [name, function] :
       NamedFunctions<Tensor(const Tensor&, std::optional<int64_t>, const ReduceOptions&)>{
           {"argmax", argmax}, {"argmin", argmin}}) {
    m.def(
        name,
        [function = function](const Tensor& input, std::optional<int64_t> dim, bool keepdim) {
          return function(input, dim, {keepdim});
        },
        "input"_a, "dim"_a.none(), "keepdim"_a, Unlocked());
  }
  m.def(
      "var",
      [](const Tensor& input, const Ints& dims, double correction, bool keepdim, bool root) {
        return root ? reelgrad::std(input, dims, {correction, keepdim})
                    : var(input, dims, {correction, keepdim});
      },
      Unlocked());
  m.def(
      "norm",
      [](const Tensor& input, double p, const Ints& dims, bool keepdim) {
        return norm(input, p, dims, {keepdim});
      },
      Unlocked());
  m.def("cumsum", cumsum, Unlocked());
}

}  // namespace

void bind_math(nb::module_& m) {
  bind_elementwise(m);
  bind_reductions(m);
  m.def("softmax", softmax, "input"_a, "dim"_a, Unlocked());
  m.def("log_softmax", log_softmax, "input"_a, "dim"_a, Unlocked());
  m.def("matmul", matmul, "input"_a, "other"_a, Unlocked());
  m.def("mm", mm, "input"_a, "mat2"_a, Unlocked());
  m.def("cat", cat, "tensors"_a, "dim"_a, Unlocked());
  m.def("stack", stack, "tensors"_a, "dim"_a, Unlocked());
}

}  // namespace reelgrad::python

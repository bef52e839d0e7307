#include "nn_binding.h"

namespace reelgrad::python {
namespace {

/// Binds `name`, which runs `op` on its first argument in place.
template <class Input, class... Options>
void bind_in_place(nb::module_& m, const std::string& name, Tensor (*op)(Input, Options...)) {
  m.def(
      name.c_str(),
      [op](const Tensor& input, Options... options) {
        autograd::apply_in_place(input, [&](const Tensor& old) { return op(old, options...); });
      },
      Unlocked());
}

template <class Input, class... Options>
void bind_both_forms(nb::module_& m, const std::string& name, Tensor (*op)(Input, Options...)) {
  m.def(name.c_str(), op, Unlocked());
  bind_in_place(m, name + "_", op);
}

}  // namespace

void bind_activations(nb::module_& m) {
  bind_in_place(m, "relu_", relu);
  bind_in_place(m, "silu_", silu);
  bind_both_forms(m, "leaky_relu", leaky_relu);
  bind_both_forms(m, "hardtanh", hardtanh);
  bind_both_forms(m, "hardswish", hardswish);
  bind_both_forms(m, "hardsigmoid", hardsigmoid);
  bind_both_forms(m, "elu", elu);
  bind_both_forms(m, "celu", celu);
  bind_both_forms(m, "selu", selu);
  bind_both_forms(m, "mish", mish);
  bind_both_forms(m, "dropout", dropout);
  bind_both_forms(m, "dropout2d", dropout2d);
  m.def("logsigmoid", log_sigmoid, "input"_a, Unlocked());
  m.def("prelu", prelu, "input"_a, "weight"_a, Unlocked());
  m.def(
      "softplus",
      [](const Tensor& input, double beta, double threshold) {
        return softplus(input, {beta, threshold});
      },
      "input"_a, "beta"_a = 1.0, "threshold"_a = 20.0, Unlocked());
  m.def(
      "gelu",
      [](const Tensor& input, const std::string& approximate) {
        return gelu(input,
                    {static_cast<GELUApproximation>(choose("approximate", approximate, {"none", "tanh"}))});
      },
      "input"_a, "approximate"_a = "none", Unlocked());
}

}  // namespace reelgrad::python

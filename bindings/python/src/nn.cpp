// Fully connected layers, initialisers and ready-made models, and the list of the other parts of reelgrad.nn.

#include <nanobind/stl/tuple.h>

#include "nn_binding.h"

namespace reelgrad::python {
namespace {

void bind_init(nb::module_& m) {
  m.def(
      "uniform_", [](const Tensor& x, double low, double high) { nn::init::uniform_(x, low, high); },
      Unlocked());
  m.def(
      "normal_", [](const Tensor& x, double mean, double std) { nn::init::normal_(x, mean, std); },
      Unlocked());
  m.def(
      "xavier_",
      [](const Tensor& x, bool normal, double gain) {
        (normal ? nn::init::xavier_normal_ : nn::init::xavier_uniform_)(x, gain);
      },
      Unlocked());
  m.def(
      "kaiming_",
      [](const Tensor& x, bool normal, double a, const std::string& mode) {
        const nn::init::KaimingOptions options = {
            a, static_cast<nn::init::FanMode>(choose("mode", mode, {"fan_in", "fan_out"}))};
        (normal ? nn::init::kaiming_normal_ : nn::init::kaiming_uniform_)(x, options);
      },
      Unlocked());
  m.def(
      "trunc_normal_",
      [](const Tensor& x, double mean, double std, double a, double b) {
        nn::init::trunc_normal_(x, mean, std, a, b);
      },
      Unlocked());
  m.def(
      "orthogonal_", [](const Tensor& x, double gain) { nn::init::orthogonal_(x, gain); }, Unlocked());
}

/// What reelgrad.models builds its Python modules from.
void bind_models(nb::module_& m) {
  m.def("model_names", nn::model_names);
  nb::class_<nn::Sequential>(m, "Model")
      .def("modules",
           [](const nn::Sequential& model) {
             std::vector<std::tuple<std::string, std::string, std::string>> rows;
             for (const auto& [path, module] : model.named_modules())
               rows.emplace_back(path, module->name(), module->extra_repr());
             return rows;
           })
      .def("state_dict", [](const nn::Sequential& model) { return model.state_dict(); })
      .def(
          "forward", [](const nn::Sequential& model, const Tensor& input) { return model(input); },
          Unlocked());
  m.def(
      "make_model",
      [](const std::string& name, const Ints& image_shape, int64_t classes) {
        return nn::make_model(name, image_shape, classes);
      },
      Unlocked());
}

}  // namespace

void bind_nn(nb::module_& m) {
  m.def(
      "linear",
      [](const Tensor& input, const Tensor& weight, const MaybeTensor& bias, bool relu,
         double negative_slope) {
        return linear(input, weight, or_undefined(bias), {relu, negative_slope});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), nb::kw_only(), "relu"_a = false, "negative_slope"_a = 0.0,
      Unlocked());
  for (const auto bind : {bind_windows, bind_activations, bind_norms, bind_losses, bind_init, bind_models})
    bind(m);
}

}  // namespace reelgrad::python

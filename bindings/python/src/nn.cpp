// Fully connected layers, initialisers, hooks and ready-made models, and the list of the rest of reelgrad.nn.

#include <algorithm>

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

/// The arguments of PyTorch's constructor, as far as the ready-made models set them.
nb::tuple arguments_of(const nn::Module& module) {
  if (const auto* conv = dynamic_cast<const nn::Conv2d*>(&module)) {
    const nn::Conv2dOptions& options = conv->options();
    const Shape shape = conv->weight().shape();
    return nb::make_tuple(shape[1] * options.groups, shape[0], shape[2], options.stride.height,
                          options.padding.height.before, options.dilation.height, options.groups,
                          options.bias);
  }
  if (const auto* norm = dynamic_cast<const nn::BatchNorm*>(&module))
    return nb::make_tuple(norm->num_features(), norm->options().eps, norm->options().momentum);
  if (const auto* dense = dynamic_cast<const nn::Linear*>(&module))
    return nb::make_tuple(dense->in_features(), dense->out_features());
  if (const auto* pool = dynamic_cast<const nn::MaxPool2d*>(&module)) {
    const MaxPool2dOptions& options = pool->options();
    return nb::make_tuple(pool->kernel_size().height, options.stride.value_or(pool->kernel_size()).height,
                          options.padding.height.before, options.dilation.height, false, options.ceil_mode);
  }
  if (const auto* pool = dynamic_cast<const nn::AdaptiveAvgPool2d*>(&module))
    return nb::make_tuple(pool->output_size().height);
  if (const auto* dropout = dynamic_cast<const nn::Dropout*>(&module)) return nb::make_tuple(dropout->p());
  return nb::make_tuple();
}

/// Its class, its arguments, and the same for each child by name.
nb::tuple describe(const nn::Module& module) {
  const nb::dict children;
  for (const auto& [name, child] : module.named_children()) children[name.c_str()] = describe(*child);
  return nb::make_tuple(module.name(), arguments_of(module), children);
}

using MaybeTensorList = std::vector<MaybeTensor>;
template <class... Others>
using ListFunction = std::function<MaybeTensorList(const MaybeTensorList&, const Others&...)>;

MaybeTensorList call_with_backward_hooks(const ListFunction<>& forward, const MaybeTensorList& inputs,
                                         const std::vector<ListFunction<>>& before,
                                         const std::vector<ListFunction<MaybeTensorList>>& after) {
  const auto in_place = [](const auto& hook) {
    return [hook](std::vector<Tensor>& gradients, const auto&... others) {
      gradients = or_undefined(hook(or_none(gradients), or_none(others)...));
    };
  };
  std::vector<nn::BackwardPreHook> at_outputs(before.size());
  std::vector<nn::BackwardHook> at_inputs(after.size());
  std::ranges::transform(before, at_outputs.begin(), in_place);
  std::ranges::transform(after, at_inputs.begin(), in_place);
  return or_none(nn::call_with_backward_hooks(
      [&](const std::vector<Tensor>& given) { return or_undefined(forward(or_none(given))); },
      or_undefined(inputs), std::move(at_outputs), std::move(at_inputs)));
}

/// What reelgrad.models builds its Python modules from.
void bind_models(nb::module_& m) {
  m.def("model_names", nn::model_names);
  nb::class_<nn::Sequential>(m, "Model")
      .def(
          "describe", [](const nn::Sequential& model) { return describe(model); },
          nb::sig("def describe(self) -> tuple[typing.Any, ...]"))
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
      "Beyond PyTorch, relu applies a ReLU in the same pass, a leaky one with negative_slope.", Unlocked());
  m.def("call_with_backward_hooks", call_with_backward_hooks);
  for (const auto bind : {bind_windows, bind_activations, bind_norms, bind_losses, bind_init, bind_models})
    bind(m);
}

}  // namespace reelgrad::python

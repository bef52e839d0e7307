// The C++ layers behind those of reelgrad.nn that hold weights or that `Sequential` can fuse.

#include "binding.h"

namespace reelgrad::python {
namespace {

struct Layer {
  Layer(const nn::AnyModule& any) : module(any.ptr()) {}

  void replace_tensor(const std::string& name, const Tensor& tensor) const {
    if (auto* weighted = dynamic_cast<nn::WeightedLayer*>(module.get()))
      return weighted->replace_tensor(name, tensor);
    dynamic_cast<nn::BatchNorm&>(*module).replace_tensor(name, tensor);
  }

  std::shared_ptr<nn::Module> module;
};

PadMode padding_mode(const std::string& name) {
  return static_cast<PadMode>(choose("padding_mode", name, {"zeros", "reflect", "replicate", "circular"}));
}

Tensor run_layers(const std::vector<Layer>& layers, const Tensor& input) {
  if (layers.size() == 1) return layers[0].module->forward(input);
  nn::Sequential sequence;
  for (const Layer& layer : layers) sequence.append(layer.module);
  return sequence(input);
}

Layer batch_norm_layer(int64_t spatial_dims, int64_t features, double eps, std::optional<double> momentum,
                       bool weight, bool bias, bool has_running_stats, bool track_running_stats,
                       bool biased_running_var, bool use_global_stats, bool fix_gamma, bool relu) {
  const nn::BatchNormOptions options = {.eps = eps,
                                        .momentum = momentum,
                                        .track_running_stats = has_running_stats,
                                        .weight = weight,
                                        .bias = bias,
                                        .biased_running_var = biased_running_var,
                                        .use_global_stats = use_global_stats,
                                        .fix_gamma = fix_gamma,
                                        .relu = relu};
  Layer layer = spatial_dims == 1   ? Layer(nn::BatchNorm1d(features, options))
                : spatial_dims == 2 ? Layer(nn::BatchNorm2d(features, options))
                                    : Layer(nn::BatchNorm3d(features, options));
  static_cast<nn::BatchNorm&>(*layer.module).options().track_running_stats = track_running_stats;
  return layer;
}

void bind_layer_factories(nb::module_& m) {
  m.def(
      "linear_layer", [](int64_t in, int64_t out, bool bias) { return Layer(nn::Linear(in, out, {bias})); },
      Unlocked());
  m.def(
      "conv1d_layer",
      [](int64_t in, int64_t out, const Sizes& kernel, const Sizes& stride, const Padding& padding,
         const Sizes& dilation, int64_t groups, bool bias, const std::string& mode) {
        return Layer(nn::Conv1d(in, out, size_1d("kernel_size", kernel),
                                {size_1d("stride", stride), padding_1d(padding),
                                 size_1d("dilation", dilation), groups, bias, padding_mode(mode)}));
      },
      Unlocked());
  m.def(
      "conv2d_layer",
      [](int64_t in, int64_t out, const Sizes& kernel, const Sizes& stride, const Padding& padding,
         const Sizes& dilation, int64_t groups, bool bias, const std::string& mode) {
        return Layer(nn::Conv2d(in, out, size_2d("kernel_size", kernel),
                                {size_2d("stride", stride), padding_2d(padding),
                                 size_2d("dilation", dilation), groups, bias, padding_mode(mode)}));
      },
      Unlocked());
  m.def(
      "conv_transpose2d_layer",
      [](int64_t in, int64_t out, const Sizes& kernel, const Sizes& stride, const Padding& padding,
         const Sizes& output_padding, int64_t groups, bool bias, const Sizes& dilation) {
        return Layer(nn::ConvTranspose2d(
            in, out, size_2d("kernel_size", kernel),
            {size_2d("stride", stride), padding_2d(padding), size_2d("output_padding", output_padding),
             groups, bias, size_2d("dilation", dilation)}));
      },
      Unlocked());
  m.def("batch_norm_layer", batch_norm_layer, "spatial_dims"_a, "num_features"_a, "eps"_a,
        "momentum"_a.none(), "weight"_a, "bias"_a, "has_running_stats"_a, "track_running_stats"_a,
        "biased_running_var"_a, "use_global_stats"_a, "fix_gamma"_a, "relu"_a);
  m.def("relu_layer", [] { return Layer(nn::ReLU()); });
  m.def("leaky_relu_layer", [](double negative_slope) { return Layer(nn::LeakyReLU(negative_slope)); });
  m.def("max_pool2d_layer", [](const Sizes& kernel, const Sizes& stride, const Padding& padding,
                               const Sizes& dilation, bool ceil_mode) {
    return Layer(nn::MaxPool2d(size_2d("kernel_size", kernel),
                               max_pool_options(stride, padding, dilation, ceil_mode)));
  });
}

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
}

}  // namespace

void bind_layers(nb::module_& m) {
  nb::class_<Layer>(m, "Layer")
      .def("tensors",
           [](const Layer& layer) {
             nn::Named<Tensor> tensors = layer.module->named_parameters();
             for (const auto& buffer : layer.module->named_buffers()) tensors.push_back(buffer);
             return tensors;
           })
      .def("replace_tensor", &Layer::replace_tensor)
      .def("train", [](const Layer& layer, bool training) { layer.module->train(training); });
  m.def("run_layers", run_layers, "layers"_a, "input"_a, Unlocked());
  bind_layer_factories(m);
  bind_init(m);
}

}  // namespace reelgrad::python

// The ops of reelgrad.nn.functional. Those with defaults are public as they are.

#include "binding.h"

namespace reelgrad::python {
namespace {

Reduction reduction_named(const std::string& name) {
  return static_cast<Reduction>(choose("reduction", name, {"none", "mean", "sum"}));
}

void bind_products(nb::module_& m) {
  m.def(
      "linear",
      [](const Tensor& input, const Tensor& weight, const MaybeTensor& bias, bool relu,
         double negative_slope) {
        return linear(input, weight, or_undefined(bias), {relu, negative_slope});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), nb::kw_only(), "relu"_a = false, "negative_slope"_a = 0.0,
      Unlocked());
  m.def(
      "conv1d",
      [](const Tensor& input, const Tensor& weight, const MaybeTensor& bias, const Sizes& stride,
         const Padding& padding, const Sizes& dilation, int64_t groups) {
        return conv1d(
            input, weight, or_undefined(bias),
            {size_1d("stride", stride), padding_1d(padding), size_1d("dilation", dilation), groups});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1, Unlocked());
  m.def(
      "conv2d",
      [](const Tensor& input, const Tensor& weight, const MaybeTensor& bias, const Sizes& stride,
         const Padding& padding, const Sizes& dilation, int64_t groups) {
        return conv2d(
            input, weight, or_undefined(bias),
            {size_2d("stride", stride), padding_2d(padding), size_2d("dilation", dilation), groups});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1,
      "groups"_a = 1, Unlocked());
  m.def(
      "conv_transpose2d",
      [](const Tensor& input, const Tensor& weight, const MaybeTensor& bias, const Sizes& stride,
         const Padding& padding, const Sizes& output_padding, int64_t groups, const Sizes& dilation) {
        return conv_transpose2d(
            input, weight, or_undefined(bias),
            {size_2d("stride", stride), padding_2d(padding), size_2d("output_padding", output_padding),
             groups, size_2d("dilation", dilation)});
      },
      "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1, "padding"_a = 0, "output_padding"_a = 0,
      "groups"_a = 1, "dilation"_a = 1, Unlocked());
}

void bind_pools(nb::module_& m) {
  m.def(
      "max_pool2d",
      [](const Tensor& input, const Sizes& kernel, const std::optional<Sizes>& stride, const Padding& padding,
         const Sizes& dilation, bool ceil_mode, bool return_indices) {
        const Size2d size = size_2d("kernel_size", kernel);
        const MaxPool2dOptions options = max_pool_options(stride, padding, dilation, ceil_mode);
        if (!return_indices) return std::vector{max_pool2d(input, size, options)};
        const ValuesAndIndices result = max_pool2d_with_indices(input, size, options);
        return std::vector{result.values, result.indices};
      },
      "input"_a, "kernel_size"_a, "stride"_a.none(), "padding"_a, "dilation"_a, "ceil_mode"_a,
      "return_indices"_a, Unlocked());
  m.def(
      "avg_pool2d",
      [](const Tensor& input, const Sizes& kernel, const std::optional<Sizes>& stride, const Padding& padding,
         bool ceil_mode, bool count_include_pad, std::optional<int64_t> divisor) {
        return avg_pool2d(input, size_2d("kernel_size", kernel),
                          {size_2d("stride", stride.value_or(kernel)), padding_2d(padding), ceil_mode,
                           count_include_pad, divisor});
      },
      "input"_a, "kernel_size"_a, "stride"_a = nb::none(), "padding"_a = 0, "ceil_mode"_a = false,
      "count_include_pad"_a = true, "divisor_override"_a = nb::none(), Unlocked());
  m.def(
      "adaptive_avg_pool2d",
      [](const Tensor& input, const Sizes& size) {
        return adaptive_avg_pool2d(input, size_2d("output_size", size));
      },
      "input"_a, "output_size"_a, Unlocked());
}

void bind_losses(nb::module_& m) {
  m.def(
      "cross_entropy",
      [](const Tensor& input, const Tensor& target, const MaybeTensor& weight, int64_t ignore_index,
         const std::string& reduction, double label_smoothing) {
        return cross_entropy(
            input, target, {or_undefined(weight), ignore_index, reduction_named(reduction), label_smoothing});
      },
      "input"_a, "target"_a, "weight"_a.none(), "ignore_index"_a, "reduction"_a, "label_smoothing"_a,
      Unlocked());
  m.def(
      "nll_loss",
      [](const Tensor& input, const Tensor& target, const MaybeTensor& weight, int64_t ignore_index,
         const std::string& reduction) {
        return nll_loss(input, target, {or_undefined(weight), ignore_index, reduction_named(reduction)});
      },
      "input"_a, "target"_a, "weight"_a.none(), "ignore_index"_a, "reduction"_a, Unlocked());
  m.def(
      "mse_loss",
      [](const Tensor& input, const Tensor& target, const std::string& reduction) {
        return mse_loss(input, target, {reduction_named(reduction)});
      },
      "input"_a, "target"_a, "reduction"_a, Unlocked());
  m.def(
      "binary_cross_entropy_with_logits",
      [](const Tensor& input, const Tensor& target, const MaybeTensor& weight, const std::string& reduction,
         const MaybeTensor& pos_weight) {
        return binary_cross_entropy_with_logits(
            input, target, {or_undefined(weight), reduction_named(reduction), or_undefined(pos_weight)});
      },
      "input"_a, "target"_a, "weight"_a.none(), "reduction"_a, "pos_weight"_a.none(), Unlocked());
}

void bind_batch_norm(nb::module_& m) {
  m.def(
      "batch_norm_with_stats",
      [](const Tensor& input, const MaybeTensor& mean, const MaybeTensor& var, const MaybeTensor& weight,
         const MaybeTensor& bias, bool training, double momentum, double eps, bool biased_running_var,
         bool use_global_stats, bool fix_gamma, bool relu, bool stats) {
        const BatchNormOptions options = {.training = training,
                                          .momentum = momentum,
                                          .eps = eps,
                                          .biased_running_var = biased_running_var,
                                          .use_global_stats = use_global_stats,
                                          .fix_gamma = fix_gamma,
                                          .relu = relu};
        const std::vector<Tensor> t = or_undefined({mean, var, weight, bias});
        if (!stats) return std::vector{batch_norm(input, t[0], t[1], t[2], t[3], options)};
        const BatchNormResult result = batch_norm_with_stats(input, t[0], t[1], t[2], t[3], options);
        return std::vector{result.output, result.mean, result.invstd};
      },
      "input"_a, "running_mean"_a.none(), "running_var"_a.none(), "weight"_a.none(), "bias"_a.none(),
      "training"_a, "momentum"_a, "eps"_a, "biased_running_var"_a, "use_global_stats"_a, "fix_gamma"_a,
      "relu"_a, "return_stats"_a, Unlocked());
}

}  // namespace

void bind_functional(nb::module_& m) {
  bind_products(m);
  bind_pools(m);
  bind_losses(m);
  bind_batch_norm(m);
  m.def(
      "hardtanh", [](const Tensor& input, double low, double high) { return nn::Hardtanh(low, high)(input); },
      "input"_a, "min_val"_a, "max_val"_a, Unlocked());
  m.def("leaky_relu", leaky_relu, "input"_a, "negative_slope"_a, Unlocked());
  m.def(
      "gelu",
      [](const Tensor& input, const std::string& approximate) {
        return gelu(input,
                    {static_cast<GELUApproximation>(choose("approximate", approximate, {"none", "tanh"}))});
      },
      "input"_a, "approximate"_a = "none", Unlocked());
  m.def("dropout", dropout, "input"_a, "p"_a, "training"_a, Unlocked());
  m.def("dropout2d", dropout2d, "input"_a, "p"_a, "training"_a, Unlocked());
  m.def(
      "pad",
      [](const Tensor& input, const Ints& amounts, const std::string& mode, std::optional<double> value) {
        return pad(
            input, amounts,
            {static_cast<PadMode>(choose("mode", mode, {"constant", "reflect", "replicate", "circular"})),
             value.value_or(0)});
      },
      "input"_a, "pad"_a, "mode"_a = "constant", "value"_a = nb::none(), Unlocked());
  m.def(
      "interpolate",
      [](const Tensor& input, const Ints& size, const std::vector<double>& scale_factor) {
        return interpolate(input, {size, scale_factor});
      },
      "input"_a, "size"_a, "scale_factor"_a, Unlocked());
}

}  // namespace reelgrad::python

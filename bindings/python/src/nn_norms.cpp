#include "nn_binding.h"

namespace reelgrad::python {
namespace {

void bind_batch_norm(nb::module_& m) {
  m.def(
      "batch_norm_with_stats",
      [](const Tensor& input, const MaybeTensor& mean, const MaybeTensor& var, const MaybeTensor& weight,
         const MaybeTensor& bias, bool training, double momentum, double eps, bool biased_running_var,
         bool use_global_stats, bool fix_gamma, bool relu, bool stats, const MaybeTensor& batch_count) {
        const BatchNormOptions options = {.training = training,
                                          .momentum = momentum,
                                          .eps = eps,
                                          .biased_running_var = biased_running_var,
                                          .use_global_stats = use_global_stats,
                                          .fix_gamma = fix_gamma,
                                          .relu = relu};
        const std::vector<Tensor> t = or_undefined({mean, var, weight, bias});
        if (stats) {
          const BatchNormResult result = batch_norm_with_stats(input, t[0], t[1], t[2], t[3], options);
          return std::vector{result.output, result.mean, result.invstd};
        }
        std::vector output = {batch_norm(input, t[0], t[1], t[2], t[3], options)};
        if (batch_count && batch_count->numel() == 1) ++*batch_count->mutable_data<int64_t>();
        return output;
      },
      "input"_a, "running_mean"_a.none(), "running_var"_a.none(), "weight"_a.none(), "bias"_a.none(),
      "training"_a, "momentum"_a, "eps"_a, "biased_running_var"_a, "use_global_stats"_a, "fix_gamma"_a,
      "relu"_a, "return_stats"_a, "batch_count"_a.none(), Unlocked());
}

}  // namespace

void bind_norms(nb::module_& m) {
  bind_batch_norm(m);
  m.def(
      "group_norm",
      [](const Tensor& input, int64_t groups, const MaybeTensor& weight, const MaybeTensor& bias,
         double eps) { return group_norm(input, groups, or_undefined(weight), or_undefined(bias), eps); },
      "input"_a, "num_groups"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5, Unlocked());
  m.def(
      "layer_norm",
      [](const Tensor& input, const Ints& shape, const MaybeTensor& weight, const MaybeTensor& bias,
         double eps) { return layer_norm(input, shape, or_undefined(weight), or_undefined(bias), eps); },
      "input"_a, "normalized_shape"_a, "weight"_a = nb::none(), "bias"_a = nb::none(), "eps"_a = 1e-5,
      Unlocked());
  m.def(
      "instance_norm",
      [](const Tensor& input, const MaybeTensor& mean, const MaybeTensor& var, const MaybeTensor& weight,
         const MaybeTensor& bias, bool use_input_stats, double momentum, double eps) {
        const std::vector<Tensor> t = or_undefined({mean, var, weight, bias});
        return instance_norm(input, t[0], t[1], t[2], t[3], {use_input_stats, momentum, eps});
      },
      "input"_a, "running_mean"_a = nb::none(), "running_var"_a = nb::none(), "weight"_a = nb::none(),
      "bias"_a = nb::none(), "use_input_stats"_a = true, "momentum"_a = 0.1, "eps"_a = 1e-5, Unlocked());
  m.def(
      "local_response_norm",
      [](const Tensor& input, int64_t size, double alpha, double beta, double k) {
        return local_response_norm(input, size, {alpha, beta, k});
      },
      "input"_a, "size"_a, "alpha"_a = 1e-4, "beta"_a = 0.75, "k"_a = 1.0, Unlocked());
  m.def(
      "normalize",
      [](const Tensor& input, double p, int64_t dim, double eps) {
        return normalize(input, {p, dim, eps});
      },
      "input"_a, "p"_a = 2.0, "dim"_a = 1, "eps"_a = 1e-12, Unlocked());
}

}  // namespace reelgrad::python

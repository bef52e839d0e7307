#include "nn_binding.h"

namespace reelgrad::python {
namespace {

Reduction reduction_named(const std::string& name) {
  return static_cast<Reduction>(choose("reduction", name, {"none", "mean", "sum"}));
}

}  // namespace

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
  m.def(
      "binary_cross_entropy",
      [](const Tensor& input, const Tensor& target, const MaybeTensor& weight, const std::string& reduction) {
        return binary_cross_entropy(input, target, {or_undefined(weight), reduction_named(reduction)});
      },
      "input"_a, "target"_a, "weight"_a.none(), "reduction"_a, Unlocked());
  m.def(
      "l1_loss",
      [](const Tensor& input, const Tensor& target, const std::string& reduction) {
        return l1_loss(input, target, {reduction_named(reduction)});
      },
      Unlocked());
  m.def(
      "smooth_l1_loss",
      [](const Tensor& input, const Tensor& target, const std::string& reduction, double beta) {
        return smooth_l1_loss(input, target, {reduction_named(reduction), beta});
      },
      Unlocked());
  m.def(
      "huber_loss",
      [](const Tensor& input, const Tensor& target, const std::string& reduction, double delta) {
        return huber_loss(input, target, {reduction_named(reduction), delta});
      },
      Unlocked());
  m.def(
      "kl_div",
      [](const Tensor& input, const Tensor& target, const std::string& reduction, bool log_target) {
        const int chosen = choose("reduction", reduction, {"none", "mean", "sum", "batchmean"});
        return kl_div(input, target, {static_cast<Reduction>(chosen), log_target});
      },
      Unlocked());
}

}  // namespace reelgrad::python

#include <reelgrad/ops/loss.h>
#include <reelgrad/ops/reduce.h>
#include <reelgrad/ops/softmax.h>

#include "core/src/op_timer.h"
#include "ops/src/loss/kernels/nll.h"
#include "ops/src/loss/reduction.h"
#include "ops/src/rule.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;

namespace {

/// Checks class scores, [C] or [N, C, ...], and their weights. Returns the dimension of the classes.
int64_t check_scores(const char* op, const Tensor& input, const Tensor& target, const Tensor& weight) {
  detail::check_floating(op, "input", input);
  detail::check(target.defined(), "{}: target is an undefined tensor", op);
  detail::check(input.dim() > 0, "{}: input [] must be [C] or [N, C, ...]", op);
  const int64_t class_dim = input.dim() == 1 ? 0 : 1;
  if (weight.defined()) {
    detail::check_same_dtype(op, "weight", weight, input);
    detail::check(weight.shape() == Shape{input.size(class_dim)},
                  "{}: weight is {}, but input {} has {} classes", op, weight.shape(), input.shape(),
                  input.size(class_dim));
  }
  return class_dim;
}

/// The losses at each position are linear in the log-probabilities. So this map and its transpose, `spread`,
/// are each other's gradient.
struct LabelledLoss {
  Shape shape;  // of the log-probabilities
  int64_t class_dim;
  int64_t ignore_index;
  double smoothing;

  template <class T>
  kernels::Labels<T> target(const Tensor& labels, const Tensor& weights) const {
    return {kernels::lines_along(shape, class_dim, class_dim), labels.data<int64_t>(), weights.data<T>(),
            ignore_index, smoothing};
  }

  Tensor apply(const Tensor& input, const Tensor& labels, const Tensor& weights, bool spread) const {
    const char* op = spread ? "nll_loss_gradient" : "nll_loss";
    const Tensor x = detail::packed(op, input),
                 output = empty(spread ? shape : labels.shape(), {.dtype = x.dtype()});
    detail::with_float_type(x.dtype(), [&]<class T>(T) {
      (spread ? kernels::nll_gradient<T> : kernels::nll<T>)(target<T>(labels, weights), x.data<T>(),
                                                            detail::writable<T>(output));
    });
    return autograd::record(
        {.name = op,
         .inputs = {input},
         .saved = {labels, weights},
         .attributes = {{"ignore_index", ignore_index}, {"label_smoothing", smoothing}}},
        output, [loss = *this, spread](const BackwardContext& context) -> Gradients {
          return {loss.apply(context.grad(), context.saved(0), context.saved(1), !spread)};
        });
  }
};

/// The sum of the weights of the labels that count. Throws for one that is no class.
double total_label_weight(const char* op, const Tensor& labels, const Tensor& weights, int64_t ignore_index) {
  const std::vector<double> weight_of = weights.to_vector<double>();
  const std::span<const int64_t> all(labels.data<int64_t>(), labels.numel());
  double total = 0;
  for (const int64_t& label : all) {
    if (label == ignore_index) continue;
    if (label < 0 || label >= std::ssize(weight_of)) {
      detail::fail("{}: label {} at position {} is out of range for {} classes", op, label,
                   &label - all.data(), weight_of.size());
    }
    total += weight_of[label];
  }
  return total;
}

Tensor loss_of_labels(const char* op, const Tensor& log_probabilities, int64_t class_dim,
                      const Tensor& target, const CrossEntropyOptions& options) {
  const Shape& shape = log_probabilities.shape();
  Shape positions = shape;
  positions.erase(class_dim);
  detail::check(!is_floating_point(target.dtype()) && target.dtype() != bool_,
                "{}: labels {} are {}, but must be int64, int32 or uint8", op, target.shape(),
                target.dtype());
  detail::check(target.shape() == positions, "{}: input {} needs labels {}, but they are {}", op, shape,
                positions, target.shape());
  detail::check<AutogradError>(!autograd::is_recorded(options.weight),
                               "{}: with labels, the class weights have no gradient; detach them", op);

  const detail::OpTimer timer(op, log_probabilities, target);
  const Tensor labels = detail::packed(op, target.to(int64));
  const Tensor weights = options.weight.defined()
                             ? detail::packed(op, options.weight)
                             : ones({shape[class_dim]}, {.dtype = log_probabilities.dtype()});
  const double total_weight = total_label_weight(op, labels, weights, options.ignore_index);
  const LabelledLoss loss = {shape, class_dim, options.ignore_index, options.label_smoothing};
  const Tensor losses = loss.apply(log_probabilities, labels, weights, false);
  return options.reduction == Reduction::mean ? sum(losses) / total_weight
                                              : detail::reduce_losses(losses, options.reduction);
}

Tensor loss_of_probabilities(const Tensor& log_probabilities, int64_t class_dim, Tensor target,
                             const CrossEntropyOptions& options) {
  const Shape& shape = log_probabilities.shape();
  detail::check(
      target.shape() == shape,
      "cross_entropy: target {} is {}, so it must be probabilities shaped like input {}; labels are int64",
      target.shape(), target.dtype(), shape);
  detail::check_same_dtype("cross_entropy", "target", target, log_probabilities);
  detail::check(options.ignore_index < 0,
                "cross_entropy: ignore_index {} needs labels, but the target is probabilities",
                options.ignore_index);
  if (options.label_smoothing > 0)
    target = target * (1 - options.label_smoothing) + options.label_smoothing / shape[class_dim];
  if (options.weight.defined()) {
    Shape along_classes = {shape[class_dim]};
    while (along_classes.size() < shape.size() - class_dim) along_classes.push_back(1);
    target = target * options.weight.reshape(along_classes);
  }
  return detail::reduce_losses(-sum(log_probabilities * target, class_dim), options.reduction);
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const int64_t class_dim = check_scores("cross_entropy", input, target, options.weight);
  detail::check(options.label_smoothing >= 0 && options.label_smoothing <= 1,
                "cross_entropy: label_smoothing {} is not from 0 to 1", options.label_smoothing);
  const Tensor log_probabilities = log_softmax(input, class_dim);
  return is_floating_point(target.dtype())
             ? loss_of_probabilities(log_probabilities, class_dim, target, options)
             : loss_of_labels("cross_entropy", log_probabilities, class_dim, target, options);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NLLLossOptions& options) {
  return loss_of_labels(
      "nll_loss", input, check_scores("nll_loss", input, target, options.weight), target,
      {.weight = options.weight, .ignore_index = options.ignore_index, .reduction = options.reduction});
}

}  // namespace reelgrad

#include <reelgrad/ops.h>
#include <reelgrad/optim/guarded_step.h>
#include <reelgrad/train/training_step.h>

#include "core/src/check.h"
#include "distributed/src/collectives.h"
#include "train/src/task_rules.h"

namespace reelgrad::nn {
namespace {

Classifier fit_to_step(Classifier classifier) {
  detail::check_classifier("TrainingStep", classifier);
  return classifier;
}

}  // namespace

TrainingStep::TrainingStep(Classifier classifier, std::unique_ptr<optim::Optimizer> optimizer,
                           StepOptions options, std::shared_ptr<distributed::ProcessGroup> processes)
    : classifier_(fit_to_step(std::move(classifier))),
      optimizer_(std::move(optimizer)),
      options_(std::move(options)),
      parallel_(processes ? std::move(processes) : std::shared_ptr(detail::lone_process()),
                classifier_.model->parameters(), classifier_.model->buffers()) {
  detail::check(optimizer_ != nullptr, "TrainingStep: there is no optimiser");
}

double TrainingStep::operator()(const Batch& batch) const {
  Module& model = *classifier_.model;
  const auto leave = [&] {
    model.eval();
    optimizer_->zero_grad();
  };
  try {
    enter_training_mode(classifier_, batch.images.size(0));
    const double loss = on_share([&] { return model(batch.images); }, batch.labels, batch.images.size(0));
    leave();
    return loss;
  } catch (...) {
    leave();
    throw;
  }
}

double TrainingStep::on_share(const std::function<Tensor()>& outputs, const Tensor& targets,
                              int64_t batch_size) const {
  optim::GuardedStepOptions guard = {.max_grad_norm = options_.max_grad_norm, .undo = options_.undo};
  if (options_.undo) {
    const Named<Tensor> buffers = classifier_.model->named_buffers();
    guard.buffers = {buffers.begin(), buffers.end()};
  }
  return optim::guarded_step(
      *optimizer_, [&] { return parallel_.backward(summed_loss(outputs(), targets), batch_size); }, guard);
}

Tensor TrainingStep::summed_loss(Tensor outputs, const Tensor& targets) const {
  if (!outputs.defined()) return {};
  detail::checked_outputs(classifier_, outputs, targets.size(0));
  if (const Tensor& offsets = options_.logit_offsets; offsets.defined())
    outputs = outputs + offsets.to(outputs.dtype()).reshape(outputs.dim() == 4 ? Shape{-1, 1, 1} : Shape{-1});
  const Tensor losses = detail::image_losses(classifier_, outputs, targets, options_.label_smoothing);
  if (!options_.class_weights.defined()) return sum(losses);
  detail::check(classifier_.task == Task::classes, "TrainingStep: class weights are not for {}",
                to_string(classifier_.task));
  const Tensor weights = index_select(options_.class_weights.to(losses.dtype()), 0, targets);
  return sum(losses * (weights / mean(weights)));
}

}  // namespace reelgrad::nn

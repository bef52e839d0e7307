#pragma once

#include <reelgrad/data/data_loader.h>
#include <reelgrad/distributed/data_parallel.h>
#include <reelgrad/optim/optimizer.h>
#include <reelgrad/train/classifier.h>

namespace reelgrad::nn {

struct StepOptions {
  double label_smoothing = 0;
  /// Gradients with a larger norm are scaled down to it.
  std::optional<double> max_grad_norm = {};
  /// [classes], added to the logits in the loss.
  Tensor logit_offsets = {};
  /// [classes], for the task of classes: each image counts by its class's weight.
  Tensor class_weights = {};
  /// Whether a step that throws leaves the model and the optimiser as they were. That costs a copy of both.
  bool undo = true;
};

/// Takes a classifier one step down the loss of its task. It never leaves values that are NaN or infinite,
/// but throws a `DivergenceError`.
class TrainingStep {
 public:
  /// All of `processes` make the same calls, each with its share of a batch.
  TrainingStep(Classifier classifier, std::unique_ptr<optim::Optimizer> optimizer, StepOptions options = {},
               std::shared_ptr<distributed::ProcessGroup> processes = {});

  /// Returns the mean loss. The model is in evaluation mode afterwards, and has no gradients.
  double operator()(const Batch& batch) const;
  /// For a model in training mode, and a share of `batch_size` images. `outputs` runs the model on that
  /// share, and may give an undefined tensor if it is empty.
  double on_share(const std::function<Tensor()>& outputs, const Tensor& targets,
                  std::int64_t batch_size) const;

  const Classifier& classifier() const { return classifier_; }
  /// All but its model may change between steps.
  Classifier& classifier() { return classifier_; }
  optim::Optimizer& optimizer() const { return *optimizer_; }
  StepOptions& options() { return options_; }
  const StepOptions& options() const { return options_; }
  /// Gives every process the running statistics of rank 0.
  void broadcast_state() const { parallel_.broadcast_state(); }

 private:
  Tensor summed_loss(Tensor outputs, const Tensor& targets) const;

  Classifier classifier_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  StepOptions options_;
  distributed::DataParallel parallel_;
};

}  // namespace reelgrad::nn

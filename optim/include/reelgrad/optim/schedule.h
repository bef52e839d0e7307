#pragma once

#include <reelgrad/optim/optimizer.h>
#include <reelgrad/optim/recurrences.h>

#include <memory>

namespace reelgrad::optim {

/// Changes the rate of each group at each step, as PyTorch's does. Making one sets the rates of step 0. The
/// optimiser must outlive it and stay where it is.
class LRScheduler {
 public:
  virtual ~LRScheduler() = default;

  /// Call it after the optimiser's step, or after each epoch.
  void step();
  /// Sets the rates as they are after that many calls of `step`. It goes on from the optimiser's rates,
  /// loaded ones too, if they are of this step or an earlier one, and else starts again from the initial
  /// rates.
  void seek(std::int64_t steps);
  /// How many steps have been taken.
  std::int64_t last_epoch() const { return last_epoch_; }
  /// The present rate of each group.
  std::vector<double> get_last_lr() const;
  Optimizer& optimizer() const { return *optimizer_; }

 protected:
  explicit LRScheduler(Optimizer& optimizer) : optimizer_(&optimizer) {}
  /// Takes step 0, and a place in the optimiser's state. A constructor ends with it.
  void start();
  /// Takes the options of a group from the step before to step `steps`.
  virtual void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const = 0;

 private:
  friend class SequentialLR;
  void apply_to_all(std::int64_t steps);

  Optimizer* optimizer_;
  std::size_t place_ = 0;  // among the optimiser's schedules
  std::int64_t last_epoch_ = 0;
};

/// Follows one of `recurrences`, or your own.
class RecurrenceLR : public LRScheduler {
 public:
  RecurrenceLR(Optimizer& optimizer, Recurrence recurrence);

 private:
  void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const final;
  Recurrence recurrence_;
};

/// The initial rate times `factor(steps)`.
struct LambdaLR : RecurrenceLR {
  LambdaLR(Optimizer& optimizer, const std::function<double(std::int64_t steps)>& factor);
};

/// On its own, it follows `step_lr`.
struct StepLR final : RecurrenceLR {
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1)
      : RecurrenceLR(optimizer, recurrences::step(step_size, gamma)) {}
};

/// On its own, it follows `linear_lr`.
struct LinearLR final : RecurrenceLR {
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {})
      : RecurrenceLR(optimizer, recurrences::linear(options)) {}
};

/// On its own, it follows `cosine_annealing_lr`.
struct CosineAnnealingLR final : RecurrenceLR {
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, double eta_min = 0)
      : RecurrenceLR(optimizer, recurrences::cosine_annealing(t_max, eta_min)) {}
};

/// Follows `one_cycle`.
class OneCycleLR final : public LRScheduler {
 public:
  OneCycleLR(Optimizer& optimizer, double max_lr, std::int64_t total_steps,
             const OneCycleLROptions& options = {});
  /// With a peak for each group.
  OneCycleLR(Optimizer& optimizer, std::vector<double> max_lrs, std::int64_t total_steps,
             const OneCycleLROptions& options = {});

 private:
  void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const override;
  std::vector<double> max_lrs_;
  std::int64_t total_steps_;
  OneCycleLROptions options_;
};

/// One schedule after another, such as a warm-up and a cosine. The next starts afresh at each milestone.
class SequentialLR final : public LRScheduler {
 public:
  SequentialLR(Optimizer& optimizer, std::vector<std::shared_ptr<LRScheduler>> schedulers,
               std::vector<std::int64_t> milestones);

 private:
  void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const override;
  std::vector<std::shared_ptr<LRScheduler>> schedulers_;
  std::vector<std::int64_t> milestones_;
};

}  // namespace reelgrad::optim

#pragma once

#include <reelgrad/optim/optimizer.h>
#include <reelgrad/optim/rates.h>

#include <memory>

namespace reelgrad::optim {

/// Sets the rate of each group from the number of steps taken, and from nothing else, so `seek` resumes it.
/// Making one sets the rates of step 0. The optimiser must outlive it and stay where it is.
class LRScheduler {
 public:
  virtual ~LRScheduler() = default;

  /// Call it after the optimiser's step, or after each epoch.
  void step() { seek(last_epoch_ + 1); }
  /// Sets the rates as they are after that many calls of `step`.
  void seek(std::int64_t steps);
  /// How many steps have been taken.
  std::int64_t last_epoch() const { return last_epoch_; }
  /// The present rate of each group.
  std::vector<double> get_last_lr() const;
  Optimizer& optimizer() const { return *optimizer_; }

 protected:
  explicit LRScheduler(Optimizer& optimizer) : optimizer_(&optimizer) {}
  /// Sets the options of a group as they are after `steps` steps.
  virtual void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const = 0;

 private:
  friend class SequentialLR;
  Optimizer* optimizer_;
  std::int64_t last_epoch_ = 0;
};

/// The initial rate times `factor(steps)`.
class LambdaLR : public LRScheduler {
 public:
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t steps)> factor);

 private:
  void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const final;
  std::function<double(std::int64_t)> factor_;
};

/// Follows `step_lr`.
class StepLR final : public LambdaLR {
 public:
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);
};

/// Follows `linear_lr`.
class LinearLR final : public LambdaLR {
 public:
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// Follows `cosine_annealing_lr`.
class CosineAnnealingLR final : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, double eta_min = 0);

 private:
  void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const override;
  std::int64_t t_max_;
  double eta_min_;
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

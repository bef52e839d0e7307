#pragma once

#include <reelgrad/optim/optimizer.h>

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

/// Multiplies the rate by `gamma` every `step_size` steps.
class StepLR final : public LambdaLR {
 public:
  StepLR(Optimizer& optimizer, std::int64_t step_size, double gamma = 0.1);
};

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  std::int64_t total_iters = 5;
};

/// A warm-up: the factor of the rate moves along a line, and then stays.
class LinearLR final : public LambdaLR {
 public:
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// Falls to `eta_min` along half a cosine in `t_max` steps.
class CosineAnnealingLR final : public LRScheduler {
 public:
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max, double eta_min = 0);

 private:
  void apply(ParamGroup& group, std::size_t group_index, std::int64_t steps) const override;
  std::int64_t t_max_;
  double eta_min_;
};

enum class AnnealStrategy : std::uint8_t { cos, linear };

struct OneCycleLROptions {
  /// The share of the steps in which the rate rises.
  double pct_start = 0.3;
  AnnealStrategy anneal_strategy = AnnealStrategy::cos;
  /// Replaces the optimiser's momentum, or Adam's first beta, with one that moves against the rate.
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
  /// The first rate is the peak over this.
  double div_factor = 25;
  /// The last rate is the first over this.
  double final_div_factor = 1e4;
  /// Fall back to the first rate as fast as it rose, and only then to the last.
  bool three_phase = false;
};

/// Rises to `max_lr` and falls to almost nothing in `total_steps` steps. Going past them is an error.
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

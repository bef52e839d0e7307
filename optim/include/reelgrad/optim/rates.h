#pragma once

#include <cstdint>

// Schedules as plain functions of the number of steps taken, so there is no state to save:
//
//     sgd.set_option("lr", optim::cosine_annealing_lr(0.1, step, total_steps));
namespace reelgrad::optim {

/// Multiplies the rate by `gamma` every `step_size` steps.
double step_lr(double base_lr, std::int64_t steps, std::int64_t step_size, double gamma = 0.1);

struct LinearLROptions {
  double start_factor = 1.0 / 3;
  double end_factor = 1;
  std::int64_t total_iters = 5;
};

/// A warm-up: the factor of the rate moves along a line, and then stays.
double linear_lr(double base_lr, std::int64_t steps, const LinearLROptions& options = {});

/// Falls to `eta_min` along half a cosine in `t_max` steps.
double cosine_annealing_lr(double base_lr, double steps, std::int64_t t_max, double eta_min = 0);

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

struct RateAndMomentum {
  double lr;
  double momentum;
};

/// Rises to `max_lr` and falls to almost nothing in `total_steps` steps. Going past them is an error.
RateAndMomentum one_cycle(double max_lr, std::int64_t steps, std::int64_t total_steps,
                          const OneCycleLROptions& options = {});

}  // namespace reelgrad::optim

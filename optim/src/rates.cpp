#include <reelgrad/optim/rates.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "core/src/arithmetic.h"
#include "core/src/check.h"

namespace reelgrad::optim {
namespace {

double anneal(AnnealStrategy strategy, double from, double to, double progress) {
  if (strategy == AnnealStrategy::linear) return from + (to - from) * progress;
  return to + (from - to) / 2 * (1 + std::cos(std::numbers::pi * progress));
}

void check_step(auto steps) { detail::check(steps >= 0, "a schedule has no step {}", steps); }

}  // namespace

double step_lr(double base_lr, int64_t steps, int64_t step_size, double gamma) {
  check_step(steps);
  detail::check(step_size > 0 && gamma >= 0,
                "StepLR: step_size {} must be positive, and gamma {} not negative", step_size, gamma);
  const int64_t drops = steps / step_size;
  return base_lr * std::pow(gamma, drops);
}

double linear_lr(double base_lr, int64_t steps, const LinearLROptions& options) {
  check_step(steps);
  detail::check(
      options.total_iters > 0 && options.start_factor >= 0 && options.end_factor >= 0,
      "LinearLR: total_iters {} must be positive, and start_factor {} and end_factor {} not negative",
      options.total_iters, options.start_factor, options.end_factor);
  const double progress =
      std::min(1.0, static_cast<double>(steps) / static_cast<double>(options.total_iters));
  return base_lr * anneal(AnnealStrategy::linear, options.start_factor, options.end_factor, progress);
}

double cosine_annealing_lr(double base_lr, double steps, int64_t t_max, double eta_min) {
  check_step(steps);
  detail::check(t_max > 0 && eta_min >= 0,
                "CosineAnnealingLR: t_max {} must be positive, and eta_min {} not negative", t_max, eta_min);
  return anneal(AnnealStrategy::cos, base_lr, eta_min, steps / static_cast<double>(t_max));
}

RateAndMomentum one_cycle(double max_lr, int64_t steps, int64_t total_steps,
                          const OneCycleLROptions& options) {
  check_step(steps);
  detail::check(total_steps > 0, "OneCycleLR: total_steps is {}, but must be positive", total_steps);
  detail::check(options.pct_start >= 0 && options.pct_start <= 1,
                "OneCycleLR: pct_start is {}, but must be from 0 to 1", options.pct_start);
  detail::check(options.div_factor > 0 && options.final_div_factor > 0,
                "OneCycleLR: div_factor {} and final_div_factor {} must be positive", options.div_factor,
                options.final_div_factor);
  detail::check(steps <= total_steps, "OneCycleLR: step {} is past the {} steps of the cycle", steps,
                total_steps);
  struct Corner {
    double step, lr, momentum;
  };
  const double first = max_lr / options.div_factor;
  const auto total = static_cast<double>(total_steps);
  const double rise = options.pct_start * total - 1;
  std::vector<Corner> corners = {{0, first, options.max_momentum}, {rise, max_lr, options.base_momentum}};
  if (options.three_phase) corners.push_back({2 * rise, first, options.max_momentum});
  corners.push_back({total - 1, first / options.final_div_factor, options.max_momentum});

  // The call after the last update stays on the last rate, where a line would go on below zero.
  const double now = std::min(static_cast<double>(steps), total - 1);
  const auto to =
      std::find_if(corners.begin() + 1, corners.end() - 1, [&](const Corner& c) { return now <= c.step; });
  const Corner& from = *std::prev(to);
  const double progress = to->step > from.step ? (now - from.step) / (to->step - from.step) : 1;
  return {anneal(options.anneal_strategy, from.lr, to->lr, progress),
          anneal(options.anneal_strategy, from.momentum, to->momentum, progress)};
}

}  // namespace reelgrad::optim

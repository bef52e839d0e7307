#include <reelgrad/optim/recurrences.h>

#include <algorithm>
#include <cmath>

namespace reelgrad::optim::recurrences {
namespace {

using std::int64_t;

/// Scales the rate's height above `floor` as `factor` changes. Where that leaves zero there is nothing to
/// scale, so the rate rises as the initial one would.
Recurrence following(std::function<double(int64_t)> factor, double floor = 0) {
  return [factor = std::move(factor), floor](double lr, double initial_lr, int64_t steps) {
    const double before = steps > 0 ? factor(steps - 1) : 1, after = factor(steps);
    if (after == before) return lr;
    return before == 0 ? lr + (initial_lr - floor) * after : floor + (lr - floor) * (after / before);
  };
}

}  // namespace

Recurrence step(int64_t step_size, double gamma) {
  const double drop = step_lr(1, step_size, step_size, gamma);  // checks both
  return
      [=](double lr, double, int64_t steps) { return steps > 0 && steps % step_size == 0 ? lr * drop : lr; };
}

Recurrence multi_step(std::vector<int64_t> milestones, double gamma) {
  return [milestones = std::move(milestones), gamma](double lr, double, int64_t steps) {
    return step_lr(lr, std::ranges::count(milestones, steps), 1, gamma);
  };
}

Recurrence linear(const LinearLROptions& options) {
  return following([=](int64_t steps) { return linear_lr(1, steps, options); });
}

Recurrence constant(double factor, int64_t total_iters) {
  return following([=](int64_t steps) { return steps < total_iters ? factor : 1; });
}

Recurrence polynomial(int64_t total_iters, double power) {
  return following([=](int64_t steps) { return std::pow(linear_lr(1, steps, {1, 0, total_iters}), power); });
}

Recurrence cosine_annealing(int64_t t_max, double eta_min) {
  cosine_annealing_lr(1, 0, t_max, eta_min);  // checks both
  return following([=](int64_t steps) { return cosine_annealing_lr(1, static_cast<double>(steps), t_max); },
                   eta_min);
}

}  // namespace reelgrad::optim::recurrences

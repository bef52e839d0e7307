#pragma once

// How PyTorch's schedules take a rate from one step to the next. Each changes the rate that it finds, so a
// change by hand or by another schedule is carried along.

#include <reelgrad/optim/rates.h>

#include <functional>
#include <vector>

namespace reelgrad::optim {

/// The rate after `steps` steps, from `lr`, which is the one before, and the group's initial rate.
using Recurrence = std::function<double(double lr, double initial_lr, std::int64_t steps)>;

namespace recurrences {

Recurrence step(std::int64_t step_size, double gamma = 0.1);
/// Multiplies by `gamma` at each milestone.
Recurrence multi_step(std::vector<std::int64_t> milestones, double gamma = 0.1);
Recurrence linear(const LinearLROptions& options = {});
/// Multiplies by `factor` for the first `total_iters` steps.
Recurrence constant(double factor, std::int64_t total_iters);
/// Falls to zero in `total_iters` steps, as a line to that power.
Recurrence polynomial(std::int64_t total_iters, double power);
Recurrence cosine_annealing(std::int64_t t_max, double eta_min = 0);

}  // namespace recurrences
}  // namespace reelgrad::optim

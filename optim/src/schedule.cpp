#include <reelgrad/optim/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/src/arithmetic.h"
#include "core/src/check.h"

namespace reelgrad::optim {
namespace {

double anneal(AnnealStrategy strategy, double from, double to, double progress) {
  if (strategy == AnnealStrategy::linear) return from + (to - from) * progress;
  return to + (from - to) / 2 * (1 + std::cos(std::numbers::pi * progress));
}

double initial_rate(ParamGroup& group) {
  return *(group.initial_lr = group.initial_lr.value_or(group["lr"]));
}

std::function<double(int64_t)> step_factor(int64_t step_size, double gamma) {
  detail::check(step_size > 0 && gamma >= 0,
                "StepLR: step_size {} must be positive, and gamma {} not negative", step_size, gamma);
  return [=](int64_t steps) {
    const int64_t drops = steps / step_size;
    return std::pow(gamma, drops);
  };
}

std::function<double(int64_t)> linear_factor(const LinearLROptions& options) {
  detail::check(
      options.total_iters > 0 && options.start_factor >= 0 && options.end_factor >= 0,
      "LinearLR: total_iters {} must be positive, and start_factor {} and end_factor {} not negative",
      options.total_iters, options.start_factor, options.end_factor);
  return [=](int64_t steps) {
    const double progress =
        std::min(1.0, static_cast<double>(steps) / static_cast<double>(options.total_iters));
    return anneal(AnnealStrategy::linear, options.start_factor, options.end_factor, progress);
  };
}

}  // namespace

void LRScheduler::seek(int64_t steps) {
  detail::check(steps >= 0, "a schedule cannot go to step {}", steps);
  const std::span<ParamGroup> groups = optimizer_->param_groups();
  for (std::size_t i = 0; i < groups.size(); ++i) apply(groups[i], i, steps);
  last_epoch_ = steps;
}

std::vector<double> LRScheduler::get_last_lr() const {
  std::vector<double> rates;
  for (const ParamGroup& group : optimizer_->param_groups()) rates.push_back(group["lr"]);
  return rates;
}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(int64_t steps)> factor)
    : LRScheduler(optimizer), factor_(std::move(factor)) {
  detail::check(factor_ != nullptr, "LambdaLR: the factor is an empty function");
  seek(0);
}

void LambdaLR::apply(ParamGroup& group, std::size_t /*group_index*/, int64_t steps) const {
  group["lr"] = initial_rate(group) * factor_(steps);
}

StepLR::StepLR(Optimizer& optimizer, int64_t step_size, double gamma)
    : LambdaLR(optimizer, step_factor(step_size, gamma)) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : LambdaLR(optimizer, linear_factor(options)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min)
    : LRScheduler(optimizer), t_max_(t_max), eta_min_(eta_min) {
  detail::check(t_max > 0 && eta_min >= 0,
                "CosineAnnealingLR: t_max {} must be positive, and eta_min {} not negative", t_max, eta_min);
  seek(0);
}

void CosineAnnealingLR::apply(ParamGroup& group, std::size_t /*group_index*/, int64_t steps) const {
  const double progress = static_cast<double>(steps) / static_cast<double>(t_max_);
  group["lr"] = anneal(AnnealStrategy::cos, initial_rate(group), eta_min_, progress);
}

OneCycleLR::OneCycleLR(Optimizer& optimizer, double max_lr, int64_t total_steps,
                       const OneCycleLROptions& options)
    : OneCycleLR(optimizer, std::vector(optimizer.param_groups().size(), max_lr), total_steps, options) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, std::vector<double> max_lrs, int64_t total_steps,
                       const OneCycleLROptions& options)
    : LRScheduler(optimizer), max_lrs_(std::move(max_lrs)), total_steps_(total_steps), options_(options) {
  detail::check(total_steps > 0, "OneCycleLR: total_steps is {}, but must be positive", total_steps);
  detail::check(options.pct_start >= 0 && options.pct_start <= 1,
                "OneCycleLR: pct_start is {}, but must be from 0 to 1", options.pct_start);
  detail::check(options.div_factor > 0 && options.final_div_factor > 0,
                "OneCycleLR: div_factor {} and final_div_factor {} must be positive", options.div_factor,
                options.final_div_factor);
  seek(0);
}

void OneCycleLR::apply(ParamGroup& group, std::size_t group_index, int64_t steps) const {
  detail::check(max_lrs_.size() == optimizer().param_groups().size(),
                "OneCycleLR: there are {} peak rates for {} parameter groups", max_lrs_.size(),
                optimizer().param_groups().size());
  detail::check(steps <= total_steps_, "OneCycleLR: step {} is past the {} steps of the cycle", steps,
                total_steps_);
  struct Corner {
    double step, lr, momentum;
  };
  const double peak = max_lrs_[group_index], first = peak / options_.div_factor;
  const auto total = static_cast<double>(total_steps_);
  const double rise = options_.pct_start * total - 1;
  std::vector<Corner> corners = {{0, first, options_.max_momentum}, {rise, peak, options_.base_momentum}};
  if (options_.three_phase) corners.push_back({2 * rise, first, options_.max_momentum});
  corners.push_back({total - 1, first / options_.final_div_factor, options_.max_momentum});

  // The call after the last update stays on the last rate, where a line would go on below zero.
  const double now = std::min(static_cast<double>(steps), total - 1);
  const auto to =
      std::find_if(corners.begin() + 1, corners.end() - 1, [&](const Corner& c) { return now <= c.step; });
  const Corner& from = *std::prev(to);
  const double progress = to->step > from.step ? (now - from.step) / (to->step - from.step) : 1;
  group.initial_lr = first;
  group["lr"] = anneal(options_.anneal_strategy, from.lr, to->lr, progress);
  if (options_.cycle_momentum) {
    group[group.options().contains("beta1") ? "beta1" : "momentum"] =
        anneal(options_.anneal_strategy, from.momentum, to->momentum, progress);
  }
}

SequentialLR::SequentialLR(Optimizer& optimizer, std::vector<std::shared_ptr<LRScheduler>> schedulers,
                           std::vector<int64_t> milestones)
    : LRScheduler(optimizer), schedulers_(std::move(schedulers)), milestones_(std::move(milestones)) {
  detail::check(
      schedulers_.size() == milestones_.size() + 1,
      "SequentialLR: there are {} schedules and {} milestones, but there must be one between each two",
      schedulers_.size(), milestones_.size());
  for (std::size_t i = 0; i < schedulers_.size(); ++i) {
    detail::check(schedulers_[i] != nullptr && &schedulers_[i]->optimizer() == &optimizer,
                  "SequentialLR: schedule {} is not one of this optimiser", i);
  }
  milestones_.insert(milestones_.begin(), 0);  // now where each starts
  if (const auto fall = std::is_sorted_until(milestones_.begin(), milestones_.end());
      fall != milestones_.end())
    detail::fail("SequentialLR: milestone {} comes after step {}", *fall, *std::prev(fall));
  seek(0);
}

void SequentialLR::apply(ParamGroup& group, std::size_t group_index, int64_t steps) const {
  const auto start = std::prev(std::upper_bound(milestones_.begin(), milestones_.end(), steps));
  schedulers_[start - milestones_.begin()]->apply(group, group_index, steps - *start);
}

}  // namespace reelgrad::optim

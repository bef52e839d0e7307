#include <reelgrad/optim/schedule.h>

#include <algorithm>

#include "core/src/arithmetic.h"
#include "core/src/check.h"

namespace reelgrad::optim {
namespace {

double initial_rate(ParamGroup& group) {
  return *(group.initial_lr = group.initial_lr.value_or(group["lr"]));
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
    : LambdaLR(optimizer, [=](int64_t steps) { return step_lr(1, steps, step_size, gamma); }) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : LambdaLR(optimizer, [=](int64_t steps) { return linear_lr(1, steps, options); }) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, int64_t t_max, double eta_min)
    : LRScheduler(optimizer), t_max_(t_max), eta_min_(eta_min) {
  seek(0);
}

void CosineAnnealingLR::apply(ParamGroup& group, std::size_t /*group_index*/, int64_t steps) const {
  group["lr"] = cosine_annealing_lr(initial_rate(group), steps, t_max_, eta_min_);
}

OneCycleLR::OneCycleLR(Optimizer& optimizer, double max_lr, int64_t total_steps,
                       const OneCycleLROptions& options)
    : OneCycleLR(optimizer, std::vector(optimizer.param_groups().size(), max_lr), total_steps, options) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, std::vector<double> max_lrs, int64_t total_steps,
                       const OneCycleLROptions& options)
    : LRScheduler(optimizer), max_lrs_(std::move(max_lrs)), total_steps_(total_steps), options_(options) {
  seek(0);
}

void OneCycleLR::apply(ParamGroup& group, std::size_t group_index, int64_t steps) const {
  detail::check(max_lrs_.size() == optimizer().param_groups().size(),
                "OneCycleLR: there are {} peak rates for {} parameter groups", max_lrs_.size(),
                optimizer().param_groups().size());
  const RateAndMomentum now = one_cycle(max_lrs_[group_index], steps, total_steps_, options_);
  group.initial_lr = max_lrs_[group_index] / options_.div_factor;
  group["lr"] = now.lr;
  if (options_.cycle_momentum) group[group.options().contains("beta1") ? "beta1" : "momentum"] = now.momentum;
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

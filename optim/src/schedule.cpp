#include <reelgrad/optim/schedule.h>

#include <algorithm>

#include "core/src/arithmetic.h"
#include "core/src/check.h"

namespace reelgrad::optim {
namespace {

Recurrence times_initial_rate(const std::function<double(int64_t)>& factor) {
  detail::check(factor != nullptr, "LambdaLR: the factor is an empty function");
  return [factor](double, double initial_lr, int64_t steps) { return initial_lr * factor(steps); };
}

}  // namespace

void LRScheduler::apply_to_all(int64_t steps) {
  const std::span<ParamGroup> groups = optimizer_->param_groups();
  detail::check(!groups.empty(), "a schedule's optimiser has no parameters, or has been moved from");
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (!groups[i].initial_lr) groups[i].initial_lr = groups[i]["lr"];
    apply(groups[i], i, steps);
  }
  last_epoch_ = steps;
}

void LRScheduler::start() {
  apply_to_all(0);
  place_ = optimizer_->schedule_steps_.size();
  optimizer_->schedule_steps_.push_back(optimizer_->has_loaded_ ? -1 : 0);  // loaded rates may be of any step
}

void LRScheduler::step() {
  apply_to_all(last_epoch_ + 1);
  optimizer_->schedule_steps_.at(place_) = last_epoch_;
}

void LRScheduler::seek(int64_t steps) {
  detail::check(steps >= 0, "a schedule cannot go to step {}", steps);
  last_epoch_ = optimizer_->schedule_steps_.at(place_);
  if (last_epoch_ < 0 || last_epoch_ > steps) {
    for (ParamGroup& group : optimizer_->param_groups()) group["lr"] = group.initial_lr.value_or(group["lr"]);
    apply_to_all(0);
    optimizer_->schedule_steps_[place_] = 0;
  }
  while (last_epoch_ < steps) step();
}

std::vector<double> LRScheduler::get_last_lr() const {
  std::vector<double> rates;
  for (const ParamGroup& group : optimizer_->param_groups()) rates.push_back(group["lr"]);
  return rates;
}

RecurrenceLR::RecurrenceLR(Optimizer& optimizer, Recurrence recurrence)
    : LRScheduler(optimizer), recurrence_(std::move(recurrence)) {
  detail::check(recurrence_ != nullptr, "RecurrenceLR: the recurrence is an empty function");
  start();
}

void RecurrenceLR::apply(ParamGroup& group, std::size_t /*group_index*/, int64_t steps) const {
  group["lr"] = recurrence_(group["lr"], *group.initial_lr, steps);
}

LambdaLR::LambdaLR(Optimizer& optimizer, const std::function<double(int64_t steps)>& factor)
    : RecurrenceLR(optimizer, times_initial_rate(factor)) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, double max_lr, int64_t total_steps,
                       const OneCycleLROptions& options)
    : OneCycleLR(optimizer, std::vector(optimizer.param_groups().size(), max_lr), total_steps, options) {}

OneCycleLR::OneCycleLR(Optimizer& optimizer, std::vector<double> max_lrs, int64_t total_steps,
                       const OneCycleLROptions& options)
    : LRScheduler(optimizer), max_lrs_(std::move(max_lrs)), total_steps_(total_steps), options_(options) {
  start();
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
  start();
}

void SequentialLR::apply(ParamGroup& group, std::size_t group_index, int64_t steps) const {
  const auto first = std::prev(std::upper_bound(milestones_.begin(), milestones_.end(), steps));
  if (steps == *first) group["lr"] = *group.initial_lr;
  schedulers_[first - milestones_.begin()]->apply(group, group_index, steps - *first);
}

}  // namespace reelgrad::optim

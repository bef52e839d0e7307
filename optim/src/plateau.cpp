#include <reelgrad/core/factory.h>
#include <reelgrad/optim/plateau.h>

#include <algorithm>
#include <limits>

#include "core/src/check.h"

namespace reelgrad::optim {

void ReduceLROnPlateauOptions::check() const {
  detail::check(factor >= 0 && factor < 1, "ReduceLROnPlateau: factor is {}, but must be from 0 to below 1",
                factor);
  detail::check(patience >= 0 && cooldown >= 0,
                "ReduceLROnPlateau: patience {} and cooldown {} must not be negative", patience, cooldown);
}

bool reaches_plateau(PlateauState& state, double metric, const ReduceLROnPlateauOptions& options) {
  const bool rising = options.mode == PlateauMode::max;
  const double margin = rising ? options.threshold : -options.threshold;
  const double bar =
      options.threshold_mode == ThresholdMode::rel ? state.best * (1 + margin) : state.best + margin;
  const bool better = rising ? metric > bar : metric < bar;
  if (better) state.best = metric;
  state.num_bad_epochs = better || state.cooldown_counter > 0 ? 0 : state.num_bad_epochs + 1;
  if (state.cooldown_counter > 0) --state.cooldown_counter;
  if (state.num_bad_epochs <= options.patience) return false;
  state = {.best = state.best, .cooldown_counter = options.cooldown};
  return true;
}

double reduced_lr(double lr, const ReduceLROnPlateauOptions& options) {
  const double reduced = std::max(lr * options.factor, options.min_lr);
  return lr - reduced > options.eps ? reduced : lr;
}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options)
    : optimizer_(&optimizer),
      options_(options),
      state_{(options.mode == PlateauMode::min ? 1 : -1) * std::numeric_limits<double>::infinity()} {
  options.check();
}

void ReduceLROnPlateau::step(double metric) {
  if (!reaches_plateau(state_, metric, options_)) return;
  for (ParamGroup& group : optimizer_->param_groups()) group["lr"] = reduced_lr(group["lr"], options_);
}

StateDict ReduceLROnPlateau::state_dict() const {
  const auto stored = [](auto value) { return full({}, static_cast<double>(value), {.dtype = float64}); };
  return {{"best", stored(state_.best)},
          {"num_bad_epochs", stored(state_.num_bad_epochs)},
          {"cooldown_counter", stored(state_.cooldown_counter)}};
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  const auto number = [&](const char* key) {
    detail::check(state.contains(key), "ReduceLROnPlateau: the state to load has no \"{}\"", key);
    return state.at(key).item();
  };
  const auto count = [&](const char* key) {
    const double value = number(key);
    detail::check(value >= 0 && value < 0x1p53, "ReduceLROnPlateau: \"{}\" is {}, but must be a count", key,
                  value);
    return static_cast<std::int64_t>(value);
  };
  state_ = {number("best"), count("num_bad_epochs"), count("cooldown_counter")};
}

}  // namespace reelgrad::optim

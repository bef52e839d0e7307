#include <reelgrad/optim/optimizer.h>

#include <cmath>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::optim {
namespace {

constexpr int64_t state_format_version = 1;

std::string version_key(std::string_view optimizer) { return fmt::format("{}.format_version", optimizer); }
std::string group_key(std::size_t group, std::string_view name) {
  return fmt::format("param_groups.{}.{}", group, name);
}
std::string state_key(std::size_t param, std::string_view name) {
  return fmt::format("state.{}.{}", param, name);
}
/// How often a schedule has set the rates, step 0 included, or 0 if that is unknown.
std::string schedule_key(std::size_t schedule) { return fmt::format("schedules.{}.updates", schedule); }

Tensor stored_number(double value) { return full({}, value, {.dtype = float64}); }
Tensor stored_count(int64_t value) { return detail::raw_copy(from_blob(&value, {})); }

/// Adds what the states of version 0.1 lack: Adam could not yet decouple its weight decay.
StateDict upgraded_state(StateDict state) {
  for (std::size_t g = 0; state.contains(version_key("Adam")) && state.contains(group_key(g, "size")); ++g)
    state.try_emplace(group_key(g, "decoupled_weight_decay"), stored_number(0));
  return state;
}

/// Hands out each entry of a state once, with its shape checked.
class StateReader {
 public:
  StateReader(std::string_view optimizer, StateDict state) : optimizer_(optimizer), left_(std::move(state)) {}

  bool has(const std::string& key) const { return left_.contains(key); }

  Tensor take(const std::string& key, const Shape& shape = {}) {
    const auto entry = left_.extract(key);
    detail::check(!entry.empty() && entry.mapped().defined(), "{}: the state to load has no \"{}\"",
                  optimizer_, key);
    detail::check(entry.mapped().shape() == shape, "{}: \"{}\" is {} in the state to load, but must be {}",
                  optimizer_, key, entry.mapped().shape(), shape);
    return entry.mapped();
  }

  int64_t take_count(const std::string& key) {
    const double count = take(key).item();
    detail::check(count >= 0 && count < 0x1p53 && count == std::floor(count),
                  "{}: \"{}\" is {} in the state to load, but must be a count", optimizer_, key, count);
    return static_cast<int64_t>(count);
  }

  void check_nothing_left() const {
    if (!left_.empty())
      detail::fail("{}: the state to load has an unexpected \"{}\"", optimizer_, left_.begin()->first);
  }

 private:
  std::string_view optimizer_;
  StateDict left_;
};

}  // namespace

StateDict Optimizer::state_dict() const {
  StateDict state = {{version_key(name_), stored_count(state_format_version)}};
  std::size_t param = 0;
  for (std::size_t g = 0; g < groups_.size(); ++g) {
    const ParamGroup& group = groups_[g];
    state[group_key(g, "size")] = stored_count(std::ssize(group.params_));
    for (const auto& [option, value] : group.options_) state[group_key(g, option)] = stored_number(value);
    if (group.initial_lr) state[group_key(g, "initial_lr")] = stored_number(*group.initial_lr);
    for (const ParamState& held : group.states_) {
      state[state_key(param, "step")] = stored_count(held.steps);
      int64_t present = 0;  // a bit for each buffer, so that a lost one is not taken for one never needed
      for (std::size_t i = 0; i < buffer_names_.size(); ++i) {
        if (!held.buffers[i].defined()) continue;
        state[state_key(param, buffer_names_[i])] = held.buffers[i];
        present |= int64_t{1} << i;
      }
      state[state_key(param, "buffers")] = stored_count(present);
      ++param;
    }
  }
  for (std::size_t i = 0; i < schedule_steps_.size(); ++i)
    state[schedule_key(i)] = stored_count(schedule_steps_[i] + 1);
  return state;
}

void Optimizer::load_state_dict(const StateDict& state) {
  StateReader reader(name_, upgraded_state(state));
  detail::check(reader.has(version_key(name_)),
                "{0}: the state to load was not saved by {0}: it has no \"{1}\"", name_, version_key(name_));
  const int64_t version = reader.take_count(version_key(name_));
  detail::check(version == state_format_version,
                "{}: the state to load has format version {}, but only {} is known", name_, version,
                state_format_version);
  std::vector<ParamGroup> loaded = groups_;
  std::size_t param = 0;
  for (std::size_t g = 0; g < loaded.size(); ++g) {
    ParamGroup& group = loaded[g];
    const int64_t size = reader.take_count(group_key(g, "size"));
    detail::check(size == std::ssize(group.params_),
                  "{}: group {} has {} parameters, but {} in the state to load", name_, g,
                  group.params_.size(), size);
    for (auto& [option, value] : group.options_) value = reader.take(group_key(g, option)).item();
    if (const auto key = group_key(g, "initial_lr"); reader.has(key))
      group.initial_lr = reader.take(key).item();
    check_each_option(group);
    for (std::size_t p = 0; p < group.params_.size(); ++p, ++param) {
      const Tensor& like = group.params_[p];
      ParamState& held = group.states_[p];
      held.steps = reader.take_count(state_key(param, "step"));
      const int64_t present = reader.take_count(state_key(param, "buffers"));
      for (std::size_t i = 0; i < buffer_names_.size(); ++i) {
        const std::string key = state_key(param, buffer_names_[i]);
        held.buffers[i] = ((present >> i) & 1) != 0
                              ? detail::raw_copy(reader.take(key, like.shape()), like.dtype())
                              : Tensor();
      }
    }
  }
  std::vector<int64_t> reached;
  while (reader.has(schedule_key(reached.size())))
    reached.push_back(reader.take_count(schedule_key(reached.size())) - 1);
  reader.check_nothing_left();
  if (reached.size() != schedule_steps_.size())
    reached.assign(schedule_steps_.size(), -1);  // of other schedules
  schedule_steps_ = std::move(reached);
  has_loaded_ = true;
  std::move(loaded.begin(), loaded.end(), groups_.begin());  // in place, so references to groups stay valid
}

}  // namespace reelgrad::optim

#pragma once

#include <reelgrad/core/state_dict.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace reelgrad {

namespace detail {
class StepUndo;
}

namespace optim {

/// What an optimiser remembers of one parameter.
struct ParamState {
  std::int64_t steps = 0;
  std::vector<Tensor> buffers;  // each undefined until a step needs it
};

/// Parameters that share their options. `group["lr"] = 0.01` applies from the next step on, which checks it.
class ParamGroup {
 public:
  /// Named as in the optimiser's options, but `betas` is "beta1" and "beta2". A flag is 0 or 1.
  using Options = std::map<std::string, double, std::less<>>;

  const std::vector<Tensor>& params() const { return params_; }
  /// One for each of `params`.
  std::span<ParamState> states() { return states_; }
  const Options& options() const { return options_; }
  /// Throws if the optimiser has no such option.
  double& operator[](std::string_view name);
  double operator[](std::string_view name) const;

  /// The rate that schedules scale. The first schedule sets it to "lr".
  std::optional<double> initial_lr;

 private:
  friend class Optimizer;
  friend class detail::StepUndo;

  std::vector<Tensor> params_;
  std::vector<ParamState> states_;
  Options options_;
};

/// A parameter that has a gradient, as one step sees it.
class ParamUpdate {
 public:
  const Tensor& param() const { return *param_; }
  const ParamGroup& group() const { return *group_; }
  /// Which update of this parameter it is, counted from 1.
  std::int64_t step() const { return state_->steps + 1; }
  /// The buffer at that place in the optimiser's list of names, to be changed in place. It has the
  /// parameter's shape and dtype, and starts as zeros.
  const Tensor& buffer(std::size_t index) const;
  /// Whether an earlier call has made that buffer.
  bool has_buffer(std::size_t index) const;

 private:
  friend class Optimizer;
  ParamUpdate(const Tensor& param, const ParamGroup& group, ParamState& state)
      : param_(&param), group_(&group), state_(&state) {}

  const Tensor* param_;
  const ParamGroup* group_;
  ParamState* state_;
};

/// What all optimisers share: groups, options, and a state that saves and loads. One of your own names its
/// buffers and options, and defines `update`:
///
///     struct Adagrad final : optim::Optimizer {
///       Adagrad(std::vector<Tensor> params, double lr) : Optimizer("Adagrad", {"sum"}) {
///         add_group(std::move(params), {{"lr", lr}});
///       }
///       void update(std::span<const optim::ParamUpdate> updates) override {
///         for (const optim::ParamUpdate& u : updates) {
///           const Tensor g = u.param().grad(), sum = u.buffer(0);
///           sum.copy_(sum + g * g);
///           u.param().copy_(u.param() - u.group()["lr"] * g / (sqrt(sum) + 1e-10));
///         }
///       }
///     };
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient. Parameters that share memory are updated in turn.
  void step();
  /// Drops the gradients, so that the next backward pass writes them rather than adds to them.
  void zero_grad() const;

  const std::string& name() const { return name_; }
  const std::vector<std::string>& buffer_names() const { return buffer_names_; }

  /// Valid until a group is added.
  std::span<ParamGroup> param_groups() { return groups_; }
  std::span<const ParamGroup> param_groups() const { return groups_; }
  /// The first group defines which options there are. Those that a later one leaves out are the optimiser's:
  /// what the first was made with, or `set_options` has set since.
  void add_group(std::vector<Tensor> params, const ParamGroup::Options& options = {});

  /// Sets options of every group. If a name is unknown or a value does not fit, it throws and changes
  /// nothing.
  void set_options(const ParamGroup::Options& options);
  void set_option(std::string_view name, double value) { set_options({{std::string(name), value}}); }

  /// Options, step counts and buffers, under keys such as "param_groups.0.lr" and "state.3.exp_avg".
  /// The buffers share the optimiser's memory.
  StateDict state_dict() const;
  /// Copies in the state of an optimiser of this kind with the same groups. If it throws, nothing has
  /// changed.
  void load_state_dict(const StateDict& state);

 protected:
  /// The name marks saved states and errors. There may be up to 32 buffers for each parameter.
  Optimizer(std::string name, std::vector<std::string> buffer_names);

  /// Changes the parameters in place. Recording is off.
  virtual void update(std::span<const ParamUpdate> updates) = 0;
  /// Throws for a value that no step can use: by default, one that is negative or not finite.
  virtual void check_option(std::string_view option, double value) const;
  /// Throws for options that make no sense together, when a group is added or `set_options` is called.
  virtual void check_combination(const ParamGroup& /*group*/) const {}

 private:
  friend class LRScheduler;

  void check_each_option(const ParamGroup& group) const;
  /// A group of no parameters with the options of `base` and then `changes`, all checked.
  ParamGroup with_changes(const ParamGroup::Options& base, const ParamGroup::Options& changes) const;

  std::string name_;
  std::vector<std::string> buffer_names_;
  ParamGroup::Options defaults_;
  std::vector<ParamGroup> groups_;
  /// For each schedule, in the order of their making, the step that the rates have reached; -1 if unknown.
  std::vector<std::int64_t> schedule_steps_;
  bool has_loaded_ = false;
};

}  // namespace optim
}  // namespace reelgrad

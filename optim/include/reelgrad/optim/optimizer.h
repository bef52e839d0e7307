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
struct UpdateRule;
}

namespace optim {

/// Parameters that share their options. `group["lr"] = 0.01` applies from the next step on.
class ParamGroup {
 public:
  /// Named as in the optimiser's options, but `betas` is "beta1" and "beta2". A flag is 0 or 1.
  using Options = std::map<std::string, double, std::less<>>;

  const std::vector<Tensor>& params() const { return params_; }
  const Options& options() const { return options_; }
  /// Throws if the optimiser has no such option.
  double& operator[](std::string_view name);
  double operator[](std::string_view name) const;

  /// The rate that schedules scale. The first schedule sets it to "lr".
  std::optional<double> initial_lr;

 private:
  friend class Optimizer;

  struct State {
    std::int64_t steps = 0;
    std::vector<Tensor> buffers;  // each undefined until a step needs it
  };

  std::vector<Tensor> params_;
  std::vector<State> states_;
  Options options_;
};

/// What all optimisers share. A step is one vectorised pass over all parameters together.
class Optimizer {
 public:
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// Updates each parameter that has a gradient.
  void step();
  /// Drops the gradients, so that the next backward pass writes them rather than adds to them.
  void zero_grad() const;

  /// Valid until a group is added.
  std::span<ParamGroup> param_groups() { return groups_; }
  std::span<const ParamGroup> param_groups() const { return groups_; }

  /// Options, step counts and buffers, under keys such as "param_groups.0.lr" and "state.3.exp_avg".
  /// The buffers share the optimiser's memory.
  StateDict state_dict() const;
  /// Copies in the state of an optimiser of this kind with the same groups. If it throws, nothing has
  /// changed.
  void load_state_dict(const StateDict& state);

 private:
  friend class SGD;
  friend class Adam;
  friend class AdamW;
  friend class RMSprop;

  Optimizer(std::string name, std::vector<std::string> buffer_names);
  void add_group(std::vector<Tensor> params, ParamGroup::Options options);
  /// The coefficients of a parameter's update number `step`, counted from 1.
  virtual detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const = 0;
  void check_options(const ParamGroup& group) const;

  std::string name_;
  std::vector<std::string> buffer_names_;
  std::vector<ParamGroup> groups_;
};

}  // namespace optim
}  // namespace reelgrad

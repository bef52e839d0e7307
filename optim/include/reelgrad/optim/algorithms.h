#pragma once

#include <reelgrad/optim/optimizer.h>

#include <array>
#include <memory>

namespace reelgrad::optim {

/// A number or a flag that knows whether it was given, as `add_param_group` inherits those that were not.
struct Option {
  Option(double given_value) : value(given_value) {}
  static Option by_default(double value) { return {value, false}; }
  operator double() const { return value; }

  double value;
  bool given = true;

 private:
  Option(double initial, bool is_given) : value(initial), given(is_given) {}
};

}  // namespace reelgrad::optim

namespace reelgrad::detail {

struct UpdateRule;

/// What the built-in optimisers share. A step is one vectorised pass over all parameters together.
class FusedOptimizer : public optim::Optimizer {
 protected:
  using Optimizer::Optimizer;
  /// The first group takes all of `options`, and a later one those that were given.
  void add_given(std::vector<Tensor> params, const std::map<std::string, optim::Option>& options);

 private:
  void update(std::span<const optim::ParamUpdate> updates) final;
  void check_option(std::string_view option, double value) const final;
  /// The coefficients of a parameter's update number `step`, counted from 1.
  virtual UpdateRule rule(const optim::ParamGroup& group, std::int64_t step) const = 0;
};

}  // namespace reelgrad::detail

// Parameters are floating-point leaves, each in one group only. The constructor makes the first group.
namespace reelgrad::optim {

struct SGDOptions {
  Option lr = Option::by_default(1e-3);
  Option momentum = Option::by_default(0);
  Option dampening = Option::by_default(0);
  Option weight_decay = Option::by_default(0);
  /// Needs momentum, and no dampening.
  Option nesterov = Option::by_default(false);
  Option maximize = Option::by_default(false);
};

class SGD final : public detail::FusedOptimizer {
 public:
  explicit SGD(std::vector<Tensor> params, const SGDOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const SGDOptions& options);

 private:
  void check_combination(const ParamGroup& group) const override;
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

struct AdamOptions {
  Option lr = Option::by_default(1e-3);
  std::array<Option, 2> betas = {Option::by_default(0.9), Option::by_default(0.999)};
  Option eps = Option::by_default(1e-8);
  Option weight_decay = Option::by_default(0);
  Option amsgrad = Option::by_default(false);
  Option maximize = Option::by_default(false);
  /// Decay the weights as `AdamW` does.
  Option decoupled_weight_decay = Option::by_default(false);
};

class Adam final : public detail::FusedOptimizer {
 public:
  explicit Adam(std::vector<Tensor> params, const AdamOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const AdamOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

struct AdamWOptions {
  Option lr = Option::by_default(1e-3);
  std::array<Option, 2> betas = {Option::by_default(0.9), Option::by_default(0.999)};
  Option eps = Option::by_default(1e-8);
  Option weight_decay = Option::by_default(1e-2);
  Option amsgrad = Option::by_default(false);
  Option maximize = Option::by_default(false);
};

/// Adam whose weight decay shrinks the parameter rather than adds to its gradient.
class AdamW final : public detail::FusedOptimizer {
 public:
  explicit AdamW(std::vector<Tensor> params, const AdamWOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const AdamWOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

struct RMSpropOptions {
  Option lr = Option::by_default(1e-2);
  Option alpha = Option::by_default(0.99);
  Option eps = Option::by_default(1e-8);
  Option weight_decay = Option::by_default(0);
  Option momentum = Option::by_default(0);
  Option centered = Option::by_default(false);
  Option maximize = Option::by_default(false);
};

class RMSprop final : public detail::FusedOptimizer {
 public:
  explicit RMSprop(std::vector<Tensor> params, const RMSpropOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const RMSpropOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

struct AdadeltaOptions {
  Option lr = Option::by_default(1);
  Option rho = Option::by_default(0.9);
  Option eps = Option::by_default(1e-6);
  Option weight_decay = Option::by_default(0);
  Option maximize = Option::by_default(false);
};

class Adadelta final : public detail::FusedOptimizer {
 public:
  explicit Adadelta(std::vector<Tensor> params, const AdadeltaOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const AdadeltaOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

/// The optimiser called "sgd", "adam", "adamw", "rmsprop" or "adadelta", with its defaults but for `options`.
std::unique_ptr<Optimizer> make_optimizer(std::string_view name, std::vector<Tensor> params,
                                          const ParamGroup::Options& options = {});

}  // namespace reelgrad::optim

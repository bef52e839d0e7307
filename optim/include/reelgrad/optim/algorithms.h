#pragma once

#include <reelgrad/optim/optimizer.h>

#include <array>
#include <memory>

namespace reelgrad::detail {

struct UpdateRule;

/// What the built-in optimisers share. A step is one vectorised pass over all parameters together.
class FusedOptimizer : public optim::Optimizer {
 protected:
  using Optimizer::Optimizer;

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
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  /// Needs momentum, and no dampening.
  bool nesterov = false;
  bool maximize = false;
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
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
  /// Decay the weights as `AdamW` does.
  bool decoupled_weight_decay = false;
};

class Adam final : public detail::FusedOptimizer {
 public:
  explicit Adam(std::vector<Tensor> params, const AdamOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const AdamOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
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
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

class RMSprop final : public detail::FusedOptimizer {
 public:
  explicit RMSprop(std::vector<Tensor> params, const RMSpropOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const RMSpropOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;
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

#pragma once

#include <reelgrad/optim/optimizer.h>

#include <array>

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

class SGD final : public Optimizer {
 public:
  explicit SGD(std::vector<Tensor> params, const SGDOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const SGDOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

class Adam final : public Optimizer {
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
class AdamW final : public Optimizer {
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

class RMSprop final : public Optimizer {
 public:
  explicit RMSprop(std::vector<Tensor> params, const RMSpropOptions& options = {});
  void add_param_group(std::vector<Tensor> params, const RMSpropOptions& options);

 private:
  detail::UpdateRule rule(const ParamGroup& group, std::int64_t step) const override;
};

}  // namespace reelgrad::optim

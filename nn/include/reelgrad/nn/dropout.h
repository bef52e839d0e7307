#pragma once

#include <reelgrad/nn/module.h>

namespace reelgrad::nn {

/// While training, zeroes each element with probability `p` and scales the others by 1 / (1 - p).
class Dropout final : public Module {
 public:
  explicit Dropout(double p = 0.5);

  double p() const { return p_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double p_;
};

/// The same for whole channels.
class Dropout2d final : public Module {
 public:
  explicit Dropout2d(double p = 0.5);

  double p() const { return p_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double p_;
};

/// The same for [N, C, L] or [C, L].
class Dropout1d final : public Module {
 public:
  explicit Dropout1d(double p = 0.5);

  double p() const { return p_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double p_;
};

/// The same for [N, C, D, H, W] or [C, D, H, W].
class Dropout3d final : public Module {
 public:
  explicit Dropout3d(double p = 0.5);

  double p() const { return p_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double p_;
};

}  // namespace reelgrad::nn

#pragma once

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/activation.h>

namespace reelgrad::nn {

/// An activation that has no settings.
template <auto& function>
struct PlainActivation : Module {
  Tensor forward(const Tensor& input) const final { return function(input); }
};

struct ReLU final : PlainActivation<relu> {};
struct SiLU final : PlainActivation<silu> {};
struct Sigmoid final : PlainActivation<sigmoid> {};
struct Tanh final : PlainActivation<tanh> {};
struct Hardsigmoid final : PlainActivation<hardsigmoid> {};
struct Hardswish final : PlainActivation<hardswish> {};
struct SELU final : PlainActivation<selu> {};
struct Mish final : PlainActivation<mish> {};
struct LogSigmoid final : PlainActivation<log_sigmoid> {};

class LeakyReLU final : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}

  double negative_slope() const { return negative_slope_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double negative_slope_;
};

/// Clamps to [min_val, max_val].
class Hardtanh final : public Module {
 public:
  explicit Hardtanh(double min_val = -1, double max_val = 1);

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double min_val_, max_val_;
};

/// Clamps to [0, 6].
class ReLU6 final : public Module {
 public:
  Tensor forward(const Tensor& input) const override;
};

class GELU final : public Module {
 public:
  explicit GELU(const GELUOptions& options = {}) : options_(options) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  GELUOptions options_;
};

class ELU final : public Module {
 public:
  explicit ELU(double alpha = 1) : alpha_(alpha) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double alpha_;
};

class CELU final : public Module {
 public:
  explicit CELU(double alpha = 1) : alpha_(alpha) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  double alpha_;
};

class Softplus final : public Module {
 public:
  explicit Softplus(const SoftplusOptions& options = {}) : options_(options) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  SoftplusOptions options_;
};

/// A leaky ReLU that learns its slope: one for all, or one for each channel.
class PReLU final : public Module {
 public:
  explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25);

  const Tensor& weight() const { return weight_; }
  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  Tensor weight_;
};

class Softmax final : public Module {
 public:
  explicit Softmax(std::int64_t dim) : dim_(dim) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  std::int64_t dim_;
};

class LogSoftmax final : public Module {
 public:
  explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;

 private:
  std::int64_t dim_;
};

}  // namespace reelgrad::nn

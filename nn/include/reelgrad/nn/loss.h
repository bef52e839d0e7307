#pragma once

// The loss functions as modules. Their weights are buffers, so they follow `to` and are saved.

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/loss.h>

namespace reelgrad::nn {

/// What the losses share: two inputs, the second of which is the target.
class LossModule : public Module {
 public:
  Tensor operator()(const Tensor& input, const Tensor& target) const;
  std::vector<Tensor> forward_many(const std::vector<Tensor>& inputs) const final;

 private:
  virtual Tensor loss(const Tensor& input, const Tensor& target) const = 0;
};

class CrossEntropyLoss final : public LossModule {
 public:
  explicit CrossEntropyLoss(CrossEntropyOptions options = {});

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  CrossEntropyOptions options_;
};

class NLLLoss final : public LossModule {
 public:
  explicit NLLLoss(NLLLossOptions options = {});

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  NLLLossOptions options_;
};

class MSELoss final : public LossModule {
 public:
  explicit MSELoss(MSELossOptions options = {}) : options_(options) {}

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  MSELossOptions options_;
};

class L1Loss final : public LossModule {
 public:
  explicit L1Loss(L1LossOptions options = {}) : options_(options) {}

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  L1LossOptions options_;
};

class SmoothL1Loss final : public LossModule {
 public:
  explicit SmoothL1Loss(SmoothL1LossOptions options = {}) : options_(options) {}

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  SmoothL1LossOptions options_;
};

class HuberLoss final : public LossModule {
 public:
  explicit HuberLoss(HuberLossOptions options = {}) : options_(options) {}

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  HuberLossOptions options_;
};

class KLDivLoss final : public LossModule {
 public:
  explicit KLDivLoss(KLDivLossOptions options = {}) : options_(options) {}

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  KLDivLossOptions options_;
};

class BCELoss final : public LossModule {
 public:
  explicit BCELoss(BCELossOptions options = {});

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  BCELossOptions options_;
};

class BCEWithLogitsLoss final : public LossModule {
 public:
  explicit BCEWithLogitsLoss(BCEWithLogitsLossOptions options = {});

 private:
  Tensor loss(const Tensor& input, const Tensor& target) const override;

  BCEWithLogitsLossOptions options_;
};

}  // namespace reelgrad::nn

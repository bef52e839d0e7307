#pragma once

// The loss functions as modules. Their weights are buffers, so they follow `to` and are saved.

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/loss.h>

namespace reelgrad::nn {

class CrossEntropyLoss final : public Module {
 public:
  explicit CrossEntropyLoss(CrossEntropyOptions options = {});
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  CrossEntropyOptions options_;
};

class NLLLoss final : public Module {
 public:
  explicit NLLLoss(NllLossOptions options = {});
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  NllLossOptions options_;
};

class MSELoss final : public Module {
 public:
  explicit MSELoss(MseLossOptions options = {});
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  MseLossOptions options_;
};

class BCEWithLogitsLoss final : public Module {
 public:
  explicit BCEWithLogitsLoss(BceWithLogitsOptions options = {});
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  BceWithLogitsOptions options_;
};

}  // namespace reelgrad::nn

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
  explicit NLLLoss(NLLLossOptions options = {});
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  NLLLossOptions options_;
};

class MSELoss final : public Module {
 public:
  explicit MSELoss(MSELossOptions options = {});
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  MSELossOptions options_;
};

class BCEWithLogitsLoss final : public Module {
 public:
  explicit BCEWithLogitsLoss(BCEWithLogitsLossOptions options = {});
  Tensor operator()(const Tensor& input, const Tensor& target) const;

 private:
  BCEWithLogitsLossOptions options_;
};

}  // namespace reelgrad::nn

#pragma once

#include <reelgrad/nn/module.h>

namespace reelgrad::nn {

/// What linear and convolutional layers share: the parameters "weight" and "bias".
class WeightedLayer : public Module {
 public:
  Tensor weight() const { return registered("weight"); }
  /// Undefined if the layer has none.
  Tensor bias() const { return registered("bias"); }
  /// Draws both uniformly from within 1 / sqrt(fan-in) of zero.
  void reset_parameters();
  using Module::replace_tensor;

 protected:
  WeightedLayer(const Shape& weight_shape, bool has_bias, std::int64_t bias_size);
};

struct LinearOptions {
  bool bias = true;
};

/// [..., in_features] to [..., out_features].
class Linear final : public WeightedLayer {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});

  std::int64_t in_features() const { return weight().size(1); }
  std::int64_t out_features() const { return weight().size(0); }

  Tensor forward(const Tensor& input) const override;
  std::string extra_repr() const override;
};

}  // namespace reelgrad::nn

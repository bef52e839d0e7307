#pragma once

#include <reelgrad/nn/module.h>

namespace reelgrad::nn {

/// What the dropouts share.
class DropoutLayer : public Module {
 public:
  explicit DropoutLayer(double p = 0.5);

  double p() const { return p_; }
  std::string extra_repr() const override;

 private:
  double p_;
};

/// While training, zeroes each element with probability `p` and scales the others by 1 / (1 - p).
struct Dropout final : DropoutLayer {
  using DropoutLayer::DropoutLayer;
  Tensor forward(const Tensor& input) const override;
};

/// The same for whole channels.
struct Dropout2d final : DropoutLayer {
  using DropoutLayer::DropoutLayer;
  Tensor forward(const Tensor& input) const override;
};

/// The same for [N, C, L] or [C, L].
struct Dropout1d final : DropoutLayer {
  using DropoutLayer::DropoutLayer;
  Tensor forward(const Tensor& input) const override;
};

/// The same for [N, C, D, H, W] or [C, D, H, W].
struct Dropout3d final : DropoutLayer {
  using DropoutLayer::DropoutLayer;
  Tensor forward(const Tensor& input) const override;
};

}  // namespace reelgrad::nn

#include <reelgrad/core/factory.h>
#include <reelgrad/nn/init.h>
#include <reelgrad/nn/linear.h>
#include <reelgrad/ops/linear.h>

#include <cmath>

#include "nn/src/settings.h"

namespace reelgrad::nn {

WeightedLayer::WeightedLayer(const Shape& weight_shape, bool has_bias, std::int64_t bias_size) {
  register_parameter("weight", empty(weight_shape));
  if (has_bias) register_parameter("bias", empty({bias_size}));
  reset_parameters();
}

void WeightedLayer::reset_parameters() {
  Shape row = weight().shape();
  row.erase(0);
  const double bound = row.numel() > 0 ? 1 / std::sqrt(row.numel()) : 0;
  init::uniform_(weight(), -bound, bound);
  if (bias().defined()) init::uniform_(bias(), -bound, bound);
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : WeightedLayer({out_features, in_features}, options.bias, out_features) {}

Tensor Linear::forward(const Tensor& input) const { return linear(input, weight(), bias()); }

std::string Linear::extra_repr() const {
  return Settings()
      .add("in_features", in_features())
      .add("out_features", out_features())
      .add_unless("bias", bias().defined(), true)
      .text();
}

}  // namespace reelgrad::nn

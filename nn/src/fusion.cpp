#include "nn/src/fusion.h"

#include <reelgrad/nn/activation.h>
#include <reelgrad/nn/conv.h>
#include <reelgrad/nn/linear.h>
#include <reelgrad/nn/pool.h>
#include <reelgrad/ops/linear.h>

#include "autograd/src/trace.h"
#include "nn/src/batch_norm_call.h"
#include "ops/src/norm/batch_norm.h"

namespace reelgrad::nn {
namespace {

using Layers = std::span<const Module* const>;

/// Null unless there is such a layer and it is a `Layer`. No user's class can change what these layers
/// compute.
template <class Layer>
const Layer* layer_at(Layers layers, std::size_t index) {
  return index < layers.size() ? dynamic_cast<const Layer*>(layers[index]) : nullptr;
}

// A fusion that fits the start of `layers` replaces `x` with the result of some, and returns how many.

/// Batch norm with a ReLU, a max pooling, or both in either order.
std::size_t fuse_batch_norm(Layers layers, Tensor& x) {
  const auto* norm = layer_at<BatchNorm>(layers, 0);
  if (norm == nullptr) return 0;
  detail::BatchNormCall call(*norm, x.shape());
  const bool relu_first = layer_at<ReLU>(layers, 1) != nullptr;
  const auto* pool = layer_at<MaxPool2d>(layers, relu_first ? 2 : 1);
  const bool relu = relu_first || (pool != nullptr && layer_at<ReLU>(layers, 2) != nullptr);
  if (!relu && pool == nullptr) return 0;
  call.options.relu |= relu;
  if (pool == nullptr) {
    x = call.run(x);
    return 2;
  }
  x = detail::batch_norm_max_pool(x, call.running_mean, call.running_var, norm->weight(), norm->bias(),
                                  call.options, pool->kernel_size(), pool->options());
  call.count_batch();
  return relu ? 3 : 2;
}

std::size_t fuse_linear_relu(Layers layers, Tensor& x) {
  const auto* dense = layer_at<Linear>(layers, 0);
  if (dense == nullptr) return 0;
  const auto* leaky = layer_at<LeakyReLU>(layers, 1);
  // The fused gradient reads the sign of the output, which a negative slope would turn.
  if (leaky != nullptr ? !(leaky->negative_slope() >= 0) : layer_at<ReLU>(layers, 1) == nullptr) return 0;
  x = linear(x, dense->weight(), dense->bias(),
             {.relu = true, .negative_slope = leaky != nullptr ? leaky->negative_slope() : 0});
  return 2;
}

/// The two commute, and after pooling there are fewer values.
std::size_t pool_before_relu(Layers layers, Tensor& x) {
  const auto* pool = layer_at<MaxPool2d>(layers, 1);
  if (pool == nullptr || layer_at<ReLU>(layers, 0) == nullptr) return 0;
  x = relu(pool->forward(x));
  return 2;
}

std::size_t relu_in_place(Layers layers, Tensor& x) {
  if (layer_at<ReLU>(layers, 0) != nullptr) {
    x = relu(std::move(x));
    return 1;
  }
  const auto* leaky = layer_at<LeakyReLU>(layers, 0);
  if (leaky == nullptr) return 0;
  x = leaky_relu(std::move(x), leaky->negative_slope());
  return 1;
}

/// The first that fits is taken.
constexpr std::array fusions = {fuse_batch_norm, fuse_linear_relu, pool_before_relu, relu_in_place};

}  // namespace

Tensor run_layers(std::span<const Module* const> layers, Tensor x) {
  const bool fusing = detail::Trace::current() == nullptr;  // an export lists the ops as they were written
  while (!layers.empty()) {
    std::size_t done = 0;
    for (std::size_t i = 0; fusing && done == 0 && i < fusions.size(); ++i) done = fusions[i](layers, x);
    if (done == 0) x = layers[done++]->forward(x);
    layers = layers.subspan(done);
  }
  return x;
}

}  // namespace reelgrad::nn

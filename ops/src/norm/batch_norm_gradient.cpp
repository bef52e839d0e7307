// With g the gradient of the normalised, scaled output, and means taken over each channel of the batch:
//   d shift = sum(g),  d scale = sum(g * xhat),  dx = scale * invstd * (g - mean(g) - xhat * mean(g * xhat))
// With running statistics, which do not depend on x, the two means drop out.

#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/reduce.h>

#include "autograd/src/tape.h"
#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "ops/src/norm/batch_norm.h"

namespace reelgrad::detail {
namespace {

/// The rule in two passes over memory: one for the sums, one for dx.
template <class T>
autograd::Gradients fused_batch_norm_gradients(const BatchNormRule& rule,
                                               const autograd::BackwardContext& context) {
  const auto kernel = kernels::batch_norm_kernels<T>();
  const bool overwrite = is_disposable(context.grad()) && !rule.pooling;
  const Tensor input = context.saved(BatchNormRule::saved_input),
               mask = context.saved(BatchNormRule::saved_mask);
  const ChannelPlanes planes(input.shape(), !rule.pooling),
      output_planes(context.grad().shape(), !rule.pooling);
  const Tensor x = planes.arrange(input), dy = output_planes.arrange(context.grad());
  const kernels::MaskedGradient<T> g = {dy.data<T>(), data_or_null<std::uint8_t>(mask)};
  const int64_t channels = input.size(1);
  std::vector<kernels::ChannelMap<T>> maps(channels);
  for (int64_t c = 0; c < channels; ++c) maps[c].centre = static_cast<T>(rule.mean[c]);

  const bool through_statistics = rule.batch_count > 0 && context.needs_grad(0);
  std::vector<double> shift_gradient(channels), scale_gradient(channels);
  if (through_statistics || context.needs_grad(1) || context.needs_grad(2)) {
    const OpTimer timer("batch_norm gradient sums", context.grad(), {}, {.bytes = 2 * size_in_bytes(dy)});
    const Tensor normalized = rule.pooling ? context.saved(BatchNormRule::saved_winning_inputs) : x;
    const auto sums = kernel.gradient_sums(output_planes.layout(), normalized.data<T>(), maps.data(), g);
    for (int64_t c = 0; c < channels; ++c) {
      shift_gradient[c] = sums[c].values;
      scale_gradient[c] =
          (sums[c].products + (maps[c].centre - rule.mean[c]) * sums[c].values) * rule.invstd[c];
    }
  }
  autograd::Gradients gradients = {
      {}, channel_tensor(scale_gradient, x), channel_tensor(shift_gradient, x), {}, {}};
  if (!context.needs_grad(0)) return gradients;

  std::vector<double> totals = shift_gradient;
  totals.insert(totals.end(), scale_gradient.begin(), scale_gradient.end());
  if (through_statistics && rule.sum_across_processes) rule.sum_across_processes(totals);
  const std::vector<double> scales = per_channel(context.saved(BatchNormRule::saved_scale), channels, 1);
  for (int64_t c = 0; c < channels; ++c) {
    const double gain = scales[c] * rule.invstd[c], count = std::max(rule.batch_count, 1.0);
    const double slope = -gain * rule.invstd[c] * totals[channels + c] / count;
    maps[c].gain = static_cast<T>(gain);
    maps[c].slope = static_cast<T>(slope);
    maps[c].offset = static_cast<T>(slope * (maps[c].centre - rule.mean[c]) - gain * totals[c] / count);
  }
  const OpTimer timer("batch_norm input gradient", input, {},
                      {.bytes = 2 * size_in_bytes(x) + size_in_bytes(dy)});
  const Tensor dx = overwrite ? dy : empty_like(x);
  const T* source = through_statistics ? x.data<T>() : nullptr;
  if (rule.pooling) {
    const kernels::PooledPositions pooled = {output_planes.layout(),
                                             winners_of(context.saved(BatchNormRule::saved_winners))};
    kernel.pooled_input_gradient(planes.layout(), source, maps.data(), g, pooled, dx.mutable_data<T>());
  } else {
    kernel.input_gradient(planes.layout(), source, maps.data(), g, dx.mutable_data<T>());
  }
  gradients[0] = planes.restore(dx);
  return gradients;
}

/// 1 where the fused ReLU passed its input, and 0 elsewhere.
template <class T>
Tensor unpack_relu_mask(const Tensor& mask, const ChannelPlanes& planes, const Shape& shape) {
  const Tensor passed = ones(shape, {.dtype = dtype_of<T>});
  const std::vector<kernels::ChannelMap<T>> unit(shape[1], {.gain = 1});
  kernels::batch_norm_kernels<T>().input_gradient(planes.layout(), nullptr, unit.data(),
                                                  {passed.data<T>(), mask.data<std::uint8_t>()},
                                                  passed.mutable_data<T>());
  return planes.restore(passed);
}

/// The rule in recorded ops, for second derivatives.
autograd::Gradients recorded_batch_norm_gradients(const BatchNormRule& rule,
                                                  const autograd::BackwardContext& context) {
  check<AutogradError>(!rule.sum_across_processes || rule.batch_count == 0,
                       "batch_norm: statistics shared across processes have no second derivative");
  const Tensor x = context.saved(BatchNormRule::saved_input),
               scale = context.saved(BatchNormRule::saved_scale);
  Tensor g = context.grad();
  if (const Tensor mask = context.saved(BatchNormRule::saved_mask); mask.defined()) {
    const ChannelPlanes planes(g.shape(), !rule.pooling);
    g = g *
        with_float_type(g.dtype(), [&]<class T>(T) { return unpack_relu_mask<T>(mask, planes, g.shape()); });
  }
  if (rule.pooling) g = rule.pooling->route(g, context.saved(BatchNormRule::saved_winners));

  Dims others;
  Shape column;  // of a value per channel, for broadcasting
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (d != 1) others.push_back(d);
    column.push_back(d == 1 ? x.size(1) : 1);
  }
  const auto channel_mean = [&](const Tensor& values) { return mean(values, others, {.keepdim = true}); };
  const bool from_batch = rule.batch_count > 0;
  const Tensor centred = x - (from_batch ? channel_mean(x) : channel_tensor(rule.mean, x).reshape(column));
  const Tensor invstd = from_batch ? 1 / sqrt(channel_mean(centred * centred) + rule.eps)
                                   : channel_tensor(rule.invstd, x).reshape(column);
  const Tensor xhat = centred * invstd, products = g * xhat;
  const Tensor gain = scale.defined() ? scale.reshape(column) * invstd : invstd;
  return {gain * (from_batch ? g - channel_mean(g) - xhat * channel_mean(products) : g),
          sum(products, others),
          sum(g, others),
          {},
          {}};
}

}  // namespace

autograd::Gradients BatchNormRule::operator()(const autograd::BackwardContext& context) const {
  if (is_grad_enabled()) return recorded_batch_norm_gradients(*this, context);
  return with_float_type(context.grad().dtype(),
                         [&]<class T>(T) { return fused_batch_norm_gradients<T>(*this, context); });
}

}  // namespace reelgrad::detail

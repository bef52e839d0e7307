// With g the gradient of the normalised, scaled output, and means taken over each channel of the batch:
//   d shift = sum(g),  d scale = sum(g * xhat),  dx = scale * invstd * (g - mean(g) - xhat * mean(g * xhat))
// With running statistics, which do not depend on x, the two means drop out.

#include <reelgrad/ops/arithmetic.h>
#include <reelgrad/ops/math.h>
#include <reelgrad/ops/reduce.h>

#include "autograd/src/tape.h"
#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "ops/src/conv/fused_conv.h"
#include "ops/src/norm/batch_norm.h"

namespace reelgrad::detail {
namespace {

/// dx = gain * dy + map(x), or without the map if x is null.
template <class T>
void write_input_gradient(const kernels::ChannelLayout& layout, const T* x, kernels::ChannelMap<T>* maps,
                          const T* dy, T* dx) {
  if constexpr (std::is_same_v<T, float>) {
    if (x != nullptr)
      return kernels::apply_transform(layout, x, {.maps = maps, .addend = dy, .addend_has_gain = true}, dx);
    for (int64_t c = 0; c < layout.channels; ++c) maps[c] = {.slope = maps[c].gain, .offset = -0.0F};
    kernels::apply_transform(layout, dy, {.maps = maps}, dx);
  } else {
    kernels::batch_norm_kernels<T>().input_gradient(layout, x, maps, dy, dx);
  }
}

/// The rule in up to two passes over memory: one for the sums, unless they were handed over, and one for dx,
/// unless the convolution before it can work that out on its way.
template <class T>
autograd::Gradients fused_batch_norm_gradients(const BatchNormRule& rule,
                                               const autograd::BackwardContext& context) {
  const auto kernel = kernels::batch_norm_kernels<T>();
  const BackwardStep& step = BackwardStep::of(context);
  const auto* pooled = dynamic_cast<const PooledGradient*>(step.handover.get());
  const auto* summed = dynamic_cast<const GradientSums*>(step.handover.get());
  const bool overwrite = pooled == nullptr && is_disposable(context.grad());
  const Tensor input = context.saved(BatchNormRule::saved_input);
  const Shape& shape = step.entry.input_kinds[0].shape;
  // The transform's kernels take small planes as they lie.
  constexpr bool has_transform = std::is_same_v<T, float>;
  const ChannelPlanes planes(shape, pooled == nullptr && !has_transform);
  const Tensor x = input.defined() ? planes.arrange(input) : Tensor();
  const Tensor dy = pooled != nullptr ? pooled->values : planes.arrange(context.grad());
  const int64_t channels = shape[1];
  std::vector<kernels::ChannelMap<T>> maps(channels);
  for (int64_t c = 0; c < channels; ++c) maps[c].centre = static_cast<T>(rule.mean[c]);

  const bool through_statistics = rule.batch_count > 0 && context.needs_grad(0);
  std::vector<kernels::ChannelSums> sums(channels);
  if (pooled != nullptr) {
    sums = pooled->sums;
  } else if (summed != nullptr && summed->are_of(context.grad())) {
    sums = summed->sums;
  } else if (through_statistics || context.needs_grad(1) || context.needs_grad(2)) {
    const OpTimer timer("batch_norm gradient sums", context.grad(), {}, {.bytes = 2 * size_in_bytes(dy)});
    if constexpr (has_transform) {
      kernels::transform_gradient(planes.layout(), x.data<T>(), {maps.data()}, dy.data<T>(), nullptr, &sums);
    } else {
      sums = kernel.gradient_sums(planes.layout(), x.data<T>(), maps.data(), dy.data<T>());
    }
  }
  std::vector<double> shift_gradient(channels), scale_gradient(channels);
  for (int64_t c = 0; c < channels; ++c) {
    shift_gradient[c] = sums[c].values;
    scale_gradient[c] =
        (sums[c].products + (maps[c].centre - rule.mean[c]) * sums[c].values) * rule.invstd[c];
  }
  autograd::Gradients gradients = {
      {}, channel_tensor(scale_gradient, dy), channel_tensor(shift_gradient, dy), {}, {}};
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
  if constexpr (has_transform) {
    if (through_statistics && pooled == nullptr && can_read_later(x) && can_read_later(dy) &&
        loads_pending_gradient(context, step.entry.inputs[0])) {
      gradients[0] = deferred({.source = x,
                               .maps = std::make_shared<decltype(maps)>(std::move(maps)),
                               .addend = dy,
                               .addend_has_gain = true});
      return gradients;
    }
  }
  const Tensor dx = overwrite ? dy : empty(shape, {.dtype = dy.dtype()});
  const OpTimer timer("batch_norm input gradient", input.defined() ? input : dx, {},
                      {.bytes = (through_statistics ? 2 : 1) * size_in_bytes(dx) + size_in_bytes(dy)});
  const T* source = through_statistics ? x.data<T>() : nullptr;
  if (pooled != nullptr) {
    kernel.pooled_input_gradient(planes.layout(), source, maps.data(), dy.data<T>(),
                                 {planes_of(dy.shape()).plane, pooled->winners.data<std::int32_t>()},
                                 writable<T>(dx));
  } else {
    write_input_gradient(planes.layout(), source, maps.data(), dy.data<T>(), writable<T>(dx));
  }
  gradients[0] = planes.restore(dx);
  return gradients;
}

/// The rule in recorded ops, for second derivatives.
autograd::Gradients recorded_batch_norm_gradients(const BatchNormRule& rule,
                                                  const autograd::BackwardContext& context) {
  check<AutogradError>(!rule.sum_across_processes || rule.batch_count == 0,
                       "batch_norm: statistics shared across processes have no second derivative");
  const Tensor x = context.saved(BatchNormRule::saved_input),
               scale = context.saved(BatchNormRule::saved_scale);
  const Tensor& g = context.grad();
  Dims others;
  Shape column;  // of a value per channel, for broadcasting
  for (int64_t d = 0; d < g.dim(); ++d) {
    if (d != 1) others.push_back(d);
    column.push_back(d == 1 ? g.size(1) : 1);
  }
  if (!x.defined()) {
    const Tensor fixed = channel_tensor(rule.invstd, g);
    return {g * (scale.defined() ? scale * fixed : fixed).reshape(column), {}, {}, {}, {}};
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

autograd::Gradients BatchNormRule::gradients(const autograd::BackwardContext& context) const {
  if (is_grad_enabled()) return recorded_batch_norm_gradients(*this, context);
  return with_float_type(BackwardStep::of(context).entry.input_kinds[0].dtype,
                         [&]<class T>(T) { return fused_batch_norm_gradients<T>(*this, context); });
}

}  // namespace reelgrad::detail

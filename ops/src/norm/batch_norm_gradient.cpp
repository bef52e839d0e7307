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
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

bool goes_through_statistics(const BatchNormRule& rule, const BackwardContext& context) {
  return rule.batch_count > 0 && context.needs_grad(0);
}
bool needs_sums(const BatchNormRule& rule, const BackwardContext& context) {
  return goes_through_statistics(rule, context) || context.needs_grad(1) || context.needs_grad(2);
}

/// The gradients of the scale and the shift, and the maps for dx = gain * dy + map(x).
template <class T>
struct ChannelGradients {
  /// `sums` are those of dy and of its products with x less the mean, as `T` rounds that.
  ChannelGradients(const BatchNormRule& rule, const BackwardContext& context,
                   const std::vector<kernels::ChannelSums>& sums)
      : gradients(5), maps(rule.mean.size()) {
    const int64_t channels = std::ssize(maps);
    std::vector<double> totals(2 * channels);  // d shift, and then d scale
    for (int64_t c = 0; c < channels; ++c) maps[c].centre = static_cast<T>(rule.mean[c]);
    for (int64_t c = 0; c < std::ssize(sums); ++c) {
      totals[c] = sums[c].values;
      totals[channels + c] =
          (sums[c].products + (maps[c].centre - rule.mean[c]) * sums[c].values) * rule.invstd[c];
    }
    gradients[1] = channel_tensor({totals.data() + channels, maps.size()}, dtype_of<T>);
    gradients[2] = channel_tensor({totals.data(), maps.size()}, dtype_of<T>);
    if (!context.needs_grad(0)) return;

    if (goes_through_statistics(rule, context) && rule.sum_across_processes)
      rule.sum_across_processes(totals);
    const std::vector<double> scales = per_channel(context.saved(BatchNormRule::saved_scale), channels, 1);
    const double share = 1 / std::max(rule.batch_count, 1.0);
    for (int64_t c = 0; c < channels; ++c) {
      const double gain = scales[c] * rule.invstd[c],
                   slope = -gain * rule.invstd[c] * totals[channels + c] * share;
      maps[c].gain = static_cast<T>(gain);
      maps[c].slope = static_cast<T>(slope);
      maps[c].offset = static_cast<T>(slope * (maps[c].centre - rule.mean[c]) - gain * totals[c] * share);
    }
  }

  Gradients gradients;
  std::vector<kernels::ChannelMap<T>> maps;
};

/// Two passes over the planes: one for the sums, and one for dx.
template <class T>
Gradients planar_gradients(const BatchNormRule& rule, const BackwardContext& context) {
  const auto kernel = kernels::batch_norm_kernels<T>();
  Tensor dx = reusable_gradient(context);
  const Tensor x = packed("batch_norm", context.saved(BatchNormRule::saved_input)),
               dy = packed("batch_norm", context.grad());
  const kernels::ChannelLayout layout = layout_of(dy.shape());
  std::vector<kernels::ChannelSums> sums;
  if (needs_sums(rule, context)) {
    std::vector<kernels::ChannelMap<T>> centres(layout.channels);
    for (int64_t c = 0; c < layout.channels; ++c) centres[c].centre = static_cast<T>(rule.mean[c]);
    const OpTimer timer("batch_norm gradient sums", dy, {}, {.bytes = 2 * size_in_bytes(dy)});
    sums = kernel.gradient_sums(layout, x.data<T>(), centres.data(), dy.data<T>());
  }
  ChannelGradients<T> result(rule, context, sums);
  if (!context.needs_grad(0)) return result.gradients;
  if (!dx.defined()) dx = empty_like(dy);
  const T* source = goes_through_statistics(rule, context) ? x.data<T>() : nullptr;
  const OpTimer timer("batch_norm input gradient", dy, {},
                      {.bytes = (source != nullptr ? 3 : 2) * size_in_bytes(dy)});
  kernel.input_gradient(layout, source, result.maps.data(), dy.data<T>(), writable<T>(dx));
  result.gradients[0] = dx;
  return result.gradients;
}

/// With a channel in each lane. Mostly the sums come with dy, and dx is left pending, so it makes no pass.
Gradients gradients_in_lanes(const BatchNormRule& rule, const BackwardContext& context) {
  const Tensor input = context.saved(BatchNormRule::saved_input);
  const Shape& shape = input_shape(context, 0);
  Values x = needs_sums(rule, context) ? written(input) : Values();
  const Values dy = {written_blocks(take_incoming(context))};
  std::vector<kernels::ChannelSums> own_sums;
  const std::vector<kernels::ChannelSums>* sums = rule.sums_with(dy, x);
  if (sums == nullptr && needs_sums(rule, context)) {
    const OpTimer timer("batch_norm gradient sums", shape, {},
                        {.bytes = 2.0 * shape.numel() * sizeof(float)});
    kernels::transfer(dy.input(),
                      {.sums = &own_sums, .against = x.input().source, .centres = rule.maps->centre.data()});
  }
  ChannelGradients<float> result(rule, context, sums != nullptr ? *sums : own_sums);
  if (!context.needs_grad(0)) return std::move(result.gradients);

  Values dx = dy;
  if (goes_through_statistics(rule, context)) {
    dx = std::move(x);
    dx.maps = for_lanes(result.maps, true), dx.addend = dy.source;
  } else {
    for (auto& map : result.maps) map = {.slope = map.gain, .offset = -0.0F};
    dx.maps = for_lanes(result.maps);
  }
  if (dx.source && rule.was_in_lanes && is_fusing()) {
    result.gradients[0] = pending(std::move(dx), shape);
  } else {
    const Destination plain(shape, ChannelAxis::second, false);
    const OpTimer timer("batch_norm input gradient", shape, {},
                        {.bytes = 3.0 * shape.numel() * sizeof(float)});
    kernels::transfer(dx.input(), {.to = plain.images()});
    result.gradients[0] = plain.tensor();
  }
  return std::move(result.gradients);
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
    const Tensor fixed = channel_tensor(rule.invstd, g.dtype());
    return {g * (scale.defined() ? scale * fixed : fixed).reshape(column), {}, {}, {}, {}};
  }
  const auto channel_mean = [&](const Tensor& values) { return mean(values, others, {.keepdim = true}); };
  const bool from_batch = rule.batch_count > 0;
  const Tensor centred =
      x - (from_batch ? channel_mean(x) : channel_tensor(rule.mean, x.dtype()).reshape(column));
  const Tensor invstd = from_batch ? 1 / sqrt(channel_mean(centred * centred) + rule.eps)
                                   : channel_tensor(rule.invstd, x.dtype()).reshape(column);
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
  if (maps) return gradients_in_lanes(*this, context);
  return with_float_type(BackwardStep::of(context).entry.input_kinds[0].dtype,
                         [&]<class T>(T) { return planar_gradients<T>(*this, context); });
}

}  // namespace reelgrad::detail

#include "ops/src/norm/batch_norm.h"

#include <reelgrad/ops/activation.h>

#include <cmath>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace detail {

ChannelPlanes::ChannelPlanes(const Shape& shape, bool may_regroup)
    : shape_(shape), layout_(planes_of(shape)) {
  regrouped_ = may_regroup && layout_.plane < 16 && layout_.batch > 1 && layout_.plane > 0;
  if (regrouped_) layout_ = {1, shape[1], layout_.batch * layout_.plane};
}

Tensor ChannelPlanes::arrange(const Tensor& tensor) const {
  if (!regrouped_) return packed("batch_norm", tensor);
  Shape shape = shape_, strides = tensor.strides();
  std::swap(shape[0], shape[1]);
  std::swap(strides[0], strides[1]);
  return packed("batch_norm", raw_view(tensor, shape, strides));
}

Tensor ChannelPlanes::restore(const Tensor& arranged) const {
  Shape strides = row_major_strides(shape_);
  if (regrouped_) std::tie(strides[0], strides[1]) = std::pair(layout_.plane / shape_[0], layout_.plane);
  return packed("batch_norm", raw_view(arranged, shape_, strides));
}

std::vector<double> per_channel(const Tensor& tensor, int64_t channels, double otherwise) {
  return tensor.defined() ? tensor.to_vector<double>() : std::vector<double>(channels, otherwise);
}

Tensor channel_tensor(const std::vector<double>& values, const Tensor& like) {
  return tensor(values, {.dtype = like.dtype()});
}

namespace {

struct BatchNormOperands {
  const Tensor &input, &running_mean, &running_var, &weight, &bias;
};

void check_batch_norm(const BatchNormOperands& in, const BatchNormOptions& options) {
  check_floating("batch_norm", "input", in.input);
  check(in.input.dim() >= 2, "batch_norm: input {} must be [N, C, ...]", in.input.shape());
  const auto check_per_channel = [&](std::string_view name, const Tensor& tensor) {
    if (!tensor.defined()) return;
    check_same_dtype("batch_norm", name, tensor, in.input);
    check(tensor.shape() == Shape{in.input.size(1)}, "batch_norm: input {} has {} channels, but {} is {}",
          in.input.shape(), in.input.size(1), name, tensor.shape());
  };
  check_per_channel("running_mean", in.running_mean);
  check_per_channel("running_var", in.running_var);
  check_per_channel("weight", in.weight);
  check_per_channel("bias", in.bias);
  check(in.running_mean.defined() == in.running_var.defined(),
        "batch_norm: give both running_mean and running_var, or neither");
  check(!autograd::is_recorded(in.running_mean) && !autograd::is_recorded(in.running_var),
        "batch_norm: running_mean and running_var get no gradient, so they must not require one");
  check(in.running_mean.defined() || !options.use_global_stats,
        "batch_norm: use_global_stats needs running statistics");
  check(options.eps >= 0, "batch_norm: eps is {}, but must not be negative", options.eps);
}

struct ChannelStatistics {
  std::vector<double> mean;
  std::vector<double> variance;  // biased
  double count = 0;
};

template <class T>
ChannelStatistics batch_statistics(const Tensor& input, const BatchNormOptions& options) {
  const ChannelPlanes planes(input.shape(), true);
  const kernels::ChannelLayout& layout = planes.layout();
  const int64_t channels = layout.channels;
  std::vector<kernels::ChannelMap<T>> maps(channels);
  std::vector<kernels::ChannelSums> sums = settle_with_moments(input);
  if (sums.empty()) {
    const Tensor x = planes.arrange(input);
    const T* values = x.data<T>();
    const OpTimer timer("batch_norm statistics", input, {}, {.bytes = size_in_bytes(x)});
    sums = kernels::batch_norm_kernels<T>().moments(layout, values, maps.data());
  }
  ChannelStatistics stats = {{}, {}, static_cast<double>(layout.batch * layout.plane)};
  for (int64_t c = 0; c < channels; ++c) {
    const double shift = sums[c].values / std::max(stats.count, 1.0);
    stats.mean.push_back(maps[c].centre + shift);
    stats.variance.push_back(std::max(sums[c].products / std::max(stats.count, 1.0) - shift * shift, 0.0));
  }
  if (!options.sum_across_processes) return stats;
  // In double, plain sums of x and its square have digits to spare.
  std::vector<double> totals(2 * channels + 1, stats.count);
  for (int64_t c = 0; c < channels; ++c) {
    totals[2 * c] *= stats.mean[c];
    totals[2 * c + 1] *= stats.variance[c] + stats.mean[c] * stats.mean[c];
  }
  options.sum_across_processes(totals);
  stats.count = totals.back();
  for (int64_t c = 0; c < channels && stats.count > 0; ++c) {
    stats.mean[c] = totals[2 * c] / stats.count;
    stats.variance[c] = std::max(totals[2 * c + 1] / stats.count - stats.mean[c] * stats.mean[c], 0.0);
  }
  return stats;
}

void move_running_statistic(const Tensor& running, const std::vector<double>& batch, double momentum,
                            double factor) {
  std::vector<double> values = running.to_vector<double>();
  for (std::size_t c = 0; c < values.size(); ++c)
    values[c] = (1 - momentum) * values[c] + momentum * factor * batch[c];
  copy_into(running, from_blob(values.data(), running.shape()));
}

/// The statistics to normalise with. Updates the running ones if that is due.
ChannelStatistics statistics_for(const BatchNormOperands& in, const Tensor& x,
                                 const BatchNormOptions& options) {
  if (in.running_mean.defined() && (!options.training || options.use_global_stats)) {
    return {in.running_mean.to_vector<double>(), in.running_var.to_vector<double>()};
  }

  ChannelStatistics stats =
      with_float_type(x.dtype(), [&]<class T>(T) { return batch_statistics<T>(x, options); });
  check(stats.count != 1,
        "batch_norm: input {} has one value per channel, which has no variance; use a larger batch, or "
        "evaluation mode with running statistics",
        in.input.shape());
  if (in.running_mean.defined() && stats.count > 0) {
    move_running_statistic(in.running_mean, stats.mean, options.momentum, 1);
    move_running_statistic(in.running_var, stats.variance, options.momentum,
                           options.biased_running_var ? 1 : stats.count / (stats.count - 1));
  }
  return stats;
}

template <class T>
std::vector<kernels::ChannelMap<T>> normalizing_maps(const BatchNormRule& rule, const Tensor& scale,
                                                     const Tensor& shift) {
  const int64_t channels = std::ssize(rule.mean);
  const std::vector<double> gammas = per_channel(scale, channels, 1), betas = per_channel(shift, channels, 0);
  std::vector<kernels::ChannelMap<T>> maps(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const double slope = gammas[c] * rule.invstd[c], centre = static_cast<T>(rule.mean[c]);
    maps[c] = {static_cast<T>(centre), static_cast<T>(slope),
               static_cast<T>(betas[c] + slope * (centre - rule.mean[c]))};
  }
  return maps;
}

template <class T>
Tensor write_normalized(const Tensor& input, const std::vector<kernels::ChannelMap<T>>& maps) {
  const Tensor y = empty_like(input);
  const T* x = input.data<T>();
  const OpTimer timer("batch_norm", input, {}, {.bytes = 2 * size_in_bytes(input)});
  if constexpr (std::is_same_v<T, float>) {
    kernels::apply_transform(planes_of(y.shape()), x, {.maps = maps.data()}, writable<T>(y));
  } else {
    kernels::batch_norm_kernels<T>().normalize(planes_of(y.shape()), x, maps.data(), writable<T>(y));
  }
  return y;
}

/// The recorded result. `rule` gets the statistics.
Tensor normalize_batch(const BatchNormOperands& in, const BatchNormOptions& options,
                       const std::shared_ptr<BatchNormRule>& rule) {
  check_batch_norm(in, options);
  const Tensor x = packed("batch_norm", in.input), scale = options.fix_gamma ? Tensor() : in.weight;
  ChannelStatistics stats = statistics_for(in, x, options);
  rule->mean = std::move(stats.mean);
  rule->invstd = std::move(stats.variance);
  for (double& value : rule->invstd) value = 1 / std::sqrt(value + options.eps);
  rule->batch_count = stats.count;
  rule->eps = options.eps;
  rule->sum_across_processes = options.sum_across_processes;

  Tensor y;
  if (x.dtype() == float32) {
    rule->float32_maps =
        std::make_shared<ChannelMaps::element_type>(normalizing_maps<float>(*rule, scale, in.bias));
    y = can_read_later(x) ? deferred({x, rule->float32_maps}) : write_normalized(x, *rule->float32_maps);
  } else {
    y = write_normalized(x, normalizing_maps<double>(*rule, scale, in.bias));
  }

  const bool uses_batch = stats.count > 0 || !in.running_mean.defined();
  // A frozen layer is a fixed map, whose input need never be written.
  const bool needs_input = uses_batch || autograd::is_recorded(scale) || autograd::is_recorded(in.bias);
  y = record_typed({.name = "batch_norm",
                    .inputs = {in.input, scale, in.bias, in.running_mean, in.running_var},
                    .saved = {needs_input ? in.input : Tensor(), scale},
                    .attributes = {{"training", int64_t{uses_batch}},
                                   {"momentum", options.momentum},
                                   {"eps", options.eps}}},
                   y, rule);
  return options.relu ? relu(std::move(y)) : y;
}

}  // namespace
}  // namespace detail

BatchNormResult batch_norm_with_stats(const Tensor& input, const Tensor& running_mean,
                                      const Tensor& running_var, const Tensor& weight, const Tensor& bias,
                                      const BatchNormOptions& options) {
  const auto rule = std::make_shared<detail::BatchNormRule>();
  const Tensor output =
      detail::normalize_batch({input, running_mean, running_var, weight, bias}, options, rule);
  const auto stats = autograd::record(
      {.name = "batch_norm_statistics", .inputs = {input}},
      {detail::channel_tensor(rule->mean, input), detail::channel_tensor(rule->invstd, input)}, nullptr);
  return {output, stats[0], stats[1]};
}

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  return detail::normalize_batch({input, running_mean, running_var, weight, bias}, options,
                                 std::make_shared<detail::BatchNormRule>());
}

}  // namespace reelgrad

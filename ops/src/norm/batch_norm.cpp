#include "ops/src/norm/batch_norm.h"

#include <reelgrad/ops/activation.h>

#include <cmath>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace detail {

std::shared_ptr<kernels::ChannelMaps> for_lanes(const std::vector<kernels::ChannelMap<float>>& maps,
                                                bool with_gain) {
  auto lists = std::make_shared<kernels::ChannelMaps>(std::ssize(maps));
  for (std::size_t c = 0; c < maps.size(); ++c)
    lists->centre[c] = maps[c].centre, lists->slope[c] = maps[c].slope, lists->offset[c] = maps[c].offset;
  lists->gain.resize(with_gain ? maps.size() : 0);
  for (std::size_t c = 0; c < lists->gain.size(); ++c) lists->gain[c] = maps[c].gain;
  return lists;
}

// These two are plain loops, as a layer calls them a dozen times in each step.

std::vector<double> per_channel(const Tensor& tensor, int64_t channels, double otherwise) {
  if (!tensor.defined()) return std::vector<double>(channels, otherwise);
  const Tensor values = packed("batch_norm", tensor);
  return with_float_type(values.dtype(), [&]<class T>(T) {
    return std::vector<double>(values.data<T>(), values.data<T>() + channels);
  });
}

Tensor channel_tensor(std::span<const double> values, DType dtype) {
  Tensor result = empty({std::ssize(values)}, {.dtype = dtype});
  with_float_type(dtype, [&]<class T>(T) { std::ranges::copy(values, writable<T>(result)); });
  return result;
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
  const kernels::ChannelLayout layout = layout_of(input.shape());
  const int64_t channels = layout.channels;
  std::vector<kernels::ChannelMap<T>> maps(channels);
  std::vector<kernels::ChannelSums> sums;
  if (is_in_lanes(input)) {
    sums = written_blocks(input)->moments();
  } else if (has_short_planes(input.shape(), input.dtype())) {
    write_tensor("batch_norm statistics", input, ChannelAxis::second, {.sums = &sums});
  } else {
    const Tensor x = packed("batch_norm", input);
    const T* values = x.data<T>();
    const OpTimer timer("batch_norm statistics", input, {}, {.bytes = size_in_bytes(input)});
    sums = kernels::batch_norm_kernels<T>().moments(layout, values, maps.data());
  }
  ChannelStatistics stats = {std::vector<double>(channels), std::vector<double>(channels),
                             static_cast<double>(layout.pixels())};
  for (int64_t c = 0; c < channels; ++c) {
    const double shift = sums[c].values / std::max(stats.count, 1.0);
    stats.mean[c] = maps[c].centre + shift;
    stats.variance[c] = std::max(sums[c].products / std::max(stats.count, 1.0) - shift * shift, 0.0);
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
  check_elements_distinct("batch_norm", running);
  with_float_type(running.dtype(), [&]<class T>(T) {
    T* value = writable<T>(running);
    for (int64_t step = running.strides()[0]; const double of_batch : batch) {
      *value = static_cast<T>((1 - momentum) * *value + momentum * factor * of_batch);
      value += step;
    }
  });
}

/// The statistics to normalise with. Updates the running ones if that is due.
ChannelStatistics statistics_for(const BatchNormOperands& in, const Tensor& x,
                                 const BatchNormOptions& options) {
  if (in.running_mean.defined() && (!options.training || options.use_global_stats)) {
    return {per_channel(in.running_mean, x.size(1), 0), per_channel(in.running_var, x.size(1), 1)};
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
  kernels::batch_norm_kernels<T>().normalize(layout_of(y.shape()), x, maps.data(), writable<T>(y));
  return y;
}

Tensor normalize_in_lanes(const Tensor& input, const BatchNormRule& rule) {
  if (rule.was_in_lanes) return pending({written_blocks(input), rule.maps}, input.shape());
  const Destination y(input.shape(), ChannelAxis::second, false);
  write_tensor("batch_norm", input, ChannelAxis::second, {.transform = {rule.maps.get()}, .to = y.images()});
  return y.tensor();
}

/// The recorded result. `rule` gets the statistics.
Tensor normalize_batch(const BatchNormOperands& in, const BatchNormOptions& options,
                       const std::shared_ptr<BatchNormRule>& rule) {
  check_batch_norm(in, options);
  rule->was_in_lanes = is_in_lanes(in.input);
  const Tensor x = rule->was_in_lanes ? in.input : packed("batch_norm", in.input),
               scale = options.fix_gamma ? Tensor() : in.weight;
  ChannelStatistics stats = statistics_for(in, x, options);
  rule->mean = std::move(stats.mean);
  rule->invstd = std::move(stats.variance);
  for (double& value : rule->invstd) value = 1 / std::sqrt(value + options.eps);
  rule->batch_count = stats.count;
  rule->eps = options.eps;
  rule->sum_across_processes = options.sum_across_processes;

  Tensor y;
  if (rule->was_in_lanes || has_short_planes(x.shape(), x.dtype())) {
    rule->maps = for_lanes(normalizing_maps<float>(*rule, scale, in.bias));
    y = normalize_in_lanes(x, *rule);
  } else {
    y = with_float_type(x.dtype(), [&]<class T>(T) {
      return write_normalized(x, normalizing_maps<T>(*rule, scale, in.bias));
    });
  }

  const bool uses_batch = stats.count > 0 || !in.running_mean.defined();
  // A frozen layer is a fixed map, whose input need never be written.
  const bool needs_input = uses_batch || autograd::is_recorded(scale) || autograd::is_recorded(in.bias);
  rule->wants_sums = rule->was_in_lanes && needs_input;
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
  const auto stats = autograd::record({.name = "batch_norm_statistics", .inputs = {input}},
                                      {detail::channel_tensor(rule->mean, input.dtype()),
                                       detail::channel_tensor(rule->invstd, input.dtype())},
                                      nullptr);
  return {output, stats[0], stats[1]};
}

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  return detail::normalize_batch({input, running_mean, running_var, weight, bias}, options,
                                 std::make_shared<detail::BatchNormRule>());
}

}  // namespace reelgrad

#include "ops/src/norm/batch_norm.h"

#include <cmath>

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace detail {

ChannelPlanes::ChannelPlanes(const Shape& shape, bool may_regroup) : shape_(shape) {
  layout_ = {shape[0], shape[1], Shape(std::span(shape.begin() + 2, shape.end())).numel()};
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
ChannelStatistics batch_statistics(const kernels::ChannelLayout& layout, const Tensor& x,
                                   const BatchNormOptions& options) {
  const int64_t channels = layout.channels;
  std::vector<kernels::ChannelMap<T>> maps(channels);
  const OpTimer timer("batch_norm statistics", x, {}, {.bytes = size_in_bytes(x)});
  const auto sums = kernels::batch_norm_kernels<T>().moments(layout, x.data<T>(), maps.data());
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
ChannelStatistics statistics_for(const BatchNormOperands& in, const kernels::ChannelLayout& layout,
                                 const Tensor& x, const BatchNormOptions& options) {
  if (in.running_mean.defined() && (!options.training || options.use_global_stats)) {
    return {in.running_mean.to_vector<double>(), in.running_var.to_vector<double>()};
  }

  ChannelStatistics stats =
      with_float_type(x.dtype(), [&]<class T>(T) { return batch_statistics<T>(layout, x, options); });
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

/// One sign per plane of the batch.
Tensor pooling_signs(const Tensor& scale, int64_t batch) {
  return scale.defined() ? raw_copy(raw_view(scale, {batch, scale.size(0)}, {0, scale.strides()[0]}))
                         : Tensor();
}

BatchNormResult normalize_batch(const BatchNormOperands& in, const BatchNormOptions& options,
                                std::optional<MaxPooling> pooling) {
  const Tensor scale = options.fix_gamma ? Tensor() : in.weight;
  const bool recorded =
      autograd::is_recorded(in.input) || autograd::is_recorded(scale) || autograd::is_recorded(in.bias);
  const int64_t channels = in.input.size(1);

  ChannelPlanes planes(in.input.shape(), !pooling);
  Tensor x = planes.arrange(in.input), winners;
  const ChannelStatistics stats = statistics_for(in, planes.layout(), x, options);
  BatchNormRule rule = {stats.mean,  stats.variance, stats.count,
                        options.eps, pooling,        options.sum_across_processes};
  for (double& value : rule.invstd) value = 1 / std::sqrt(value + options.eps);
  if (pooling) {
    const auto selection = pooling->select(x, pooling_signs(scale, in.input.size(0)), recorded);
    x = selection.values;
    winners = selection.winners;
    planes = ChannelPlanes(x.shape(), false);
  }

  const kernels::ChannelLayout& layout = planes.layout();
  const Tensor y = empty_like(x);
  const Tensor mask = options.relu && recorded
                          ? empty({layout.batch, channels, layout.mask_pitch()}, {.dtype = uint8})
                          : Tensor();
  const std::vector<double> gammas = per_channel(scale, channels, 1),
                            betas = per_channel(in.bias, channels, 0);
  with_float_type(x.dtype(), [&]<class T>(T) {
    const OpTimer timer("batch_norm", x, {}, {.bytes = 2 * size_in_bytes(x)});
    std::vector<kernels::ChannelMap<T>> maps(channels);
    for (int64_t c = 0; c < channels; ++c) {
      const double slope = gammas[c] * rule.invstd[c], centre = static_cast<T>(rule.mean[c]);
      maps[c] = {static_cast<T>(centre), static_cast<T>(slope),
                 static_cast<T>(betas[c] + slope * (centre - rule.mean[c]))};
    }
    kernels::batch_norm_kernels<T>().normalize(layout, x.data<T>(), maps.data(), options.relu,
                                               y.mutable_data<T>(), mutable_data_or_null<std::uint8_t>(mask));
    if constexpr (std::is_same_v<T, float>) rule.float32_maps = std::move(maps);
  });

  BatchNormResult result = {{}, channel_tensor(rule.mean, x), channel_tensor(rule.invstd, x)};
  const bool uses_batch = stats.count > 0 || !in.running_mean.defined();
  result.output = autograd::record({.name = pooling ? "batch_norm_max_pool" : "batch_norm",
                                    .inputs = {in.input, scale, in.bias, in.running_mean, in.running_var},
                                    .saved = {in.input, scale, mask, winners, pooling ? x : Tensor()},
                                    .attributes = {{"training", int64_t{uses_batch}},
                                                   {"momentum", options.momentum},
                                                   {"eps", options.eps},
                                                   {"relu", int64_t{options.relu}}}},
                                   planes.restore(y), std::move(rule));
  return result;
}

}  // namespace

Tensor batch_norm_max_pool(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                           const Tensor& weight, const Tensor& bias, const BatchNormOptions& options,
                           Size2d kernel_size, const MaxPool2dOptions& pool_options) {
  const BatchNormOperands operands = {input, running_mean, running_var, weight, bias};
  check_batch_norm(operands, options);
  // A scale of 0 makes a window all equal, and then its first element must win rather than its largest.
  const std::vector<double> scales = per_channel(weight, input.size(1), 1);
  if (input.dim() != 4 || std::count(scales.begin(), scales.end(), 0.0) > 0) {
    return max_pool2d(normalize_batch(operands, options, {}).output, kernel_size, pool_options);
  }
  return normalize_batch(operands, options, MaxPooling(input, kernel_size, pool_options)).output;
}

}  // namespace detail

BatchNormResult batch_norm_with_stats(const Tensor& input, const Tensor& running_mean,
                                      const Tensor& running_var, const Tensor& weight, const Tensor& bias,
                                      const BatchNormOptions& options) {
  const detail::BatchNormOperands operands = {input, running_mean, running_var, weight, bias};
  detail::check_batch_norm(operands, options);
  BatchNormResult result = detail::normalize_batch(operands, options, {});
  const auto stats = autograd::record({.name = "batch_norm_statistics", .inputs = {input}},
                                      {result.mean, result.invstd}, nullptr);
  return {result.output, stats[0], stats[1]};
}

Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormOptions& options) {
  return batch_norm_with_stats(input, running_mean, running_var, weight, bias, options).output;
}

}  // namespace reelgrad

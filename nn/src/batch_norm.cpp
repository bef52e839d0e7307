#include <reelgrad/nn/batch_norm.h>
#include <reelgrad/nn/init.h>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"

namespace reelgrad::nn {

BatchNorm::BatchNorm(int64_t num_features, BatchNormOptions options, int64_t min_rank, int64_t max_rank)
    : num_features_(num_features), min_rank_(min_rank), max_rank_(max_rank), options_(std::move(options)) {
  detail::check(num_features >= 0, "BatchNorm: num_features is {}, but must not be negative", num_features);
  if (options_.affine && options_.weight) register_parameter("weight", empty({num_features}));
  if (options_.affine && options_.bias) register_parameter("bias", empty({num_features}));
  if (options_.track_running_stats) {
    register_buffer("running_mean", empty({num_features}));
    register_buffer("running_var", empty({num_features}));
    // Many published weights lack the count, and PyTorch loads them all the same.
    register_buffer("num_batches_tracked", empty({}, {.dtype = int64}), {.required = false});
  }
  reset_parameters();
}

void BatchNorm::reset_running_stats() {
  if (!running_mean().defined()) return;
  init::constant_(running_mean(), 0);
  init::constant_(running_var(), 1);
  *detail::writable<int64_t>(num_batches_tracked()) = 0;
}

void BatchNorm::reset_parameters() {
  reset_running_stats();
  if (weight().defined()) init::constant_(weight(), 1);
  if (bias().defined()) init::constant_(bias(), 0);
}

Tensor BatchNorm::forward(const Tensor& input) const {
  if (input.dim() < min_rank_ || input.dim() > max_rank_) {
    detail::fail("{}: input {} has {} dimensions, but must have {}{}", name(), input.shape(), input.dim(),
                 min_rank_, max_rank_ > min_rank_ ? fmt::format(" or {}", max_rank_) : "");
  }
  if (input.size(1) != num_features_) {
    detail::fail("{}: input {} has {} channels, but the layer has {}", name(), input.shape(), input.size(1),
                 num_features_);
  }
  const bool training = is_training();
  const bool has_statistics =
      running_mean().defined() && (options_.track_running_stats || options_.use_global_stats || !training);
  const bool updates_statistics = training && has_statistics && !options_.use_global_stats;
  const double batches = updates_statistics ? num_batches_tracked().item() + 1 : 1;
  Tensor output = batch_norm(input, has_statistics ? running_mean() : Tensor(),
                             has_statistics ? running_var() : Tensor(), weight(), bias(),
                             {.training = training,
                              .momentum = options_.momentum.value_or(1 / batches),
                              .eps = options_.eps,
                              .biased_running_var = options_.biased_running_var,
                              .use_global_stats = options_.use_global_stats,
                              .fix_gamma = options_.fix_gamma,
                              .relu = options_.relu,
                              .sum_across_processes = training ? options_.sum_across_processes : nullptr});
  if (updates_statistics) ++*detail::writable<int64_t>(num_batches_tracked());
  return output;
}

std::string BatchNorm::extra_repr() const {
  std::string text = fmt::format("{}, eps={}, momentum={}", num_features_, options_.eps,
                                 options_.momentum ? fmt::format("{}", *options_.momentum) : "none");
  for (const auto& [is_set, setting] : {std::pair{!weight().defined(), "weight=false"},
                                        {!bias().defined(), "bias=false"},
                                        {!options_.track_running_stats, "track_running_stats=false"},
                                        {options_.biased_running_var, "biased_running_var=true"},
                                        {options_.use_global_stats, "use_global_stats=true"},
                                        {options_.fix_gamma, "fix_gamma=true"},
                                        {options_.relu, "relu=true"}}) {
    if (is_set) text.append(", ").append(setting);
  }
  return text;
}

void sync_batch_norm(Module& model,
                     const std::function<void(std::span<double> values)>& sum_across_processes) {
  for (const auto& entry : model.named_modules()) {
    if (auto* norm = dynamic_cast<BatchNorm*>(entry.second))
      norm->options().sum_across_processes = sum_across_processes;
  }
}

}  // namespace reelgrad::nn

#include <reelgrad/nn/init.h>

#include "core/src/check.h"
#include "core/src/tensor_impl.h"
#include "nn/src/batch_norm_call.h"

namespace reelgrad::nn {

BatchNorm::BatchNorm(int64_t num_features, BatchNormOptions options, int64_t min_rank, int64_t max_rank)
    : num_features_(num_features), min_rank_(min_rank), max_rank_(max_rank), options_(std::move(options)) {
  detail::check(num_features >= 0, "BatchNorm: num_features is {}, but must not be negative", num_features);
  if (options_.affine && options_.weight) weight_ = register_parameter("weight", empty({num_features}));
  if (options_.affine && options_.bias) bias_ = register_parameter("bias", empty({num_features}));
  if (options_.track_running_stats) {
    running_mean_ = register_buffer("running_mean", empty({num_features}));
    running_var_ = register_buffer("running_var", empty({num_features}));
    // Many published weights lack the count, and PyTorch loads them all the same.
    num_batches_tracked_ =
        register_buffer("num_batches_tracked", empty({}, {.dtype = int64}), {.required = false});
  }
  reset_parameters();
}

void BatchNorm::reset_running_stats() {
  if (!running_mean_.defined()) return;
  init::constant_(running_mean_, 0);
  init::constant_(running_var_, 1);
  *detail::writable<int64_t>(num_batches_tracked_) = 0;
}

void BatchNorm::reset_parameters() {
  reset_running_stats();
  if (weight_.defined()) init::constant_(weight_, 1);
  if (bias_.defined()) init::constant_(bias_, 0);
}

void BatchNorm::replace_tensor(std::string_view name, const Tensor& tensor) {
  replace_registered(name, tensor);
  for (const auto& [key, member] : {std::pair{"weight", &weight_},
                                    {"bias", &bias_},
                                    {"running_mean", &running_mean_},
                                    {"running_var", &running_var_},
                                    {"num_batches_tracked", &num_batches_tracked_}}) {
    if (name == key) *member = tensor;
  }
}

Tensor BatchNorm::forward(const Tensor& input) const {
  return detail::BatchNormCall(*this, input.shape()).run(input);
}

std::string BatchNorm::extra_repr() const {
  std::string text = fmt::format("{}, eps={}, momentum={}", num_features_, options_.eps,
                                 options_.momentum ? fmt::format("{}", *options_.momentum) : "none");
  for (const auto& [is_set, setting] : {std::pair{!weight_.defined(), "weight=false"},
                                        {!bias_.defined(), "bias=false"},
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

namespace reelgrad::detail {

BatchNormCall::BatchNormCall(const nn::BatchNorm& layer, const Shape& input_shape) : layer_(&layer) {
  const int64_t rank = input_shape.size();
  if (rank < layer.min_rank_ || rank > layer.max_rank_) {
    fail("{}: input {} has {} dimensions, but must have {}{}", layer.name(), input_shape, rank,
         layer.min_rank_, layer.max_rank_ > layer.min_rank_ ? fmt::format(" or {}", layer.max_rank_) : "");
  }
  if (input_shape[1] != layer.num_features()) {
    fail("{}: input {} has {} channels, but the layer has {}", layer.name(), input_shape, input_shape[1],
         layer.num_features());
  }
  const nn::BatchNormOptions& own = layer.options();
  const bool training = layer.is_training();
  if (own.track_running_stats || own.use_global_stats || !training) {
    running_mean = layer.running_mean();
    running_var = layer.running_var();
  }
  updates_statistics_ = training && running_mean.defined() && !own.use_global_stats;
  const double batches = updates_statistics_ ? layer.num_batches_tracked().item() + 1 : 1;
  options = {.training = training,
             .momentum = own.momentum.value_or(1 / batches),
             .eps = own.eps,
             .biased_running_var = own.biased_running_var,
             .use_global_stats = own.use_global_stats,
             .fix_gamma = own.fix_gamma,
             .relu = own.relu,
             .sum_across_processes = training ? own.sum_across_processes : nullptr};
}

Tensor BatchNormCall::run(const Tensor& input) const {
  Tensor output = batch_norm(input, running_mean, running_var, layer_->weight(), layer_->bias(), options);
  count_batch();
  return output;
}

void BatchNormCall::count_batch() const {
  if (updates_statistics_) ++*writable<int64_t>(layer_->num_batches_tracked());
}

}  // namespace reelgrad::detail

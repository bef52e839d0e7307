#pragma once

#include <reelgrad/nn/module.h>
#include <reelgrad/ops/batch_norm.h>

#include <functional>
#include <optional>
#include <span>

namespace reelgrad::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// The weight of each new batch in the running statistics. With none, all batches weigh the same.
  std::optional<double> momentum = 0.1;
  /// Without it, there is neither a scale nor a shift.
  bool affine = true;
  /// Without running statistics, evaluation uses the batch's.
  bool track_running_stats = true;
  /// Whether there is a scale.
  bool weight = true;
  /// Whether there is a shift.
  bool bias = true;

  // As in the options of `batch_norm`.
  bool biased_running_var = false;
  bool use_global_stats = false;
  bool fix_gamma = false;
  bool relu = false;
  std::function<void(std::span<double> values)> sum_across_processes = {};
};

/// What `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d` share.
class BatchNorm : public Module {
 public:
  std::int64_t num_features() const { return num_features_; }
  const BatchNormOptions& options() const { return options_; }
  /// Changes apply from the next call on. They neither add nor remove a tensor.
  BatchNormOptions& options() { return options_; }

  // Each is undefined if the options left it out.
  Tensor weight() const { return registered("weight"); }
  Tensor bias() const { return registered("bias"); }
  Tensor running_mean() const { return registered("running_mean"); }
  Tensor running_var() const { return registered("running_var"); }
  Tensor num_batches_tracked() const { return registered("num_batches_tracked"); }

  void reset_running_stats();
  /// Resets the running statistics too.
  void reset_parameters();
  using Module::replace_tensor;

  Tensor forward(const Tensor& input) const final;
  std::string extra_repr() const override;

 protected:
  BatchNorm(std::int64_t num_features, BatchNormOptions options, std::int64_t min_rank,
            std::int64_t max_rank);

 private:
  std::int64_t num_features_, min_rank_, max_rank_;
  BatchNormOptions options_;
};

/// For [N, C] and [N, C, L].
class BatchNorm1d final : public BatchNorm {
 public:
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(num_features, options, 2, 3) {}
};

/// For [N, C, H, W].
class BatchNorm2d final : public BatchNorm {
 public:
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(num_features, options, 4, 4) {}
};

/// For [N, C, D, H, W].
class BatchNorm3d final : public BatchNorm {
 public:
  explicit BatchNorm3d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNorm(num_features, options, 5, 5) {}
};

/// Sets `sum_across_processes` of every batch norm in `model`, for training. An empty function undoes it.
void sync_batch_norm(Module& model,
                     const std::function<void(std::span<double> values)>& sum_across_processes);

}  // namespace reelgrad::nn

#pragma once

// Every op with its options, on small named tensors. tests/fixtures/make_ops.py has the same list for
// PyTorch.

#include <reelgrad/core.h>
#include <reelgrad/ops.h>

#include <functional>
#include <string>
#include <vector>

namespace reelgrad::testing {

struct CatalogEntry {
  std::string name;
  /// The name of the tensor `x` that `op` gets. Its first dimension may have any size, except for a loss.
  std::string input;
  std::function<Tensor(const Tensor& x, const StateDict& t)> op;
};

/// The tensors that the entries read, from the fixture. Those that PyTorch differentiated require a gradient.
inline StateDict catalog_tensors(const StateDict& fixture, DType dtype) {
  StateDict tensors;
  for (const auto& [key, value] : fixture) {
    if (!key.starts_with("variable.") && !key.starts_with("constant.")) continue;
    tensors[key.substr(key.find('.') + 1)] =
        value.to(value.dtype() == int64 ? int64 : dtype).clone().requires_grad_(key.starts_with("variable."));
  }
  return tensors;
}

#define REELGRAD_ENTRY(name, input, ...)                                                          \
  CatalogEntry {                                                                                  \
    name, input, [](const Tensor& x, [[maybe_unused]] const StateDict& t) { return __VA_ARGS__; } \
  }

inline std::vector<CatalogEntry> exportable_ops() {
  return {
      REELGRAD_ENTRY("arithmetic", "rows", (x + t.at("row")) * x - t.at("row") / (abs(x) + 1) + -x),
      REELGRAD_ENTRY("extremes", "rows", maximum(x, t.at("row")) + 2 * minimum(x, 0.5)),
      REELGRAD_ENTRY("comparisons", "rows",
                     where(x > 0, x, t.at("row")) + (x == 0.5) + 2 * (x != 0) + 4 * (x < 0.5) + 8 * (x <= 0) +
                         16 * (x >= 0.5)),
      REELGRAD_ENTRY("exp_log_sqrt", "rows", exp(x) + log(abs(x) + 0.5) * sqrt(x * x + 1)),
      REELGRAD_ENTRY("pow", "rows", pow(x, 3) + pow(abs(x) + 1, t.at("row"))),
      REELGRAD_ENTRY("clamp", "rows", clamp(x, 0, 0.5) + 2 * clamp(x, {}, 0.25)),
      REELGRAD_ENTRY("relu", "rows", relu(x)),
      REELGRAD_ENTRY("leaky_relu", "rows", leaky_relu(x)),
      REELGRAD_ENTRY("gelu", "rows", gelu(x)),
      REELGRAD_ENTRY("gelu_tanh", "rows", gelu(x, {.approximate = GELUApproximation::tanh})),
      REELGRAD_ENTRY("silu", "rows", silu(x)),
      REELGRAD_ENTRY("sigmoid", "rows", sigmoid(x)),
      REELGRAD_ENTRY("tanh", "rows", tanh(x)),
      REELGRAD_ENTRY("softmax", "signal", softmax(x, 1)),
      REELGRAD_ENTRY("log_softmax", "rows", log_softmax(x, -1)),
      REELGRAD_ENTRY("sum_mean", "signal", sum(x, {0, 2}) + mean(x, -1, {.keepdim = true}) + mean(x)),
      REELGRAD_ENTRY("amax_amin", "rows", amax(x, {1}) + 2 * amin(x, {1}) + max(x)),
      REELGRAD_ENTRY("max_min", "rows", max(x, 1).values * max(x, 1).indices + min(x, 1).values),
      REELGRAD_ENTRY("argmax_argmin", "rows",
                     argmax(x, 1) + 10 * argmin(x, 1) + 100 * argmin(x) + sum(x > 0, 1)),
      REELGRAD_ENTRY("linear", "rows", linear(x, t.at("matrix"), t.at("row"))),
      REELGRAD_ENTRY("linear_relu", "rows", linear(x, t.at("matrix").transpose(0, 1), {}, {.relu = true})),
      REELGRAD_ENTRY("linear_leaky", "signal",
                     linear(x, t.at("matrix"), t.at("row"), {.relu = true, .negative_slope = 0.2})),
      REELGRAD_ENTRY("matmul", "signal", matmul(matmul(x.transpose(1, 2), x), t.at("row"))),
      REELGRAD_ENTRY("views", "image",
                     x.permute({0, 3, 1, 2})
                         .slice(1, 1, 5, 2)
                         .select(2, -1)
                         .flatten(0, 1)
                         .unsqueeze(1)
                         .expand({-1, 2, 4})
                         .clone()),
      REELGRAD_ENTRY("reshape", "signal", x.reshape({x.size(0), -1}) + x.flatten(1).detach()),
      REELGRAD_ENTRY("cat_stack", "rows", stack({cat({x, x * 2}, 1), cat({x * 3, x}, 1)}, 1)),
      REELGRAD_ENTRY("pad_constant", "signal", pad(x, {2, -1, 0, 1}, {.value = 3})),
      REELGRAD_ENTRY("pad_reflect", "signal", pad(x, {3, -2}, {.mode = PadMode::reflect})),
      REELGRAD_ENTRY("pad_replicate", "signal", pad(x, {1, 2, 1, 0}, {.mode = PadMode::replicate})),
      REELGRAD_ENTRY("pad_circular", "signal", pad(x, {2, -1}, {.mode = PadMode::circular})),
      REELGRAD_ENTRY("interpolate_whole", "signal", interpolate(x, {.scale_factor = {3}})),
      REELGRAD_ENTRY("interpolate_scale", "image", interpolate(x, {.scale_factor = {0.75, 1.5}})),
      REELGRAD_ENTRY("interpolate_size", "signal", interpolate(x, {.size = {7}})),
      REELGRAD_ENTRY("conv2d", "image", conv2d(x, t.at("kernel"), t.at("shift"))),
      REELGRAD_ENTRY(
          "conv2d_strided", "image",
          conv2d(x, t.at("kernel"), {}, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 3}})),
      REELGRAD_ENTRY("conv2d_same", "image", conv2d(x, t.at("kernel"), {}, {.padding = same_padding})),
      REELGRAD_ENTRY("conv2d_depthwise", "image",
                     conv2d(x, t.at("kernel").reshape({4, 1, 3, 2}), t.at("row"),
                            {.stride = 2, .padding = {{0, 2}, {1, 0}}, .groups = 2})),
      REELGRAD_ENTRY(
          "conv1d", "signal",
          conv1d(x, t.at("kernel").select(3, 0), t.at("shift"), {.stride = 2, .padding = 2, .dilation = 2})),
      REELGRAD_ENTRY("conv_transpose2d", "image",
                     conv_transpose2d(x, t.at("kernel"), t.at("shift"),
                                      {.stride = {2, 1}, .padding = {2, 1}, .output_padding = {1, 0}})),
      REELGRAD_ENTRY(
          "conv_transpose2d_groups", "image",
          conv_transpose2d(x, t.at("kernel"), {}, {.padding = 2, .groups = 2, .dilation = {1, 2}})),
      REELGRAD_ENTRY("batch_norm_eval", "image",
                     batch_norm(x, t.at("mean"), t.at("var"), t.at("scale"), t.at("shift"), {.eps = 0.01})),
      REELGRAD_ENTRY("batch_norm_no_statistics", "signal",
                     batch_norm(x, {}, {}, t.at("scale"), t.at("shift"), {.relu = true})),
      REELGRAD_ENTRY("batch_norm_frozen", "signal",
                     batch_norm(x, t.at("mean"), t.at("var"), t.at("scale"), {},
                                {.training = true, .use_global_stats = true, .fix_gamma = true})),
      REELGRAD_ENTRY("max_pool2d", "image", max_pool2d(x, 2)),
      REELGRAD_ENTRY("max_pool2d_ceil", "image",
                     max_pool2d(x, {3, 2}, {.stride = 2, .padding = 1, .ceil_mode = true})),
      REELGRAD_ENTRY("max_pool2d_dilated", "image",
                     max_pool2d(x, 2, {.stride = 1, .padding = {{2, 0}, {0, 1}}, .dilation = 2})),
      REELGRAD_ENTRY("max_pool2d_indices", "image",
                     max_pool2d_with_indices(x, 3, {.stride = 2, .padding = 1}).indices),
      REELGRAD_ENTRY("avg_pool2d", "image", avg_pool2d(x, 3, {.stride = 2, .padding = 1})),
      REELGRAD_ENTRY("avg_pool2d_ceil", "image",
                     avg_pool2d(x, {3, 2}, {.stride = 2, .padding = 1, .ceil_mode = true})),
      REELGRAD_ENTRY(
          "avg_pool2d_inside", "image",
          avg_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false})),
      REELGRAD_ENTRY("avg_pool2d_divisor", "signal",
                     avg_pool2d(x, 2, {.padding = {0, 1}, .divisor_override = 3}).select(1, 0)),
      REELGRAD_ENTRY("adaptive_avg_pool2d", "image", adaptive_avg_pool2d(x, {3, 2}) + global_avg_pool2d(x)),
      REELGRAD_ENTRY("adaptive_avg_pool2d_even", "image", adaptive_avg_pool2d(x, {2, 5})),
  };
}

/// The output in training mode, then the running statistics that it leaves.
inline Tensor trained_batch_norm(const Tensor& x, const StateDict& t, double momentum, bool biased) {
  const Tensor running_mean = t.at("mean").clone(), running_var = t.at("var").clone();
  const BatchNormResult result =
      batch_norm_with_stats(x, running_mean, running_var, t.at("scale"), t.at("shift"),
                            {.training = true, .momentum = momentum, .biased_running_var = biased});
  return cat({result.output.flatten(), running_mean, running_var, result.mean, result.invstd});
}

inline std::vector<CatalogEntry> training_ops() {
  return {
      REELGRAD_ENTRY("batch_norm_training", "image", trained_batch_norm(x, t, 0.1, false)),
      REELGRAD_ENTRY("batch_norm_biased", "rows", trained_batch_norm(x.reshape({-1, 2}), t, 0.3, true)),
      REELGRAD_ENTRY("batch_norm_volumes", "signal",
                     trained_batch_norm(x.reshape({2, 2, 2, 1, 2}), t, 1, false)),
      REELGRAD_ENTRY("cross_entropy", "rows", cross_entropy(x, t.at("labels").select(0, 0).slice(0, 0, 3))),
      REELGRAD_ENTRY("cross_entropy_spatial", "signal",
                     cross_entropy(x, t.at("labels"), {.weight = t.at("var"), .label_smoothing = 0.2})),
      REELGRAD_ENTRY(
          "cross_entropy_ignoring", "signal",
          cross_entropy(x, t.at("labels"),
                        {.ignore_index = 1, .reduction = Reduction::none, .label_smoothing = 0.1})),
      REELGRAD_ENTRY("cross_entropy_probabilities", "signal",
                     cross_entropy(x, softmax(x * x, 1), {.weight = t.at("var"), .label_smoothing = 0.1})),
      REELGRAD_ENTRY("nll_loss", "signal",
                     nll_loss(x, t.at("labels"), {.weight = t.at("var"), .reduction = Reduction::sum})),
      REELGRAD_ENTRY("mse_loss", "rows", mse_loss(x, t.at("matrix").slice(0, 1))),
      REELGRAD_ENTRY("bce_with_logits", "rows",
                     binary_cross_entropy_with_logits(x, sigmoid(t.at("matrix").slice(0, 1)))),
      REELGRAD_ENTRY("bce_weighted", "signal",
                     binary_cross_entropy_with_logits(x, sigmoid(x * x),
                                                      {.weight = t.at("var").unsqueeze(1),
                                                       .reduction = Reduction::sum,
                                                       .pos_weight = t.at("var").reshape({2, 1, 1})})),
  };
}

#undef REELGRAD_ENTRY

}  // namespace reelgrad::testing

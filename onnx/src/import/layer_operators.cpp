// Matrix products, normalisations and reductions.

#include <reelgrad/core/factory.h>
#include <reelgrad/ops.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/src/trace.h"
#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {
namespace {

Tensor run_gemm(Call& c) {
  check(c.input(1).dim() == 2, "its second operand {} must be a matrix", c.input(1).shape());
  const bool transposes = c.node.integer("transA", 0) != 0 && c.input().dim() > 1;
  const Tensor x = transposes ? c.input().transpose(-2, -1) : c.input();
  const Tensor weight = c.node.integer("transB", 0) != 0 ? c.input(1) : c.input(1).transpose(0, 1);
  const double alpha = c.node.number("alpha", 1), beta = c.node.number("beta", 1);
  if (alpha == 1 && (!c.has(2) || (beta == 1 && c.input(2).shape() == Shape{weight.size(0)})))
    return linear(x, weight, c.optional(2));
  const Tensor product = linear(x, weight) * alpha;
  return c.has(2) ? product + c.input(2) * beta : product;
}

/// With gradients for the statistics too. Operator set 7 may have one for each value of a sample.
Tensor batch_norm_by_formula(const Call& c, const Tensor& average, const Tensor& variance) {
  const auto aligned = [&](Tensor values) {
    while (values.dim() < c.input().dim() - 1) values = values.unsqueeze(-1);
    return values;
  };
  const Tensor scale = c.input(1) / sqrt(variance + c.node.number("epsilon", 1e-5));
  return (c.input() - aligned(average)) * aligned(scale) + aligned(c.input(2));
}

Tensor norm_by_own_statistics(const Call& c) {
  const Tensor& x = c.input();
  check(x.dim() >= 2, "its input {} has no channels", x.shape());
  // The op has no node to be exported as, and refuses one value per channel.
  if (Trace::current() == nullptr && x.numel() > x.size(1))
    return batch_norm(x, {}, {}, c.input(1), c.input(2),
                      {.training = true, .eps = c.node.number("epsilon", 1e-5)});
  Dims dims = {0};
  for (int64_t d = 2; d < x.dim(); ++d) dims.push_back(d);
  const Tensor average = mean(x, dims, {.keepdim = true});
  return batch_norm_by_formula(c, average.flatten(), mean(pow(x - average, 2), dims));
}

Tensor run_batch_norm(Call& c) {
  if (c.inputs.size() == 3) return norm_by_own_statistics(c);
  if (!c.wants(1) && (c.input(3).requires_grad() || c.input(4).requires_grad() || c.input(3).dim() > 1))
    return batch_norm_by_formula(c, c.input(3), c.input(4));
  BatchNormOptions options = {.training = c.training,
                              .momentum = 1 - c.node.number("momentum", 0.9),
                              .eps = c.node.number("epsilon", 1e-5)};
  if (!c.wants(1) && !c.wants(2))
    return batch_norm(c.input(), c.input(3), c.input(4), c.input(1), c.input(2), options);
  // The graph itself passes the new statistics on.
  options.training = options.biased_running_var = true;
  c.further = {c.input(3).detach().clone(), c.input(4).detach().clone()};
  return batch_norm(c.input(), c.further[0], c.further[1], c.input(1), c.input(2), options);
}

Tensor run_group_norm(Call& c) {
  const int64_t groups = c.node.integer("num_groups", 0), channels = c.input().size(1);
  check(groups > 0, "it has {} groups", groups);
  const auto per_channel = [&](const Tensor& values) {  // before operator set 21, there is one for each group
    return values.numel() == channels
               ? values
               : values.reshape({groups, 1}).expand({groups, channels / groups}).flatten();
  };
  return group_norm(c.input(), groups, per_channel(c.input(1)), per_channel(c.input(2)),
                    c.node.number("epsilon", 1e-5));
}

Dims dims_from(int64_t first, int64_t rank) {
  Dims dims;
  for (int64_t d = first; d < rank; ++d) dims.push_back(d);
  return dims;
}

Tensor run_layer_norm(Call& c) {
  const Tensor& x = c.input();
  const int64_t first = c.dim(c.node.integer("axis", -1));
  const double eps = c.node.number("epsilon", 1e-5);
  if (c.wants(1) || c.wants(2)) {
    const Dims dims = dims_from(first, x.dim());
    const Tensor average = mean(x, dims, {.keepdim = true});
    c.further = {average, 1 / sqrt(mean(pow(x - average, 2), dims, {.keepdim = true}) + eps)};
  }
  const Shape shape(std::span(x.shape().begin() + first, x.shape().end()));
  if (c.input(1).shape() == shape && (!c.has(2) || c.input(2).shape() == shape))
    return layer_norm(x, shape, c.input(1), c.optional(2), eps);
  const Tensor scaled = layer_norm(x, shape, {}, {}, eps) * c.input(1);
  return c.has(2) ? scaled + c.input(2) : scaled;
}

Tensor run_local_response_norm(Call& c) {
  const int64_t size = c.node.integer("size", 0);
  const LocalResponseNormOptions options = {c.node.number("alpha", 1e-4), c.node.number("beta", 0.75),
                                            c.node.number("bias", 1)};
  if (size % 2 != 0) return local_response_norm(c.input(), size, options);
  // An even window has its further channel after the centre in ONNX, and before it in the library.
  return flip(local_response_norm(flip(c.input(), {1}), size, options), {1});
}

Tensor run_softmax(Call& c, Tensor (*op)(const Tensor&, int64_t)) {
  const int64_t dim = c.dim(c.node.integer("axis", c.opset >= 13 ? -1 : 1));
  if (c.opset >= 13 || dim == c.input().dim() - 1) return op(c.input(), dim);
  return op(c.input().flatten(dim), dim).reshape(c.input().shape());
}

/// `reduce` keeps the dimensions.
Tensor run_reduction(Call& c, Tensor (*reduce)(const Tensor&, const Dims&)) {
  const int64_t rank = c.input().dim();
  Dims axes = c.integers(1, "axes"), dims;
  if (axes.empty() && c.node.integer("noop_with_empty_axes", 0) != 0)
    return reduce(c.input().unsqueeze(0), {0}).squeeze(0);
  if (axes.empty()) axes = dims_from(0, rank);
  for (int64_t& axis : axes) {
    dims.push_back(c.dim(axis));
    axis = (axis + rank) % rank;
  }
  std::sort(dims.begin(), dims.end());
  std::sort(axes.begin(), axes.end(), std::greater());
  Tensor result = reduce(c.input(), dims);
  if (c.node.integer("keepdims", 1) != 0) return result;
  if (!c.order.empty()) result = result.permute(std::exchange(c.order, {}));
  for (const int64_t axis : axes) result = result.squeeze(axis);
  return result;
}

Tensor kept_sum(const Tensor& x, const Dims& dims) { return sum(x, dims, {.keepdim = true}).to(x.dtype()); }

Tensor kept_mean(const Tensor& x, const Dims& dims) {
  if (!is_floating_point(x.dtype())) return mean(x.to(float64), dims, {.keepdim = true}).to(x.dtype());
  return x.dim() == 4 && dims == Dims{2, 3} ? global_avg_pool2d(x) : mean(x, dims, {.keepdim = true});
}

/// The extreme of nothing is the opposite infinity.
template <bool largest>
Tensor kept_extreme(const Tensor& x, const Dims& dims) {
  if (x.numel() == 0)
    return full_like(kept_sum(x, dims), x.dtype() == bool_ ? !largest : largest ? -INFINITY : INFINITY);
  return largest ? amax(x, dims, {.keepdim = true}) : amin(x, dims, {.keepdim = true});
}

/// By halves, as there is no op for it.
Tensor kept_product(const Tensor& x, const Dims& dims) {
  Tensor result = x;
  for (const int64_t d : dims) {
    while (result.size(d) != 1) {
      std::vector<int64_t> margins(2 * (x.dim() - d));
      margins.back() = result.size(d) == 0 ? 2 : result.size(d) % 2;
      result = pad(result, margins, {.value = 1});
      const int64_t half = result.size(d) / 2;
      result = result.slice(d, 0, half) * result.slice(d, half);
    }
  }
  return result;
}

template <Tensor (*reduce)(const Tensor&, const Dims&)>
constexpr Operator reduction(std::string_view type) {
  return {type, [](Call& c) { return run_reduction(c, reduce); }, SizeBound::unknown, Reordered::first};
}

Tensor kept_l1(const Tensor& x, const Dims& dims) { return kept_sum(abs(x), dims); }
Tensor kept_squares(const Tensor& x, const Dims& dims) { return kept_sum(x * x, dims); }
Tensor kept_l2(const Tensor& x, const Dims& dims) {
  if (!is_floating_point(x.dtype()) || x.numel() == 0) return sqrt(kept_squares(x, dims)).to(x.dtype());
  return norm(x, 2, dims, {.keepdim = true});  // whose gradient at 0 is finite
}

Tensor run_position(Call& c, Tensor (*op)(const Tensor&, std::optional<int64_t>, const ReduceOptions&)) {
  const int64_t dim = c.dim(c.node.integer("axis", 0));
  const ReduceOptions options = {.keepdim = c.node.integer("keepdims", 1) != 0};
  if (c.node.integer("select_last_index", 0) == 0) return op(c.input(), dim, options);
  return c.input().size(dim) - 1 - op(flip(c.input(), {dim}), dim, options);
}

Tensor run_top_k(Call& c) {
  const auto [values, indices] =
      topk(c.input(), c.has(1) ? c.input(1).item<int64_t>() : c.node.integer("k", -1),
           c.dim(c.node.integer("axis", -1)), {.largest = c.node.integer("largest", 1) != 0});
  c.further = {indices};
  return values;
}

Tensor run_running_sum(Call& c) {
  const int64_t dim = c.dim(c.input(1).item<int64_t>());
  const auto turned = [&](const Tensor& x) { return c.node.integer("reverse", 0) != 0 ? flip(x, {dim}) : x; };
  const Tensor sums = turned(cumsum(turned(c.input()), dim)).to(c.input().dtype());
  return c.node.integer("exclusive", 0) != 0 ? sums - c.input() : sums;
}

Dims spatial_dims(const Call& c) {
  check(c.input().dim() >= 3, "its input {} has no spatial dimension", c.input().shape());
  return dims_from(2, c.input().dim());
}

}  // namespace

std::span<const Operator> layer_operators() {
  static constexpr Operator table[] = {
      // clang-format off
      {"ArgMax", [](Call& c) { return run_position(c, argmax); }},
      {"ArgMin", [](Call& c) { return run_position(c, argmin); }},
      {"BatchNormalization", run_batch_norm},
      {"CumSum", run_running_sum},
      {"Gemm", run_gemm},
      {"GlobalAveragePool", [](Call& c) { return kept_mean(c.input(), spatial_dims(c)); }},
      {"GlobalMaxPool", [](Call& c) { return kept_extreme<true>(c.input(), spatial_dims(c)); }},
      {"GroupNormalization", run_group_norm},
      {"InstanceNormalization", [](Call& c) { return instance_norm(c.input(), {}, {}, c.input(1), c.input(2), {.eps = c.node.number("epsilon", 1e-5)}); }},
      {"LRN", run_local_response_norm},
      {"LayerNormalization", run_layer_norm},
      {"LogSoftmax", [](Call& c) { return run_softmax(c, log_softmax); }},
      {"LpNormalization", [](Call& c) { return normalize(c.input(), {static_cast<double>(c.node.integer("p", 2)), c.dim(c.node.integer("axis", -1))}); }},
      {"MatMul", [](Call& c) { return matmul(c.input(), c.input(1)); }},
      reduction<kept_l1>("ReduceL1"),
      reduction<kept_l2>("ReduceL2"),
      reduction<kept_extreme<true>>("ReduceMax"),
      reduction<kept_mean>("ReduceMean"),
      reduction<kept_extreme<false>>("ReduceMin"),
      reduction<kept_product>("ReduceProd"),
      reduction<kept_sum>("ReduceSum"),
      reduction<kept_squares>("ReduceSumSquare"),
      {"Softmax", [](Call& c) { return run_softmax(c, softmax); }},
      {"TopK", run_top_k},
      // clang-format on
  };
  return table;
}

}  // namespace reelgrad::detail::onnx

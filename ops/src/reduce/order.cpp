#include "ops/src/reduce/kernels/order.h"

#include <reelgrad/ops/index.h>
#include <reelgrad/ops/sort.h>
#include <reelgrad/ops/statistics.h>

#include "core/src/op_timer.h"
#include "ops/src/reduce/wide_type.h"

namespace reelgrad {
namespace {

/// A tensor with no dimensions is one line of one element.
int64_t line_dim(const char* op, const Tensor& input, int64_t dim) {
  detail::check(input.defined(), "{}: input is an undefined tensor", op);
  return detail::wrap_dim(op, dim, input.shape(), input.dim() == 0 ? 1 : 0);
}

/// The positions of the first `k` values in order, or of all.
Tensor ranked_positions(const char* op, const Tensor& input, int64_t dim, std::optional<int64_t> k,
                        bool descending) {
  const kernels::Lines lines = kernels::lines_along(input.shape(), dim, dim);
  const int64_t count = k.value_or(lines.length);
  detail::check(count >= 0 && count <= lines.length, "{}: k {} is out of range for dimension {} of tensor {}",
                op, count, dim, input.shape());
  Shape shape = input.shape();
  if (!shape.empty()) shape[dim] = count;
  const detail::OpTimer timer(op, input);
  const Tensor x = detail::widened(op, input);
  Tensor positions = zeros(shape, {.dtype = int64});
  detail::with_wide_type(x.dtype(), [&]<class T>(T) {
    kernels::rank_lines(lines, count, descending, x.data<T>(), detail::writable<int64_t>(positions));
  });
  return positions;
}

Tensor running_sums(const Tensor& input, int64_t dim, bool reverse) {
  const detail::OpTimer timer("cumsum", input, {}, {.bytes = 2 * detail::size_in_bytes(input)});
  const Tensor x = detail::widened("cumsum", input), output = empty_like(x);
  detail::with_wide_type(x.dtype(), [&]<class T>(T) {
    kernels::running_sums(kernels::lines_along(x.shape(), dim, dim), reverse, x.data<T>(),
                          detail::writable<T>(output));
  });
  return autograd::record(
      {.name = "cumsum", .inputs = {input}, .attributes = {{"dim", dim}, {"reverse", int64_t{reverse}}}},
      output, [=](const autograd::BackwardContext& context) -> autograd::Gradients {
        return {running_sums(context.grad(), dim, !reverse)};
      });
}

}  // namespace

Tensor argsort(const Tensor& input, int64_t dim, const SortOptions& options) {
  dim = line_dim("sort", input, dim);
  return autograd::record({.name = "argsort",
                           .inputs = {input},
                           .attributes = {{"dim", dim}, {"descending", int64_t{options.descending}}}},
                          ranked_positions("sort", input, dim, {}, options.descending), nullptr);
}

ValuesAndIndices sort(const Tensor& input, int64_t dim, const SortOptions& options) {
  const Tensor indices = argsort(input, dim, options);
  return {gather(input, dim, indices), indices};
}

ValuesAndIndices topk(const Tensor& input, int64_t k, int64_t dim, const TopKOptions& options) {
  dim = line_dim("topk", input, dim);
  const Tensor indices =
      autograd::record({.name = "topk",
                        .inputs = {input},
                        .attributes = {{"dim", dim}, {"k", k}, {"largest", int64_t{options.largest}}}},
                       ranked_positions("topk", input, dim, k, options.largest), nullptr);
  return {gather(input, dim, indices), indices};
}

Tensor cumsum(const Tensor& input, int64_t dim) {
  return running_sums(input, line_dim("cumsum", input, dim), false);
}

}  // namespace reelgrad

#include <reelgrad/ops/join.h>

#include "core/src/op_timer.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/pointwise/elementwise.h"

namespace reelgrad {
namespace {

void check_joinable(std::string_view op, const std::vector<Tensor>& tensors) {
  detail::check(!tensors.empty(), "{}: the list of tensors is empty", op);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    detail::check(tensors[i].defined(), "{}: tensor {} is undefined", op, i);
}

/// `placements` has one for each part if they were joined in the lanes.
autograd::Gradients cat_rule(const autograd::BackwardContext& context, int64_t dim, std::size_t count,
                             const std::vector<detail::Placement>& placements) {
  autograd::Gradients gradients(count);
  int64_t end = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const int64_t start = std::exchange(end, end + detail::input_shape(context, i)[dim]);
    if (!context.needs_grad(i)) continue;
    gradients[i] = context.grad().slice(dim, start, end);
    if (!placements.empty()) gradients[i] = detail::hand_on(context, i, placements[i], gradients[i]);
  }
  return gradients;
}

Tensor copy_parts(const std::vector<Tensor>& parts, int64_t dim, const Shape& shape) {
  Tensor output = empty(shape, {.dtype = parts[0].dtype()});
  const detail::OpTimer timer("cat", output, {}, {.bytes = 2 * detail::size_in_bytes(output)});
  for (int64_t start = 0; const Tensor& part : parts) {
    detail::copy_into(detail::raw_view(output, part.shape(), output.strides(), start * output.strides()[dim]),
                      part);
    start += part.shape()[dim];
  }
  return output;
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim) {
  check_joinable("cat", tensors);
  Shape shape = tensors[0].shape();
  dim = detail::wrap_dim("cat", dim, shape);
  DType dtype = tensors[0].dtype();
  for (std::size_t i = 1; i < tensors.size(); ++i) {
    Shape others = tensors[i].shape();
    if (others.size() == shape.size()) others[dim] = shape[dim];
    detail::check(others == shape,
                  "cat: tensor {} is {} and tensor 0 is {}, but they may only differ in dimension {}", i,
                  tensors[i].shape(), tensors[0].shape(), dim);
    shape[dim] += tensors[i].shape()[dim];
    dtype = detail::wider(dtype, tensors[i].dtype());
  }

  std::vector<Tensor> parts(tensors.size());
  std::ranges::transform(tensors, parts.begin(), [&](const Tensor& tensor) { return tensor.to(dtype); });
  Tensor output = dim == 1 ? detail::join_in_lanes(parts, shape) : Tensor();
  std::vector<detail::Placement> placements;
  for (std::size_t i = 0; output.defined() && i < parts.size(); ++i) placements.emplace_back(parts[i]);
  if (!output.defined()) output = copy_parts(parts, dim, shape);
  return autograd::record(
      {.name = "cat", .inputs = std::move(parts), .attributes = {{"dim", dim}}}, output,
      [dim, count = tensors.size(), placements](const autograd::BackwardContext& context) {
        return cat_rule(context, dim, count, placements);
      });
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t dim) {
  check_joinable("stack", tensors);
  dim = detail::wrap_dim("stack", dim, tensors[0].shape(), 1);
  std::vector<Tensor> slices;
  for (const Tensor& tensor : tensors) {
    detail::check(tensor.shape() == tensors[0].shape(), "stack: tensor {} is {}, but tensor 0 is {}",
                  slices.size(), tensor.shape(), tensors[0].shape());
    slices.push_back(tensor.unsqueeze(dim));
  }
  return cat(slices, dim);
}

}  // namespace reelgrad

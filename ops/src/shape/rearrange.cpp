#include <reelgrad/ops/join.h>
#include <reelgrad/ops/rearrange.h>

#include "core/src/kernels/copy.h"
#include "core/src/op_timer.h"
#include "ops/src/rule.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;

Tensor narrow(const Tensor& input, int64_t dim, int64_t start, int64_t length) {
  const int64_t size = input.shape()[detail::wrap_dim("narrow", dim, input.shape())];
  const int64_t first = start < 0 ? start + size : start;
  detail::check(first >= 0 && length >= 0 && length <= size - first,
                "narrow: {} positions from {} are out of range for dimension {} of tensor {}", length, start,
                dim, input.shape());
  return input.slice(dim, first, first + length);
}

std::vector<Tensor> split_with_sizes(const Tensor& input, const std::vector<int64_t>& sizes, int64_t dim) {
  const int64_t total = input.shape()[detail::wrap_dim("split", dim, input.shape())];
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    detail::check(size >= 0 && size <= total - start,
                  "split: part {} has size {}, but {} positions are left of dimension {} of tensor {}",
                  parts.size(), size, total - start, dim, input.shape());
    parts.push_back(input.slice(dim, start, start + size));
    start += size;
  }
  detail::check(start == total, "split: the sizes add up to {}, but dimension {} of tensor {} has {}", start,
                dim, input.shape(), total);
  return parts;
}

std::vector<Tensor> split(const Tensor& input, int64_t size, int64_t dim) {
  const int64_t total = input.shape()[detail::wrap_dim("split", dim, input.shape())];
  detail::check(size > 0 || (size == 0 && total == 0), "split: size {} must be positive", size);
  if (total == 0) return {input.slice(dim, 0)};
  std::vector<int64_t> sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return split_with_sizes(input, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim) {
  const int64_t total = input.shape()[detail::wrap_dim("chunk", dim, input.shape())];
  detail::check(chunks > 0, "chunk: the number of chunks, {}, must be positive", chunks);
  if (total == 0) return split_with_sizes(input, std::vector<int64_t>(chunks, 0), dim);
  return split(input, (total - 1) / chunks + 1, dim);
}

std::vector<Tensor> unbind(const Tensor& input, int64_t dim) {
  std::vector<Tensor> slices(input.shape()[detail::wrap_dim("unbind", dim, input.shape())]);
  for (int64_t i = 0; i < std::ssize(slices); ++i) slices[i] = input.select(dim, i);
  return slices;
}

Tensor flip(const Tensor& input, const Dims& dims) {
  Shape strides = input.strides();
  Dims flipped;
  int64_t last = 0;  // the offset of the element that comes first
  for (const int64_t dim : dims) {
    const int64_t d = detail::wrap_dim("flip", dim, input.shape(), input.dim() == 0 ? 1 : 0);
    detail::check(std::count(flipped.begin(), flipped.end(), d) == 0, "flip: {} repeats dimension {}", dims,
                  d);
    if (input.dim() == 0) continue;
    flipped.push_back(d);
    if (input.numel() > 0) last += (input.shape()[d] - 1) * strides[d];
    strides[d] = -strides[d];
  }
  const detail::OpTimer timer("flip", input, {}, {.bytes = 2 * detail::size_in_bytes(input)});
  const Tensor output = empty_like(input);
  kernels::copy(detail::StridedLoop<2>(input.shape(), {output.strides(), strides}),
                detail::writable_bytes(output), input.dtype(),
                static_cast<const char*>(input.data_ptr()) + last * element_size(input.dtype()),
                input.dtype());
  return autograd::record(
      {.name = "flip", .inputs = {input}, .attributes = {{"dims", flipped}}}, output,
      [flipped](const BackwardContext& context) -> Gradients { return {flip(context.grad(), flipped)}; });
}

Tensor roll(const Tensor& input, const Shape& shifts, const Dims& dims) {
  if (dims.empty() && shifts.size() == 1) return roll(input.flatten(), shifts, {0}).reshape(input.shape());
  detail::check(!shifts.empty() && shifts.size() == dims.size(), "roll: shifts {} do not match dimensions {}",
                shifts, dims);
  Tensor output = input;
  Shape back = shifts;
  for (int64_t i = 0; i < dims.size(); ++i) {
    const auto guard = no_grad();
    const int64_t dim = detail::wrap_dim("roll", dims[i], input.shape());
    back[i] = -(shifts[i] % std::max<int64_t>(input.shape()[dim], 1));
    output = cat({output.slice(dim, back[i]), output.slice(dim, 0, back[i])}, dim);
  }
  return autograd::record(
      {.name = "roll", .inputs = {input}, .attributes = {{"shifts", shifts}, {"dims", dims}}}, output,
      [back, dims](const BackwardContext& context) -> Gradients {
        return {roll(context.grad(), back, dims)};
      });
}

Tensor repeat(const Tensor& input, const Shape& repeats) {
  detail::check(repeats.size() >= input.dim(), "repeat: {} lists fewer dimensions than tensor {} has",
                repeats, input.shape());
  Tensor output = input;
  while (output.dim() < repeats.size()) output = output.unsqueeze(0);
  bool copied = false;
  for (int64_t d = repeats.size() - 1; d >= 0; --d) {
    detail::check(repeats[d] >= 0, "repeat: {} has a negative count", repeats);
    if (repeats[d] == 1) continue;
    Shape sizes = output.shape();
    std::fill(sizes.begin(), sizes.end(), -1);
    sizes.insert(d, repeats[d]);
    output = output.unsqueeze(d).expand(sizes).clone().flatten(d, d + 1);
    copied = true;
  }
  return copied ? output : output.clone();
}

}  // namespace reelgrad

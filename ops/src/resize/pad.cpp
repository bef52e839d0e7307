#include <reelgrad/ops/resize.h>

#include <algorithm>

#include "core/src/op_timer.h"
#include "ops/src/resize/resample.h"
#include "ops/src/rule.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;

namespace {

/// The amounts of a padding for every dimension of a tensor.
struct Margins {
  Shape before;
  Shape after;

  Shape padded(Shape shape) const {
    for (int64_t d = 0; d < shape.size(); ++d) shape[d] += before[d] + after[d];
    return shape;
  }
  /// How much of a dimension of `size` is left after cropping.
  int64_t kept(int64_t d, int64_t size) const {
    return size + std::min<int64_t>(before[d], 0) + std::min<int64_t>(after[d], 0);
  }

  Margins operator-() const {
    Margins opposite = *this;
    for (int64_t& amount : opposite.before) amount = -amount;
    for (int64_t& amount : opposite.after) amount = -amount;
    return opposite;
  }
};

Tensor pad_with_constant(const Tensor& input, const Margins& margins, double value) {
  const detail::OpTimer timer("pad", input, {}, {.bytes = 2 * detail::size_in_bytes(input)});
  const Tensor output = full(margins.padded(input.shape()), value, {.dtype = input.dtype()});
  Shape kept = input.shape();
  int64_t from = 0, to = 0;
  for (int64_t d = 0; d < input.dim(); ++d) {
    kept[d] = margins.kept(d, kept[d]);
    from += std::max<int64_t>(-margins.before[d], 0) * input.strides()[d];
    to += std::max<int64_t>(margins.before[d], 0) * output.strides()[d];
  }
  detail::copy_into(detail::raw_view(output, kept, output.strides(), to),
                    detail::raw_view(input, kept, input.strides(), from));
  return autograd::record(
      {.name = "pad",
       .inputs = {input},
       .attributes = {{"before", margins.before}, {"after", margins.after}, {"value", value}}},
      output, [margins](const BackwardContext& context) -> Gradients {
        return {pad_with_constant(context.grad(), -margins, 0)};
      });
}

Tensor pad_from_inside(const Tensor& input, const Margins& margins, int64_t dims, PadMode mode) {
  detail::check_floating("pad", "input", input);
  detail::check(dims <= 3, "pad: {} dimensions are padded, but only the constant mode pads more than 3",
                dims);
  for (int64_t d = input.dim() - dims; d < input.dim() && mode != PadMode::replicate; ++d) {
    const int64_t limit = mode == PadMode::reflect ? input.size(d) - 1 : margins.kept(d, input.size(d));
    detail::check(std::max(margins.before[d], margins.after[d]) <= limit,
                  "pad: dimension {} of input {} is padded by {} and {}, but this mode allows at most {}", d,
                  input.shape(), margins.before[d], margins.after[d], limit);
  }
  return detail::resample_last(
      "pad_from_inside", input, margins.padded(input.shape()), dims, [&](int64_t d, int64_t position) {
        const int64_t size = input.shape()[d], i = position - margins.before[d];
        if (mode == PadMode::replicate) return std::clamp<int64_t>(i, 0, size - 1);
        if (mode == PadMode::reflect) return i < size ? std::abs(i) : 2 * (size - 1) - i;
        const int64_t cropped = std::max<int64_t>(-margins.before[d], 0), period = margins.kept(d, size);
        return cropped + (i - cropped + period) % period;
      });
}

}  // namespace

Tensor pad(const Tensor& input, const std::vector<int64_t>& padding, const PadOptions& options) {
  detail::check(input.defined(), "pad: input is an undefined tensor");
  const int64_t dims = std::ssize(padding) / 2;
  detail::check(padding.size() % 2 == 0 && dims <= input.dim(),
                "pad: the padding has {} values, but input {} takes up to {} pairs", padding.size(),
                input.shape(), input.dim());
  detail::check(options.mode == PadMode::constant || options.value == 0,
                "pad: value {} needs the constant mode", options.value);
  Margins margins;
  for (int64_t d = 0; d < input.dim(); ++d) {
    const int64_t pair = input.dim() - 1 - d;
    const int64_t before = pair < dims ? padding[2 * pair] : 0,
                  after = pair < dims ? padding[2 * pair + 1] : 0;
    detail::check(std::min(before, after) >= -detail::largest_resize &&
                      std::max(before, after) <= detail::largest_resize,
                  "pad: amounts {} and {} are beyond the limit of {}", before, after, detail::largest_resize);
    margins.before.push_back(before);
    margins.after.push_back(after);
    detail::check(margins.kept(d, input.size(d)) >= 0,
                  "pad: amounts {} and {} crop more than dimension {} of input {} has", before, after, d,
                  input.shape());
  }
  if (options.mode == PadMode::constant || dims == 0) return pad_with_constant(input, margins, options.value);
  return pad_from_inside(input, margins, dims, options.mode);
}

}  // namespace reelgrad

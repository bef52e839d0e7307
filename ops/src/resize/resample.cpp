#include "ops/src/resize/resample.h"

#include <algorithm>

#include "core/src/op_timer.h"
#include "ops/src/fusion/lane_ops.h"
#include "ops/src/resize/kernels/resample.h"
#include "ops/src/rule.h"

namespace reelgrad::detail {
namespace {

/// For each position along a dimension of the output, the position in the input that it copies.
using Sources = std::vector<int64_t>;

/// Copying by position is linear, so it and its transpose, `backward`, are each other's gradient.
struct Resampler {
  std::shared_ptr<const kernels::Resampling> plan;
  Shape input_shape;
  Shape output_shape;

  Tensor apply(const autograd::Op& op, bool backward) const {
    const Tensor x = packed(op.name, op.inputs[0]);
    const Tensor output = empty(backward ? input_shape : output_shape, {.dtype = x.dtype()});
    with_float_type(x.dtype(), [&]<class T>(T) {
      (backward ? kernels::resample_gradient<T> : kernels::resample<T>)(*plan, x.data<T>(),
                                                                        writable<T>(output));
    });
    return autograd::record(op, output, rule(op, backward));
  }

  autograd::GradientRule rule(const autograd::Op& op, bool backward) const {
    return [self = *this, backward, count = op.inputs.size()](const BackwardContext& context) {
      Gradients gradients(count);
      gradients[0] = self.apply({.name = "resample_gradient", .inputs = {context.grad()}}, !backward);
      return gradients;
    };
  }
};

/// For sources that never fall.
kernels::BlendAxis copying_axis(int64_t input, const Sources& sources) {
  kernels::BlendAxis axis = {input, {}, 1, std::vector<double>(sources.size(), 1)};
  for (const int64_t source : sources) axis.sources.push_back({source, source + 1});
  return axis;
}

}  // namespace

Tensor resample_last(const char* name, const Tensor& input, const Shape& shape, int64_t dims,
                     const std::function<int64_t(int64_t dim, int64_t position)>& source_of) {
  const OpTimer timer(name, input, {},
                      {.bytes = size_in_bytes(input) + 1.0 * shape.numel() * element_size(input.dtype())});
  autograd::Op op = {.name = name, .inputs = {input}};
  const int64_t first = shape.size() - dims, last = shape.size() - 1;
  auto plan = std::make_shared<kernels::Resampling>();
  *plan = {Shape(std::span(shape.begin(), first)).numel(), 1, input.size(last), {0}, {}};
  for (int64_t d = first; d <= last; ++d) {
    check(std::min(input.size(d), shape[d]) > 0 && std::max(input.size(d), shape[d]) <= largest_resize,
          "{}: input {} would become {}, but the resized dimensions must be from 1 to {}", name,
          input.shape(), shape, largest_resize);
    Sources sources(shape[d]);
    for (int64_t i = 0; i < shape[d]; ++i) sources[i] = source_of(d, i);
    op.inputs.push_back(tensor(sources));
    if (d == last) {
      plan->columns = std::move(sources);
      break;
    }
    for (const int64_t outer : std::exchange(plan->rows, {})) {
      for (const int64_t source : sources) plan->rows.push_back(outer * input.size(d) + source);
    }
    plan->input_rows *= input.size(d);
  }
  const Resampler resampler = {plan, input.shape(), shape};
  if (input.dim() != 4 || dims != 2 || !is_in_lanes(input) || !std::ranges::is_sorted(plan->rows) ||
      !std::ranges::is_sorted(plan->columns))
    return resampler.apply(op, false);
  return blend_in_lanes(op, copying_axis(input.size(2), plan->rows),
                        copying_axis(input.size(3), plan->columns), resampler.rule(op, false));
}

}  // namespace reelgrad::detail

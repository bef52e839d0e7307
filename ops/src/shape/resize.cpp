#include <reelgrad/ops/resize.h>

#include <cmath>

#include "core/src/op_timer.h"
#include "ops/src/rule.h"
#include "ops/src/shape/kernels/resample.h"

namespace reelgrad {

using autograd::BackwardContext;
using autograd::Gradients;

namespace {

/// The most that a dimension may be padded by, or be resampled from or to.
constexpr int64_t largest_resize = INT32_MAX;

/// For each position along a dimension of the output, the position in the input that it copies.
using Sources = std::vector<int64_t>;

/// Copying by position is linear, so it and its transpose, `backward`, are each other's gradient.
struct Resampler {
  std::shared_ptr<const kernels::Resampling> plan;
  Shape input_shape;
  Shape output_shape;

  Tensor apply(const autograd::Op& op, bool backward) const {
    const Tensor x = detail::packed(op.name, op.inputs[0]);
    const Tensor output = empty(backward ? input_shape : output_shape, {.dtype = x.dtype()});
    detail::with_float_type(x.dtype(), [&]<class T>(T) {
      (backward ? kernels::resample_gradient<T> : kernels::resample<T>)(*plan, x.data<T>(),
                                                                        detail::writable<T>(output));
    });
    return autograd::record(
        op, output, [self = *this, backward, count = op.inputs.size()](const BackwardContext& context) {
          Gradients gradients(count);
          gradients[0] = self.apply({.name = "resample_gradient", .inputs = {context.grad()}}, !backward);
          return gradients;
        });
  }
};

/// Resizes the last dimensions of `input` to those of `shape`, where position i of dimension d copies
/// `source_of(d, i)`. The sources are further inputs of the recorded op, which is all that an export needs.
Tensor resample_last(const char* name, const Tensor& input, const Shape& shape, int64_t dims,
                     const std::function<int64_t(int64_t dim, int64_t position)>& source_of) {
  const detail::OpTimer timer(
      name, input, {},
      {.bytes = detail::size_in_bytes(input) + 1.0 * shape.numel() * element_size(input.dtype())});
  autograd::Op op = {.name = name, .inputs = {input}};
  const int64_t first = shape.size() - dims, last = shape.size() - 1;
  auto plan = std::make_shared<kernels::Resampling>();
  *plan = {Shape(std::span(shape.begin(), first)).numel(), 1, input.size(last), {0}, {}};
  for (int64_t d = first; d <= last; ++d) {
    detail::check(
        std::min(input.size(d), shape[d]) > 0 && std::max(input.size(d), shape[d]) <= largest_resize,
        "{}: input {} would become {}, but the resized dimensions must be from 1 to {}", name, input.shape(),
        shape, largest_resize);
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
  return Resampler{std::move(plan), input.shape(), shape}.apply(op, false);
}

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
  return resample_last(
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
    detail::check(std::min(before, after) >= -largest_resize && std::max(before, after) <= largest_resize,
                  "pad: amounts {} and {} are beyond the limit of {}", before, after, largest_resize);
    margins.before.push_back(before);
    margins.after.push_back(after);
    detail::check(margins.kept(d, input.size(d)) >= 0,
                  "pad: amounts {} and {} crop more than dimension {} of input {} has", before, after, d,
                  input.shape());
  }
  if (options.mode == PadMode::constant || dims == 0) return pad_with_constant(input, margins, options.value);
  return pad_from_inside(input, margins, dims, options.mode);
}

Tensor interpolate(const Tensor& input, const InterpolateOptions& options) {
  detail::check_floating("interpolate", "input", input);
  const int64_t dims = input.dim() - 2, given = std::ssize(options.size) + std::ssize(options.scale_factor);
  detail::check(dims >= 1 && dims <= 3, "interpolate: input {} must be [N, C] and 1 to 3 spatial dimensions",
                input.shape());
  detail::check(options.size.empty() != options.scale_factor.empty(),
                "interpolate: give either size or scale_factor");
  detail::check(given == 1 || given == dims,
                "interpolate: {} values are given for the {} spatial dimensions of input {}", given, dims,
                input.shape());
  Shape shape = input.shape();
  std::array<float, max_dims> steps{};  // float32, so that positions round as in PyTorch
  for (int64_t d = 2; d < input.dim(); ++d) {
    const int64_t option = given == 1 ? 0 : d - 2;
    if (options.size.empty()) {
      const double factor = options.scale_factor[option];
      detail::check(factor > 0 && factor * shape[d] <= largest_resize,
                    "interpolate: scale_factor {} is out of range for input {}", factor, input.shape());
      shape[d] = static_cast<int64_t>(factor * shape[d]);
      steps[d] = static_cast<float>(1 / factor);
    } else {
      shape[d] = options.size[option];
      detail::check(shape[d] > 0, "interpolate: size {} must be positive", shape[d]);
      steps[d] = static_cast<float>(input.size(d)) / static_cast<float>(shape[d]);
    }
  }
  return resample_last("interpolate", input, shape, dims, [&](int64_t d, int64_t position) {
    const int64_t size = input.shape()[d];
    if (shape[d] == size || shape[d] == 2 * size) return position / (shape[d] / size);
    return std::min(static_cast<int64_t>(static_cast<float>(position) * steps[d]), size - 1);
  });
}

}  // namespace reelgrad

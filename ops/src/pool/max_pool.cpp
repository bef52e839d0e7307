#include "ops/src/pool/kernels/max_pool.h"

#include <reelgrad/ops/pool.h>

#include <algorithm>

#include "core/src/op_timer.h"
#include "ops/src/fusion/gradient_plan.h"
#include "ops/src/pool/kernels/max_pool_lanes.h"
#include "ops/src/rule.h"
#include "ops/src/windows.h"

namespace reelgrad {
namespace detail {
namespace {

/// A max pooling of one input shape.
class MaxPooling {
 public:
  MaxPooling(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options)
      : windows_(slide_pooling_windows("max_pool2d", input,
                                       {kernel_size, options.stride.value_or(kernel_size), options.padding,
                                        options.dilation, options.ceil_mode})),
        ceil_mode_(options.ceil_mode) {
    input_shape_ = input.shape();
    geometry_ = {input.numel() / (input.size(-2) * input.size(-1)), windows_.rows, windows_.columns};
    const auto padded = [](const kernels::WindowAxis& axis) {
      return static_cast<double>(std::max(axis.input, axis.span(axis.output)));
    };
    padded_plane_ = padded(windows_.rows) * padded(windows_.columns);
    check(padded_plane_ <= 0x1p26, "max_pool2d: a padded plane of input {} has more than 2^26 elements",
          input.shape());
  }

  /// The winners are int32 positions in their planes, and only kept if asked for.
  struct Selection {
    Tensor values;
    Tensor winners;
  };

  /// Not recorded.
  Selection select(const Tensor& input, bool keep_winners) const {
    const Tensor x = packed("max_pool2d", input);
    const Tensor values = empty(windows_.output_shape(input_shape_), {.dtype = x.dtype()});
    const Tensor winners = keep_winners ? empty_like(values, {.dtype = int32}) : Tensor();
    const OpTimer timer("max_pool2d", x, {}, {.bytes = size_in_bytes(x) + size_in_bytes(values)});
    with_float_type(x.dtype(), [&]<class T>(T) {
      kernels::max_pool(geometry_, x.data<T>(), writable<T>(values),
                        mutable_data_or_null<std::int32_t>(winners));
    });
    return {values, winners};
  }

  bool suits_lanes(const Tensor& input) const {
    return input.dim() == 4 && padded_plane_ <= kernels::largest_plane_in_lanes && is_in_lanes(input);
  }

  /// Recorded.
  Tensor pool_in_lanes(const Tensor& input) const {
    const Placement placement(input);
    const Values x = readable(input);
    const Shape shape = windows_.output_shape(input_shape_);
    const Destination y(shape, ChannelAxis::second, true);
    std::optional<Destination> winners;
    if (autograd::is_recorded(input)) winners.emplace(shape, ChannelAxis::second, true);
    {
      const OpTimer timer("max_pool2d", input, {},
                          {.bytes = size_in_bytes(input) + 1.0 * shape.numel() * sizeof(float)});
      kernels::max_pool_lanes(windows_.rows, windows_.columns, x.input(), {.to = y.images()},
                              winners ? winners->images() : kernels::Images());
    }
    return autograd::record(op(input, {winners ? winners->tensor() : Tensor()}), y.tensor(),
                            [*this, placement](const BackwardContext& context) -> Gradients {
                              if (!runs_fused())
                                return {route(context.grad(), raw_copy(context.saved(0), int32))};
                              const Values dy = values_of(context.grad()),
                                           positions = values_of(context.saved(0));
                              GradientPlan plan(context, 0, placement);
                              const OpTimer timer("max_pool2d gradient", context.grad(), {},
                                                  {.bytes = 2.0 * input_shape_.numel() * sizeof(float)});
                              kernels::scatter_in_lanes(windows_.rows, windows_.columns, dy.input(),
                                                        positions.input().source, plan.output());
                              return {plan.deliver()};
                            });
  }

  /// The gradient of the input from that of the output, or if `gather` the reverse. Both are recorded.
  Tensor route(const Tensor& values, const Tensor& winners, bool gather = false) const {
    const Tensor routed =
        empty(gather ? windows_.output_shape(input_shape_) : input_shape_, {.dtype = values.dtype()});
    const OpTimer timer("max_pool2d gradient", values, {},
                        {.bytes = size_in_bytes(values) + size_in_bytes(routed)});
    const Tensor from = packed("max_pool2d", values);
    with_float_type(from.dtype(), [&]<class T>(T) {
      const auto kernel = gather ? kernels::gather_winners<T> : kernels::scatter_to_winners<T>;
      kernel(geometry_, from.data<T>(), winners.data<std::int32_t>(), writable<T>(routed));
    });
    return autograd::record({.name = "max_pool2d_gradient", .inputs = {values}, .saved = {winners}}, routed,
                            [*this, gather](const BackwardContext& context) -> Gradients {
                              return {route(context.grad(), context.saved(0), !gather)};
                            });
  }

  autograd::Op op(const Tensor& input, std::vector<Tensor> saved) const {
    autograd::Op result = {"max_pool2d", {input}, std::move(saved), windows_.attributes()};
    result.attributes.push_back({"ceil_mode", int64_t{ceil_mode_}});
    return result;
  }

 private:
  Shape input_shape_;
  Windows windows_;
  bool ceil_mode_;
  double padded_plane_;
  kernels::PoolGeometry geometry_;
};

/// The values, and the indices if asked for.
std::vector<Tensor> recorded_max_pool(const Tensor& input, Size2d kernel_size,
                                      const MaxPool2dOptions& options, bool with_indices) {
  const MaxPooling pooling(input, kernel_size, options);
  if (!with_indices && pooling.suits_lanes(input)) return {pooling.pool_in_lanes(input)};
  const auto [values, winners] = pooling.select(input, with_indices || autograd::is_recorded(input));
  std::vector<Tensor> outputs = {values};
  if (with_indices) outputs.push_back(raw_copy(winners, int64));
  return autograd::record(pooling.op(input, {winners}), outputs,
                          [pooling](const BackwardContext& context) -> Gradients {
                            return {pooling.route(context.grad(), context.saved(0))};
                          });
}

}  // namespace
}  // namespace detail

Tensor max_pool2d(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options) {
  return detail::recorded_max_pool(input, kernel_size, options, false)[0];
}

ValuesAndIndices max_pool2d_with_indices(const Tensor& input, Size2d kernel_size,
                                         const MaxPool2dOptions& options) {
  const std::vector<Tensor> outputs = detail::recorded_max_pool(input, kernel_size, options, true);
  return {outputs[0], outputs[1]};
}

}  // namespace reelgrad

#include "ops/src/pool/max_pool.h"

#include "core/src/check.h"
#include "core/src/op_timer.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace detail {

MaxPooling::MaxPooling(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options)
    : windows_(slide_pooling_windows("max_pool2d", input,
                                     {kernel_size, options.stride.value_or(kernel_size), options.padding,
                                      options.dilation, options.ceil_mode})),
      ceil_mode_(options.ceil_mode) {
  input_shape_ = input.shape();
  geometry_ = {input.numel() / (input.size(-2) * input.size(-1)), windows_.rows, windows_.columns};
  const auto padded = [](const kernels::WindowAxis& axis) {
    return static_cast<double>(std::max(axis.input, axis.span(axis.output)));
  };
  check(padded(windows_.rows) * padded(windows_.columns) <= 0x1p26,
        "max_pool2d: a padded plane of input {} has more than 2^26 elements", input.shape());
}

MaxPooling::Selection MaxPooling::select(const Tensor& input, const Tensor& signs, bool keep_winners) const {
  Selection selection = {empty(windows_.output_shape(input_shape_), {.dtype = input.dtype()}), {}};
  if (keep_winners) selection.winners = empty({selection.values.numel() * 4}, {.dtype = uint8});
  const OpTimer timer("max_pool2d", input, {},
                      {.bytes = size_in_bytes(input) + size_in_bytes(selection.values)});
  const Tensor x = packed("max_pool2d", input);
  with_float_type(x.dtype(), [&]<class T>(T) {
    kernels::max_pool(
        geometry_, x.data<T>(), data_or_null<T>(signs), detail::writable<T>(selection.values),
        keep_winners ? static_cast<std::int32_t*>(detail::writable_bytes(selection.winners)) : nullptr);
  });
  return selection;
}

Tensor MaxPooling::route(const Tensor& values, const Tensor& winners, bool gather) const {
  const Tensor routed =
      empty(gather ? windows_.output_shape(input_shape_) : input_shape_, {.dtype = values.dtype()});
  const OpTimer timer("max_pool2d gradient", values, {},
                      {.bytes = size_in_bytes(values) + size_in_bytes(routed)});
  const Tensor from = packed("max_pool2d", values);
  with_float_type(from.dtype(), [&]<class T>(T) {
    const auto kernel = gather ? kernels::gather_winners<T> : kernels::scatter_to_winners<T>;
    kernel(geometry_, from.data<T>(), winners_of(winners), detail::writable<T>(routed));
  });
  return autograd::record({.name = "max_pool2d_gradient", .inputs = {values}, .saved = {winners}}, routed,
                          [*this, gather](const autograd::BackwardContext& context) -> autograd::Gradients {
                            return {route(context.grad(), context.saved(0), !gather)};
                          });
}

std::vector<autograd::Attribute> MaxPooling::attributes() const {
  std::vector<autograd::Attribute> list = windows_.attributes();
  list.push_back({"ceil_mode", int64_t{ceil_mode_}});
  return list;
}

namespace {

/// The values, and the indices if asked for.
std::vector<Tensor> recorded_max_pool(const Tensor& input, Size2d kernel_size,
                                      const MaxPool2dOptions& options, bool with_indices) {
  const MaxPooling pooling(input, kernel_size, options);
  const auto [values, winners] = pooling.select(input, {}, with_indices || autograd::is_recorded(input));
  std::vector<Tensor> outputs = {values};
  if (with_indices) {
    outputs.push_back(empty_like(values, {.dtype = int64}));
    std::copy_n(winners_of(winners), values.numel(), detail::writable<int64_t>(outputs[1]));
  }
  return autograd::record({"max_pool2d", {input}, {winners}, pooling.attributes()}, outputs,
                          [pooling](const autograd::BackwardContext& context) -> autograd::Gradients {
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

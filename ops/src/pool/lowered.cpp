// Poolings that run on the 2-D kernels. A signal is an image of one row. A volume is pooled within each slice
// and then along its depth, an order in which the first of equal values still wins.

#include <reelgrad/ops/pool.h>

#include "ops/src/lowering.h"
#include "ops/src/resize/resample.h"
#include "ops/src/rule.h"

namespace reelgrad {
namespace detail {
namespace {

// The poolings below return `ValuesAndIndices`, whose indices are undefined unless they are wanted.

ValuesAndIndices max_of_windows(const Tensor& images, Size2d kernel, const MaxPool2dOptions& options,
                                bool with_indices) {
  if (with_indices) return max_pool2d_with_indices(images, kernel, options);
  return {max_pool2d(images, kernel, options), {}};
}

/// Element i is `translate(i, indices[i])`.
template <class Translate>
Tensor translated_indices(const Tensor& indices, const Translate& translate) {
  if (!indices.defined()) return {};
  const Tensor result = empty_like(indices);
  const auto* from = indices.data<int64_t>();
  auto* to = writable<int64_t>(result);
  for (int64_t i = 0, count = indices.numel(); i < count; ++i) to[i] = translate(i, from[i]);
  return autograd::record({.name = "pooling_indices", .inputs = {indices}}, result, nullptr);
}

template <class Pool>
ValuesAndIndices pool_signals(const Tensor& input, const Pool& pool_images) {
  const ValuesAndIndices pooled = pool_images(input.unsqueeze(-2));
  return {pooled.values.squeeze(-2), pooled.indices.defined() ? pooled.indices.squeeze(-2) : Tensor()};
}

/// `pool_slices` gets images [H, W], and `pool_depth` images [D, `pixels` = oH * oW] to pool the rows of.
template <class PoolSlices, class PoolDepth>
ValuesAndIndices pool_volumes(const Tensor& input, const PoolSlices& pool_slices,
                              const PoolDepth& pool_depth) {
  const ValuesAndIndices slices = pool_slices(input.flatten(-4, -3));
  const int64_t pixels = slices.values.size(-2) * slices.values.size(-1), depth = input.size(-3);
  Shape shape = input.shape();
  shape.erase(shape.size() - 1), shape[-1] = pixels;
  const ValuesAndIndices columns = pool_depth(slices.values.reshape(shape), pixels);
  shape = columns.values.shape();
  shape[-1] = slices.values.size(-2), shape.push_back(slices.values.size(-1));
  if (!columns.indices.defined()) return {columns.values.reshape(shape), {}};
  const auto* within_slices = slices.indices.data<int64_t>();
  const int64_t per_volume = shape[-3] * pixels, slice_size = input.size(-2) * input.size(-1);
  const Tensor indices = translated_indices(columns.indices, [&](int64_t i, int64_t at) {
    return at / pixels * slice_size + within_slices[i / per_volume * depth * pixels + at];
  });
  return {columns.values.reshape(shape), indices.reshape(shape)};
}

void check_pooled_dim(std::string_view op, const Tensor& input, int64_t dim, const AxisOptions& options) {
  const kernels::WindowAxis axis = slide_along_dim(op, input.shape(), dim, options);
  check(every_window_meets_input(axis),
        "{}: padding {} and {} is too much for kernel {} with dilation {}: a window could miss input {}", op,
        axis.pad_before, axis.pad_after, axis.kernel, axis.dilation, input.shape());
}

void check_pooled_volumes(std::string_view op, const Tensor& input, Size3d kernel, Size3d stride,
                          const Padding3d& padding, Size3d dilation, bool ceil_mode) {
  check_spatial_input(op, input, 3);
  check_pooled_dim(op, input, -3, {kernel.depth, stride.depth, padding.depth, dilation.depth, ceil_mode});
  check_pooled_dim(op, input, -2, {kernel.height, stride.height, padding.height, dilation.height, ceil_mode});
  check_pooled_dim(op, input, -1, {kernel.width, stride.width, padding.width, dilation.width, ceil_mode});
}

ValuesAndIndices max_of_signals(const Tensor& input, int64_t kernel, const MaxPool1dOptions& o,
                                bool with_indices) {
  const int64_t stride = o.stride.value_or(kernel);
  check_spatial_input("max_pool1d", input, 1);
  check_pooled_dim("max_pool1d", input, -1, {kernel, stride, o.padding, o.dilation, o.ceil_mode});
  return pool_signals(input, [&](const Tensor& rows) {
    return max_of_windows(rows, {1, kernel},
                          {Size2d(1, stride), {0, o.padding}, {1, o.dilation}, o.ceil_mode}, with_indices);
  });
}

ValuesAndIndices max_of_volumes(const Tensor& input, Size3d kernel, const MaxPool3dOptions& o,
                                bool with_indices) {
  const Size3d stride = o.stride.value_or(kernel);
  check_pooled_volumes("max_pool3d", input, kernel, stride, o.padding, o.dilation, o.ceil_mode);
  return pool_volumes(
      input,
      [&](const Tensor& slices) {
        return max_of_windows(
            slices, within_slice(kernel),
            {within_slice(stride), within_slice(o.padding), within_slice(o.dilation), o.ceil_mode},
            with_indices);
      },
      [&](const Tensor& columns, int64_t) {
        return max_of_windows(
            columns, {kernel.depth, 1},
            {Size2d(stride.depth, 1), {o.padding.depth, 0}, {o.dilation.depth, 1}, o.ceil_mode},
            with_indices);
      });
}

void check_adaptive(std::string_view op, const Tensor& input, const Shape& size) {
  check_spatial_input(op, input, size.size());
  for (const int64_t side : size) {
    check(side >= 1 && side <= largest_window_option, "{}: the output size is {}, but must be from 1 to {}",
          op, size, largest_window_option);
  }
}

/// Adaptive windows along one axis, as sliding ones. If they are not evenly spaced, they slide over a copy in
/// which they lie side by side, and where a short one repeats its last value.
struct AdaptiveAxis {
  AdaptiveAxis(int64_t input_size, int64_t output_size) : input(input_size), output(output_size) {
    for (int64_t i = 0; i < output; ++i) kernel = std::max(kernel, window(i).size());
    stride = std::max<int64_t>(input / output, 1);
    for (int64_t i = 0; i < output; ++i) even &= window(i).begin == i * stride && window(i).size() == kernel;
    if (!even) stride = kernel;
  }

  Range window(int64_t i) const { return {i * input / output, ceil_div((i + 1) * input, output)}; }
  int64_t copied_size() const { return even ? input : output * kernel; }
  int64_t source_of(int64_t position) const {
    if (even) return position;
    const Range own = window(position / kernel);
    return std::min(own.begin + position % kernel, own.end - 1);
  }

  int64_t input, output, kernel = 1, stride = 1;
  bool even = true;
};

ValuesAndIndices adaptive_max_of_images(const Tensor& images, Size2d size, bool with_indices) {
  const AdaptiveAxis rows(images.size(-2), size.height), columns(images.size(-1), size.width);
  const auto pool = [&](const Tensor& x) {
    return max_of_windows(x, {rows.kernel, columns.kernel}, {Size2d(rows.stride, columns.stride)},
                          with_indices);
  };
  if (rows.even && columns.even) return pool(images);
  Shape shape = images.shape();
  shape[-2] = rows.copied_size(), shape[-1] = columns.copied_size();
  const ValuesAndIndices pooled =
      pool(resample_last("gather_windows", images, shape, 2, [&](int64_t d, int64_t at) {
        return (d == shape.size() - 1 ? columns : rows).source_of(at);
      }));
  return {pooled.values, translated_indices(pooled.indices, [&](int64_t, int64_t at) {
            return rows.source_of(at / shape[-1]) * columns.input + columns.source_of(at % shape[-1]);
          })};
}

/// `size` has a value for each of 1 to 3 spatial dimensions.
ValuesAndIndices adaptive_max(std::string_view op, const Tensor& input, const Shape& size,
                              bool with_indices) {
  check_adaptive(op, input, size);
  const auto pool_images = [&](const Tensor& images) {
    return adaptive_max_of_images(images, {size.size() > 1 ? size[-2] : 1, size[-1]}, with_indices);
  };
  if (size.size() == 1) return pool_signals(input, pool_images);
  if (size.size() == 2) return pool_images(input);
  return pool_volumes(input, pool_images, [&](const Tensor& columns, int64_t pixels) {
    return adaptive_max_of_images(columns, {size[0], pixels}, with_indices);
  });
}

ValuesAndIndices only_values(Tensor values) { return {std::move(values), {}}; }

}  // namespace
}  // namespace detail

Tensor max_pool1d(const Tensor& input, int64_t kernel_size, const MaxPool1dOptions& options) {
  return detail::max_of_signals(input, kernel_size, options, false).values;
}
ValuesAndIndices max_pool1d_with_indices(const Tensor& input, int64_t kernel_size,
                                         const MaxPool1dOptions& options) {
  return detail::max_of_signals(input, kernel_size, options, true);
}

Tensor max_pool3d(const Tensor& input, Size3d kernel_size, const MaxPool3dOptions& options) {
  return detail::max_of_volumes(input, kernel_size, options, false).values;
}
ValuesAndIndices max_pool3d_with_indices(const Tensor& input, Size3d kernel_size,
                                         const MaxPool3dOptions& options) {
  return detail::max_of_volumes(input, kernel_size, options, true);
}

Tensor avg_pool1d(const Tensor& input, int64_t kernel_size, const AvgPool1dOptions& options) {
  const int64_t stride = options.stride.value_or(kernel_size);
  detail::check_spatial_input("avg_pool1d", input, 1);
  detail::check_pooled_dim("avg_pool1d", input, -1,
                           {kernel_size, stride, options.padding, 1, options.ceil_mode});
  return avg_pool2d(input.unsqueeze(-2), {1, kernel_size},
                    {Size2d(1, stride), {0, options.padding}, options.ceil_mode, options.count_include_pad})
      .squeeze(-2);
}

Tensor avg_pool3d(const Tensor& input, Size3d kernel_size, const AvgPool3dOptions& options) {
  using detail::within_slice;
  const Size3d stride = options.stride.value_or(kernel_size);
  const std::optional<int64_t> divisor = options.divisor_override;
  detail::check_pooled_volumes("avg_pool3d", input, kernel_size, stride, options.padding, 1,
                               options.ceil_mode);
  detail::check(divisor != 0, "avg_pool3d: divisor_override must not be 0");
  const auto pool_slices = [&](const Tensor& slices) {
    return detail::only_values(avg_pool2d(slices, within_slice(kernel_size),
                                          {within_slice(stride), within_slice(options.padding),
                                           options.ceil_mode, options.count_include_pad, divisor}));
  };
  const auto pool_depth = [&](const Tensor& columns, int64_t) {
    return detail::only_values(avg_pool2d(columns, {kernel_size.depth, 1},
                                          {Size2d(stride.depth, 1),
                                           {options.padding.depth, 0},
                                           options.ceil_mode,
                                           options.count_include_pad,
                                           divisor ? 1 : divisor}));
  };
  return detail::pool_volumes(input, pool_slices, pool_depth).values;
}

Tensor adaptive_avg_pool1d(const Tensor& input, int64_t output_size) {
  detail::check_adaptive("adaptive_avg_pool1d", input, {output_size});
  return adaptive_avg_pool2d(input.unsqueeze(-2), {1, output_size}).squeeze(-2);
}

Tensor adaptive_avg_pool3d(const Tensor& input, Size3d output_size) {
  detail::check_adaptive("adaptive_avg_pool3d", input,
                         {output_size.depth, output_size.height, output_size.width});
  const auto pool_slices = [&](const Tensor& slices) {
    return detail::only_values(adaptive_avg_pool2d(slices, detail::within_slice(output_size)));
  };
  const auto pool_depth = [&](const Tensor& columns, int64_t pixels) {
    return detail::only_values(adaptive_avg_pool2d(columns, {output_size.depth, pixels}));
  };
  return detail::pool_volumes(input, pool_slices, pool_depth).values;
}

Tensor adaptive_max_pool1d(const Tensor& input, int64_t output_size) {
  return detail::adaptive_max("adaptive_max_pool1d", input, {output_size}, false).values;
}
ValuesAndIndices adaptive_max_pool1d_with_indices(const Tensor& input, int64_t output_size) {
  return detail::adaptive_max("adaptive_max_pool1d", input, {output_size}, true);
}

Tensor adaptive_max_pool2d(const Tensor& input, Size2d output_size) {
  return detail::adaptive_max("adaptive_max_pool2d", input, {output_size.height, output_size.width}, false)
      .values;
}
ValuesAndIndices adaptive_max_pool2d_with_indices(const Tensor& input, Size2d output_size) {
  return detail::adaptive_max("adaptive_max_pool2d", input, {output_size.height, output_size.width}, true);
}

Tensor adaptive_max_pool3d(const Tensor& input, Size3d output_size) {
  const Shape size = {output_size.depth, output_size.height, output_size.width};
  return detail::adaptive_max("adaptive_max_pool3d", input, size, false).values;
}
ValuesAndIndices adaptive_max_pool3d_with_indices(const Tensor& input, Size3d output_size) {
  const Shape size = {output_size.depth, output_size.height, output_size.width};
  return detail::adaptive_max("adaptive_max_pool3d", input, size, true);
}

}  // namespace reelgrad

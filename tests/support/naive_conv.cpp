#include "tests/support/naive_conv.h"

#include <reelgrad/core/factory.h>

namespace reelgrad::testing {

ConvResults naive_conv(const kernels::ConvGeometry& g, const Tensor& x, const Tensor& w, const Tensor& bias,
                       const Tensor& dy) {
  const auto xs = x.to_vector<double>(), ws = w.to_vector<double>(), dys = dy.to_vector<double>();
  const auto shifts = bias.defined() ? bias.to_vector<double>() : std::vector<double>(g.out_channels);
  ConvResults results = {zeros_like(dy, {.dtype = float64}), zeros_like(x, {.dtype = float64}),
                         zeros_like(w, {.dtype = float64})};
  auto *y = results.y.mutable_data<double>(), *dx = results.dx.mutable_data<double>(),
       *dw = results.dw.mutable_data<double>();
  const int64_t channels = g.in_channels / g.groups, filters = g.out_channels / g.groups;
  const kernels::WindowAxis rows = g.rows, columns = g.columns;
  for (int64_t out = 0; out < dy.numel(); ++out) {
    const int64_t j = out % columns.output, i = out / columns.output % rows.output;
    const int64_t k = out / columns.output / rows.output % g.out_channels,
                  n = out / columns.output / rows.output / g.out_channels;
    double sum = shifts[k];
    for (int64_t tap = 0; tap < rows.kernel * columns.kernel; ++tap) {
      const int64_t row = i * rows.stride + tap / columns.kernel * rows.dilation - rows.pad_before;
      const int64_t column =
          j * columns.stride + tap % columns.kernel * columns.dilation - columns.pad_before;
      if (row < 0 || row >= rows.input || column < 0 || column >= columns.input) continue;
      int64_t in = ((n * g.in_channels + k / filters * channels) * rows.input + row) * columns.input + column;
      int64_t weight = k * channels * rows.kernel * columns.kernel + tap;
      for (int64_t c = 0; c < channels;
           ++c, in += rows.input * columns.input, weight += rows.kernel * columns.kernel) {
        sum += xs[in] * ws[weight];
        dx[in] += dys[out] * ws[weight];
        dw[weight] += dys[out] * xs[in];
      }
    }
    y[out] = sum;
  }
  return results;
}

kernels::WindowAxis window_axis(int64_t input, int64_t kernel, int64_t stride, int64_t pad_before,
                                int64_t pad_after, int64_t dilation) {
  const int64_t room = input + pad_before + pad_after - dilation * (kernel - 1) - 1;
  return {input, room < 0 ? 0 : room / stride + 1, kernel, stride, dilation, pad_before, pad_after};
}

}  // namespace reelgrad::testing

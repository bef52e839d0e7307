// float64 serves gradient checks, so these are plain loops.

#include "core/src/parallel.h"
#include "ops/src/conv/kernels/conv.h"

namespace reelgrad::kernels {
namespace {

/// Calls `visit(x index, w index, y index)` for each product of image `n` through one filter: the one from
/// channel `c` of its group to output channel `k`.
template <class Visit>
void for_each_product(const ConvGeometry& g, int64_t n, int64_t k, int64_t c, const Visit& visit) {
  const int64_t x_plane =
      (n * g.in_channels + k / g.group_out_channels() * g.group_in_channels() + c) * g.input_plane();
  const int64_t y_plane = (n * g.out_channels + k) * g.output_plane();
  for (int64_t tap = 0; tap < g.taps(); ++tap) {
    const int64_t w = (k * g.group_in_channels() + c) * g.taps() + tap;
    const int64_t tap_row = tap / g.columns.kernel, tap_column = tap % g.columns.kernel;
    for (int64_t i = 0; i < g.rows.output; ++i) {
      const int64_t row = g.rows.position(i, tap_row);
      if (!g.rows.inside(row)) continue;
      for (int64_t j = 0; j < g.columns.output; ++j) {
        const int64_t column = g.columns.position(j, tap_column);
        if (g.columns.inside(column))
          visit(x_plane + row * g.columns.input + column, w, y_plane + i * g.columns.output + j);
      }
    }
  }
}

void forward(const ConvGeometry& g, const ConvInput<double>& x, ConvWeights<double> w,
             const ConvOutput<double>& output) {
  double* const y = output.data;
  detail::parallel_for(g.batch * g.out_channels, [&](int64_t plane) {
    const int64_t n = plane / g.out_channels, k = plane % g.out_channels;
    std::fill_n(y + plane * g.output_plane(), g.output_plane(), output.bias != nullptr ? output.bias[k] : 0);
    for (int64_t c = 0; c < g.group_in_channels(); ++c) {
      for_each_product(g, n, k, c,
                       [&](int64_t xi, int64_t wi, int64_t yi) { y[yi] += x.data[xi] * w.data[wi]; });
    }
  });
}

void input_gradient(const ConvGeometry& g, const double* dy, ConvWeights<double> w,
                    const ConvOutput<double>& output) {
  double* const dx = output.data;
  detail::parallel_for(g.batch * g.in_channels, [&](int64_t plane) {
    const int64_t n = plane / g.in_channels, group = plane % g.in_channels / g.group_in_channels();
    if (!output.accumulate) std::fill_n(dx + plane * g.input_plane(), g.input_plane(), 0);
    for (int64_t k = group * g.group_out_channels(); k < (group + 1) * g.group_out_channels(); ++k) {
      for_each_product(g, n, k, plane % g.group_in_channels(),
                       [&](int64_t xi, int64_t wi, int64_t yi) { dx[xi] += dy[yi] * w.data[wi]; });
    }
  });
}

void weight_gradient(const ConvGeometry& g, const ConvInput<double>& x, const double* dy, double* dw) {
  detail::parallel_for(g.out_channels * g.group_in_channels(), [&](int64_t filter) {
    std::fill_n(dw + filter * g.taps(), g.taps(), 0);
    for (int64_t n = 0; n < g.batch; ++n) {
      for_each_product(g, n, filter / g.group_in_channels(), filter % g.group_in_channels(),
                       [&](int64_t xi, int64_t wi, int64_t yi) { dw[wi] += dy[yi] * x.data[xi]; });
    }
  });
}

}  // namespace

ConvAlgorithm<double> float64_conv() { return {"float64", forward, input_gradient, weight_gradient}; }

}  // namespace reelgrad::kernels

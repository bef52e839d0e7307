#include "ops/src/conv/kernels/conv.h"

#include <reelgrad/ops/conv.h>

#include <atomic>
#include <set>
#include <type_traits>

#include "core/src/log.h"
#include "core/src/settings.h"

namespace reelgrad::kernels {
namespace {

std::atomic<bool>& winograd_switch() {
  static std::atomic<bool> enabled = detail::switch_setting("REELGRAD_WINOGRAD", true);
  return enabled;
}

// Costs are in multiply-adds, with all other work at its measured price.

double winograd_cost(const ConvGeometry& g) {
  constexpr double per_tile_and_channel = 300;  // to transpose and transform it
  constexpr double per_filter = 200;            // to transform it
  const int64_t side = 7 - g.rows.kernel, vector = active_isa() == Isa::avx512 ? 16 : 8;
  const double tiles =
      1.0 * g.batch * detail::ceil_div(g.rows.output, side) * detail::ceil_div(g.columns.output, side);
  const double in = detail::round_up(g.in_channels, vector), out = detail::round_up(g.out_channels, vector);
  const double filters = (in * g.out_channels + out * g.in_channels) / 2;
  return tiles * (36 * filters + per_tile_and_channel * (in + out)) + per_filter * filters;
}

double folded_cost(const ConvGeometry& g, int64_t size) {
  constexpr double per_folded_pixel = 30, per_folded_weight = 50;
  const ConvGeometry folded = fold_geometry(g, size);
  return winograd_cost(folded) + per_folded_pixel * folded.batch * folded.in_channels * folded.input_plane() +
         per_folded_weight * folded.weight_count();
}

/// The depthwise kernel's memory grows with the area of a stride and of a window, whatever the image's size.
bool suits_depthwise(const ConvGeometry& g) {
  constexpr double largest_stride_area = 1 << 10, largest_window_area = 1 << 16;
  return g.groups == g.in_channels && g.groups == g.out_channels && g.groups >= 4 &&
         1.0 * g.rows.stride * g.columns.stride <= largest_stride_area &&
         1.0 * g.rows.extent() * g.columns.extent() <= largest_window_area;
}

void log_new_shape(const ConvGeometry& g, std::string_view algorithm) {
  constexpr std::size_t most_remembered = 1024;
  thread_local std::set<std::pair<ConvGeometry, std::string_view>> seen;
  if (seen.size() == most_remembered) seen.clear();
  if (!seen.emplace(g, algorithm).second) return;
  detail::log(LogLevel::debug, "conv2d: {} kernel on {} for input {}, weight {}, stride {}", algorithm,
              to_string(active_isa()), Shape{g.batch, g.in_channels, g.rows.input, g.columns.input},
              Shape{g.out_channels, g.group_in_channels(), g.rows.kernel, g.columns.kernel},
              Shape{g.rows.stride, g.columns.stride});
}

template <class T>
ConvAlgorithm<T> algorithm_for(const ConvGeometry& geometry) {
  if constexpr (std::is_same_v<T, double>) {
    return float64_conv();
  } else {
    const ConvAlgorithm<float> algorithm = choose_conv_algorithm(geometry);
    if (detail::log_enabled(LogLevel::debug)) log_new_shape(geometry, algorithm.name);
    return algorithm;
  }
}

}  // namespace

ConvAlgorithm<float> choose_conv_algorithm(const ConvGeometry& g) {
  if (suits_depthwise(g)) return depthwise_conv();
  if (g.rows.is_identity() && g.columns.is_identity()) return pointwise_conv();
  if (!is_winograd_enabled() || g.groups != 1 || g.rows.dilation != 1 || g.columns.dilation != 1)
    return direct_conv();
  const int64_t size = g.rows.kernel;
  if (g.rows.stride == 1 && g.columns.stride == 1 && g.columns.kernel == size && size >= 3 && size <= 5) {
    return winograd_cost(g) < g.multiply_adds() ? winograd_conv() : direct_conv();
  }
  return folded_cost(g, best_folded_size(g)) < g.multiply_adds() ? folded_conv() : direct_conv();
}

int64_t best_folded_size(const ConvGeometry& g) {
  return std::min({3, 4, 5}, [&](int64_t a, int64_t b) { return folded_cost(g, a) < folded_cost(g, b); });
}

template <class T>
void conv_forward(const ConvGeometry& geometry, const ConvInput<T>& x, ConvWeights<T> w,
                  const ConvOutput<T>& y) {
  algorithm_for<T>(geometry).forward(geometry, x, w, y);
}

template <class T>
void conv_input_gradient(const ConvGeometry& geometry, const T* dy, ConvWeights<T> w,
                         const ConvOutput<T>& dx) {
  algorithm_for<T>(geometry).input_gradient(geometry, dy, w, dx);
}

template <class T>
void conv_weight_gradient(const ConvGeometry& geometry, const ConvInput<T>& x, const T* dy, T* dw) {
  algorithm_for<T>(geometry).weight_gradient(geometry, x, dy, dw);
}

bool joins_gradients(const ConvGeometry& geometry) { return choose_conv_algorithm(geometry).joins(geometry); }

void conv_backward(const ConvGeometry& geometry, const ConvInput<float>& x, const ConvInput<float>& dy,
                   ConvWeights<float> w, const ConvOutput<float>& dx, float* dw) {
  const ConvAlgorithm<float> algorithm = algorithm_for<float>(geometry);
  if (algorithm.joins(geometry)) return algorithm.backward(geometry, x, dy, w, dx, dw);
  algorithm.weight_gradient(geometry, x, dy.data, dw);
  algorithm.input_gradient(geometry, dy.data, w, dx);
}

template void conv_forward(const ConvGeometry&, const ConvInput<float>&, ConvWeights<float>,
                           const ConvOutput<float>&);
template void conv_input_gradient(const ConvGeometry&, const float*, ConvWeights<float>,
                                  const ConvOutput<float>&);
template void conv_weight_gradient(const ConvGeometry&, const ConvInput<float>&, const float*, float*);
template void conv_forward(const ConvGeometry&, const ConvInput<double>&, ConvWeights<double>,
                           const ConvOutput<double>&);
template void conv_input_gradient(const ConvGeometry&, const double*, ConvWeights<double>,
                                  const ConvOutput<double>&);
template void conv_weight_gradient(const ConvGeometry&, const ConvInput<double>&, const double*, double*);

}  // namespace reelgrad::kernels

void reelgrad::set_winograd_enabled(bool enabled) { kernels::winograd_switch() = enabled; }
bool reelgrad::is_winograd_enabled() { return kernels::winograd_switch(); }

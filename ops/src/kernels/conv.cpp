#include "ops/src/kernels/conv.h"

#include <reelgrad/ops/conv.h>

#include <atomic>
#include <cstdlib>
#include <set>
#include <type_traits>

#include "core/src/log.h"

namespace reelgrad::kernels {
namespace {

std::atomic<bool>& winograd_switch() {
  static std::atomic<bool> enabled = [] {
    const char* setting = std::getenv("REELGRAD_WINOGRAD");
    const std::string_view text = setting != nullptr ? setting : "";
    detail::check(text.empty() || text == "0" || text == "1",
                  "REELGRAD_WINOGRAD is \"{}\", but must be 0 or 1", text);
    return text != "0";
  }();
  return enabled;
}

/// Compares the two algorithms in multiply-adds, with the rest of Winograd's work at its measured price.
bool winograd_pays(const ConvGeometry& g) {
  const auto fits = [&](const WindowAxis& axis) {
    return axis.kernel == g.rows.kernel && axis.stride == 1 && axis.dilation == 1;
  };
  if (g.groups != 1 || (g.rows.kernel != 3 && g.rows.kernel != 5) || !fits(g.rows) || !fits(g.columns))
    return false;
  constexpr double per_tile_and_channel = 300;  // to transpose and transform it
  constexpr double per_filter = 250;            // to transform it
  const int64_t side = 7 - g.rows.kernel;
  const auto tiles = static_cast<double>(g.batch * detail::ceil_div(g.rows.output, side) *
                                         detail::ceil_div(g.columns.output, side));
  const int64_t vector = active_isa() == Isa::avx512 ? 16 : 8;
  const auto in = static_cast<double>(detail::round_up(g.in_channels, vector));
  const auto out = static_cast<double>(detail::round_up(g.out_channels, vector));
  const double filters =
      (in * static_cast<double>(g.out_channels) + out * static_cast<double>(g.in_channels)) / 2;
  return tiles * (36 * filters + per_tile_and_channel * (in + out)) + per_filter * filters <
         g.multiply_adds();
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
  if (g.groups == g.in_channels && g.groups == g.out_channels && g.groups >= 4) return depthwise_conv();
  return is_winograd_enabled() && winograd_pays(g) ? winograd_conv(g.rows.kernel) : direct_conv();
}

template <class T>
void conv_forward(const ConvGeometry& geometry, const T* x, const T* w, const ConvOutput<T>& y) {
  algorithm_for<T>(geometry).forward(geometry, x, w, y);
}

template <class T>
void conv_input_gradient(const ConvGeometry& geometry, const T* dy, const T* w, const ConvOutput<T>& dx) {
  algorithm_for<T>(geometry).input_gradient(geometry, dy, w, dx);
}

template <class T>
void conv_weight_gradient(const ConvGeometry& geometry, const T* x, const T* dy, T* dw) {
  algorithm_for<T>(geometry).weight_gradient(geometry, x, dy, dw);
}

template void conv_forward(const ConvGeometry&, const float*, const float*, const ConvOutput<float>&);
template void conv_forward(const ConvGeometry&, const double*, const double*, const ConvOutput<double>&);
template void conv_input_gradient(const ConvGeometry&, const float*, const float*, const ConvOutput<float>&);
template void conv_input_gradient(const ConvGeometry&, const double*, const double*,
                                  const ConvOutput<double>&);
template void conv_weight_gradient(const ConvGeometry&, const float*, const float*, float*);
template void conv_weight_gradient(const ConvGeometry&, const double*, const double*, double*);

}  // namespace reelgrad::kernels

void reelgrad::set_winograd_enabled(bool enabled) { kernels::winograd_switch() = enabled; }
bool reelgrad::is_winograd_enabled() { return kernels::winograd_switch(); }

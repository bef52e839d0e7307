// The choice of an algorithm. Costs are in multiply-adds, with all other work at its measured price.

#include <reelgrad/ops/conv.h>

#include <array>
#include <atomic>
#include <numeric>

#include "core/src/settings.h"
#include "ops/src/conv/kernels/conv.h"

namespace reelgrad::kernels {
namespace {

using detail::ceil_div;

std::atomic<bool>& winograd_switch() {
  static std::atomic<bool> enabled = detail::switch_setting("REELGRAD_WINOGRAD", true);
  return enabled;
}

/// With the lanes that a last block leaves empty.
double padded(int64_t channels) {
  return static_cast<double>(detail::round_up(channels, lanes_on(active_isa())));
}

Bundles bundles_of(const ConvGeometry& g) {
  const int64_t lanes = lanes_on(active_isa()), in = g.group_in_channels(), out = g.group_out_channels();
  const int64_t groups = std::min(g.groups, lanes / std::gcd(lanes, std::gcd(in, out)));
  return {ceil_div(g.groups, groups), groups * in, groups * out};
}

/// For one tap, as the mean of the passes. A picture's few channels mostly need no gradient.
double filters_of(const Bundles& bundles) {
  const double forward = padded(bundles.out) * bundles.in, adjoint = padded(bundles.in) * bundles.out;
  return static_cast<double>(bundles.count) *
         (bundles.in <= picture_channels ? forward : (2 * forward + adjoint) / 3);
}

double direct_cost(const ConvGeometry& g) {
  const auto live_taps = [](const WindowAxis& axis) {
    return std::min(axis.kernel, axis.input + axis.span(axis.output) - axis.extent());
  };
  return filters_of(bundles_of(g)) * g.batch * g.output_plane() * live_taps(g.rows) * live_taps(g.columns);
}

double winograd_cost(const ConvGeometry& g) {
  constexpr double per_tile_and_channel = 250;  // to transform it
  constexpr double per_filter = 200;            // the same
  const int64_t side = 7 - g.rows.kernel;
  const double tiles = 1.0 * g.batch * ceil_div(g.rows.output, side) * ceil_div(g.columns.output, side);
  const double filters = filters_of(bundles_of(g));
  return tiles * (36 * filters + per_tile_and_channel * (padded(g.in_channels) + padded(g.out_channels))) +
         per_filter * filters;
}

double folded_cost(const ConvGeometry& g, int64_t size) {
  constexpr double per_folded_vector = 200, per_folded_weight = 50;
  const ConvGeometry folded = fold_geometry(g, size);
  const int64_t vectors =
      folded.in_channels / g.in_channels * ceil_div(g.in_channels, lanes_on(active_isa()));
  return winograd_cost(folded) + per_folded_vector * vectors * folded.batch * folded.input_plane() +
         per_folded_weight * folded.weight_count();
}

bool suits_planes(const ConvGeometry& g) {
  const int64_t lanes = lanes_on(active_isa());
  const auto meets_image = [](const WindowAxis& axis) {
    return axis.pad_before < axis.extent() && axis.dilation == 1;
  };
  return g.groups == 1 && g.in_channels <= picture_channels && g.taps() > 1 && g.columns.stride == 1 &&
         2 * std::max(g.in_channels, g.out_channels) <= lanes && g.columns.output > lanes / 2 &&
         meets_image(g.rows) && meets_image(g.columns);
}

ConvAlgorithm choose_algorithm(const ConvGeometry& g) {
  using enum ConvAlgorithm;
  if (g.groups == g.in_channels && g.groups == g.out_channels) return depthwise;
  if (!is_winograd_enabled() || suits_planes(g) || g.taps() == 1 || g.rows.dilation != 1 ||
      g.columns.dilation != 1)
    return direct;
  const int64_t size = g.rows.kernel;
  if (g.rows.stride == 1 && g.columns.stride == 1 && g.columns.kernel == size && size >= 3 && size <= 5)
    return winograd_cost(g) < direct_cost(g) ? winograd : direct;
  return g.groups == 1 && folded_cost(g, best_folded_size(g)) < direct_cost(g) ? folded : direct;
}

}  // namespace

ConvPlan::ConvPlan(const ConvGeometry& shapes) : ConvPlan(shapes, choose_algorithm(shapes)) {}

ConvPlan::ConvPlan(const ConvGeometry& shapes, ConvAlgorithm chosen)
    : geometry(shapes),
      bundles(chosen == ConvAlgorithm::depthwise ? Bundles{shapes.groups} : bundles_of(shapes)),
      algorithm(chosen),
      prefers_planes(chosen == ConvAlgorithm::direct && suits_planes(shapes)) {}

int64_t best_folded_size(const ConvGeometry& g) {
  return std::min({3, 4, 5}, [&](int64_t a, int64_t b) { return folded_cost(g, a) < folded_cost(g, b); });
}

std::string_view to_string(ConvAlgorithm algorithm) {
  constexpr std::array<std::string_view, 4> names = {"depthwise", "direct", "Winograd", "folded Winograd"};
  return names.at(static_cast<std::size_t>(algorithm));
}

}  // namespace reelgrad::kernels

void reelgrad::set_winograd_enabled(bool enabled) { kernels::winograd_switch() = enabled; }
bool reelgrad::is_winograd_enabled() { return kernels::winograd_switch(); }

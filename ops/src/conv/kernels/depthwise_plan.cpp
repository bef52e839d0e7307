#include "ops/src/conv/kernels/depthwise_plan.h"

namespace reelgrad::kernels {
namespace {

using detail::ceil_div;

/// The ring and two buffers of this many floats fit a 32 KiB L1.
constexpr int64_t floats_at_once = 2048;
/// A block of each tensor and the next, which is being fetched, fit a 512 KiB L2.
constexpr int64_t most_block_floats = 16 << 10;
/// A block pays for loading its weights and for adding up its sums.
constexpr int64_t fewest_block_pixels = 128;

/// Of the source or of the target, whichever has more.
int64_t pixels_per_row(const GatherAxis& rows, const GatherAxis& columns) {
  return std::max(rows.step * columns.source, rows.phases * columns.target);
}

int64_t rows_per_block(const ConvGeometry& g, const GatherAxis& rows, const GatherAxis& columns,
                       int64_t lanes) {
  const int64_t row = pixels_per_row(rows, columns), all = g.batch * rows.positions() * row;
  const int64_t pixels = std::clamp(all * ceil_div(g.groups, lanes) / (2 * enough_tasks), fewest_block_pixels,
                                    most_block_floats / lanes);
  // Strips load the rows between them twice, so they are several times as high as those.
  constexpr int64_t rows_per_shared_row = 6;
  return std::max({pixels / row, rows_per_shared_row * (rows.extent - rows.step) / rows.step, int64_t{1}});
}

}  // namespace

GatherAxis::GatherAxis(const WindowAxis& axis, bool adjoint)
    : source(adjoint ? axis.output : axis.input),
      target(adjoint ? axis.input : axis.output),
      step(adjoint ? 1 : axis.stride),
      phases(adjoint ? axis.stride : 1),
      taps(phases),
      first(adjoint ? -ceil_div(std::max<int64_t>(0, axis.extent() - 1 - axis.pad_before), axis.stride)
                    : -axis.pad_before) {
  for (int64_t phase = 0; phase < phases; ++phase) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t offset = axis.position(0, tap);
      if (adjoint && (phase - offset) % axis.stride != 0) continue;
      taps[phase].push_back({tap, (adjoint ? (phase - offset) / axis.stride : offset) - first});
      extent = std::max(extent, taps[phase].back().shift + 1);
    }
  }
}

DepthwisePlan::DepthwisePlan(const ConvGeometry& g, bool adjoint, int64_t lanes)
    : rows(g.rows, adjoint),
      columns(g.columns, adjoint),
      images(g.batch, rows_per_block(g, rows, columns, lanes) / rows.positions()),
      strips(rows.positions(), rows_per_block(g, rows, columns, lanes)),
      rows_at_once(Cut(strips.size, floats_at_once / lanes / pixels_per_row(rows, columns)).size) {
  const int64_t ring_height = std::min(rows.span(rows_at_once), rows.source);
  const int64_t phase_width =
      ceil_div(std::max(columns.span(columns.positions()), columns.source - columns.first), columns.step);
  const int64_t pitch = columns.step * phase_width * lanes;
  const auto column_offset = [&](int64_t padded) {
    return (padded % columns.step * phase_width + padded / columns.step) * lanes;
  };
  ring_size = ring_height * pitch;
  flat_size =
      std::max(ring_height * columns.source, rows.targets({0, rows_at_once}).size() * columns.target) * lanes;
  for (int64_t i = 0; i < rows.source; ++i) ring_rows.push_back(i % ring_height * pitch);
  for (int64_t j = 0; j < columns.source; ++j) ring_columns.push_back(column_offset(j - columns.first));

  std::vector<std::vector<Tap>> row_taps(columns.phases);
  for (int64_t phase = 0; phase < columns.phases; ++phase) {
    for (const GatherAxis::Tap& j : columns.taps[phase])
      row_taps[phase].push_back({j.index * lanes, column_offset(j.shift)});
  }
  list_starts.push_back(0);
  for (int64_t target_row = 0; target_row < rows.target; ++target_row) {
    const int64_t top = rows.first + target_row / rows.phases * rows.step;
    for (const std::vector<Tap>& along_row : row_taps) {
      for (const GatherAxis::Tap& i : rows.taps[target_row % rows.phases]) {
        if (top + i.shift < 0 || top + i.shift >= rows.source) continue;
        for (const Tap& j : along_row)
          taps.push_back({i.index * g.columns.kernel * lanes + j.weight, ring_rows[top + i.shift] + j.pixel});
      }
      list_starts.push_back(std::ssize(taps));
    }
  }
}

}  // namespace reelgrad::kernels

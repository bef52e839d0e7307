#include "ops/src/fusion/kernels/stencil.h"

namespace reelgrad::kernels {

using detail::Range;

constexpr int64_t column_unit = 8;  // kernels take up to this many results at a time

StencilAxis::StencilAxis(const WindowAxis& window, bool adjoint)
    : sources(adjoint ? window.output : window.input),
      results(adjoint ? window.input : window.output),
      cells(adjoint ? detail::ceil_div(results, window.stride) : results),
      source_step(adjoint ? 1 : window.stride),
      result_step(adjoint ? window.stride : 1) {
  for (int64_t tap = 0; tap < window.kernel; ++tap) {
    int64_t offset = window.position(0, tap), first = 0;
    if (offset >= window.input || window.position(window.output - 1, tap) < 0) continue;
    if (result_step > 1) first = (offset % result_step + result_step) % result_step;
    if (adjoint) offset = result_step > 1 ? (first - offset) / result_step : -offset;
    if (first >= results) continue;
    auto phase = std::ranges::find(phases, first, &Phase::first);
    if (phase == phases.end()) phase = phases.insert(phase, {first, {}});
    phase->taps.push_back({tap, offset});
  }
}

void StencilAxis::lay_out(int64_t most_cells) {
  int64_t lowest = INT64_MAX, highest = INT64_MIN, taps = 0;
  for (const Phase& phase : phases) {
    for (const Tap& tap : phase.taps)
      lowest = std::min(lowest, tap.offset), highest = std::max(highest, tap.offset), ++taps;
  }
  if (taps == 0) return;
  size = (most_cells - 1) * source_step + highest - lowest + 1;
  const bool is_one_strip = size <= taps * most_cells;
  if (is_one_strip) {
    strips = {{0, lowest}}, cell_step = source_step, overhang = highest - lowest;
  } else {
    size = taps * most_cells, strip_step = source_step;
  }
  for (Phase& phase : phases) {
    for (Tap& tap : phase.taps) {
      if (!is_one_strip) strips.push_back({std::ssize(strips) * most_cells, tap.offset});
      tap.offset = is_one_strip ? tap.offset - lowest : strips.back().place;
    }
  }
}

Stencil::Stencil(int64_t batch, const WindowAxis& row_windows, const WindowAxis& column_windows, bool adjoint,
                 int64_t most_results)
    : rows(row_windows, adjoint),
      columns(column_windows, adjoint),
      blocks(batch, rows.cells, columns.cells,
             std::max<int64_t>(most_results / (rows.result_step * columns.result_step), 1), column_unit) {
  rows.lay_out(blocks.rows.size);
  columns.lay_out(blocks.columns.size);
  for (const StencilAxis::Phase& down : rows.phases) {
    for (const StencilAxis::Phase& across : columns.phases) {
      Phase& phase = phases.emplace_back(Phase{down.first, across.first, std::ssize(across.taps), {}, {}});
      phase.taps.reserve(down.taps.size() * across.taps.size());
      phase.offsets.reserve(phase.taps.capacity());
      for (const StencilAxis::Tap& row : down.taps) {
        for (const StencilAxis::Tap& column : across.taps) {
          phase.taps.push_back(row.index * column_windows.kernel + column.index);
          phase.offsets.push_back(row.offset * columns.size + column.offset);
        }
      }
      live_taps += std::ssize(phase.taps);
    }
  }
  has_idle_results = std::ssize(phases) < std::min(rows.result_step, rows.results) *
                                              std::min(columns.result_step, columns.results);
}

Range Stencil::sources_of(const Block& cells) const {
  const auto reach = [](const StencilAxis& axis, Range some) {
    if (axis.strips.size() != 1)
      return Range{some.begin * axis.source_step, some.begin * axis.source_step + 1};
    const int64_t first = some.begin * axis.source_step + axis.strips[0].offset;
    return Range{std::clamp<int64_t>(first, 0, axis.sources - 1),
                 std::clamp<int64_t>(first + (some.size() - 1) * axis.source_step + axis.overhang + 1, 1,
                                     axis.sources)};
  };
  const Range down = reach(rows, cells.rows), across = reach(columns, cells.columns);
  return {(cells.images.begin * rows.sources + down.begin) * columns.sources + across.begin,
          ((cells.images.end - 1) * rows.sources + down.end - 1) * columns.sources + across.end};
}

Range Stencil::results_of(const Block& cells) const {
  const Range down = rows.results_of(cells.rows), across = columns.results_of(cells.columns);
  return {(cells.images.begin * rows.results + down.begin) * columns.results + across.begin,
          ((cells.images.end - 1) * rows.results + down.end - 1) * columns.results + across.end};
}

}  // namespace reelgrad::kernels

#include "ops/src/pool/kernels/max_pool_lanes.h"

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/pool/kernels/max_pool_lanes.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/band-inl.h"
#include "ops/src/kernels/channels_last-inl.h"
#include "ops/src/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// Calls `body(band, part, block, positions, spare, other_spare)` for each block of results and of channels.
/// `positions` has `position(row, column)` of each result, and each spare has room for them all.
template <class Position, class Body>
void for_each_block(const Stencil& stencil, int64_t parts, int64_t channels, float padding,
                    const Position& position, const Body& body) {
  const Cut groups(blocks_of(channels), ceil_div(4 * page_floats * parts, stencil.all_results() * lanes));
  parallel_for(parts * groups.count, [&](int64_t task) {
    const int64_t part = task / groups.count, size = stencil.block_results();
    Band band(stencil, BandLayout(stencil), 2, padding);
    const Scratch<float> memory(2 * size * lanes);
    const Scratch<decltype(position(0, 0))> positions(size);
    for (auto [index, end] = even_part(stencil.blocks.count(), parts, part); index < end; ++index) {
      band.move_to(stencil.blocks[index]);
      const auto& [images, rows, columns] = band.results();
      for (int64_t n = 0, i = 0; n < images.size(); ++n) {
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          for (int64_t x = columns.begin; x < columns.end; ++x) positions[i++] = position(y, x);
        }
      }
      for (auto [block, last] = groups[task % groups.count]; block < last; ++block)
        body(band, part, block, positions.data(), memory.data(), memory.data() + size * lanes);
    }
  });
}

/// Where a window starts in its plane, and how far from there its first tap that is not padding lies.
struct WindowStart {
  float start, first_inside;
};

}  // namespace

void max_pool_lanes(const WindowAxis& rows, const WindowAxis& columns, const Input& x, const Output& y,
                    const Images& winners) {
  const ChannelLayout& layout = y.to.layout;
  const Stencil stencil(layout.batch, rows, columns, false,
                        std::max(l1_floats / 2 / lanes / (rows.stride * columns.stride),
                                 std::min<int64_t>(3 * columns.output, 256)));
  const Stencil::Phase& phase = stencil.phases[0];
  std::vector<float> distances(phase.taps.size());
  std::ranges::transform(phase.taps, distances.begin(), [&](int64_t tap) {
    const int64_t row = tap / columns.kernel * rows.dilation,
                  column = tap % columns.kernel * columns.dilation;
    return static_cast<float>(row * columns.input + column);
  });
  const auto skipped = [](const WindowAxis& axis, int64_t i) {
    return axis.position(i) >= 0 ? 0 : axis.first_inside(i) - axis.position(i);
  };
  const auto start_of = [&](int64_t i, int64_t j) {
    return WindowStart{static_cast<float>(rows.position(i) * columns.input + columns.position(j)),
                       static_cast<float>(skipped(rows, i) * columns.input + skipped(columns, j))};
  };
  const int64_t parts = parts_for(x.source.layout.pixels(), stencil.blocks.count());
  const Output to_winners = {.to = winners};
  const Writer writer(y, layout, parts), winner_writer(to_winners, layout, parts);
  for_each_block(stencil, parts, layout.channels, lowest<float>, start_of,
                 [&](const Band& band, int64_t part, int64_t block, const WindowStart* starts, float* spare,
                     float* other_spare) {
                   band.read(x, block, 0);
                   float *const values = band.place(writer, block, spare), *const positions =
                                                                               band.place(winner_writer,
                                                                                          block, other_spare);
                   const int64_t taps = stencil.live_taps, *const offsets = phase.offsets.data();
                   const auto [count, reads, writes, row_length] = band.places(0);
                   for (int64_t i = 0; i < count; ++i) {
                     const float* const window = band.slot(0) + reads[i];
                     Floats best = splat(lowest<float>), distance = splat(starts[i].first_inside);
                     for (int64_t t = 0; t < taps; ++t) {
                       const Floats value = load(window + offsets[t] * lanes);
                       const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
                       best = hn::IfThenElse(wins, value, best);
                       distance = hn::IfThenElse(wins, splat(distances[t]), distance);
                     }
                     store(best, values + i * lanes);
                     store(distance + splat(starts[i].start), positions + i * lanes);
                   }
                   band.write(writer, part, block, values);
                   if (winners) band.write(winner_writer, part, block, positions);
                 });
  writer.finish();
}

void scatter_in_lanes(const WindowAxis& rows, const WindowAxis& columns, const Input& dy,
                      const Images& winners, const Output& dx) {
  const ChannelLayout& layout = dx.to.layout;
  const Stencil stencil(layout.batch, rows, columns, true,
                        std::max(l1_floats / 2 / lanes, std::min<int64_t>(4 * columns.input, 1024)));
  const int64_t parts = parts_for(layout.pixels(), stencil.blocks.count());
  const Writer writer(dx, layout, parts, Run().ahead);
  for_each_block(
      stencil, parts, layout.channels, 0,
      [&](int64_t i, int64_t j) { return static_cast<float>(i * columns.input + j); },
      [&](const Band& band, int64_t part, int64_t block, const float* positions, float* values, float*) {
        band.read(dy, block, 0);
        band.read({winners}, block, 1);
        if (stencil.has_idle_results) fill_vectors(values, band.results().cells(), zero());
        const float *const gradients = band.slot(0), *const chosen = band.slot(1);
        for (std::size_t phase = 0; phase < stencil.phases.size(); ++phase) {
          const auto [count, reads, writes, row_length] = band.places(phase);
          bool is_first = true;
          for (const int64_t offset : stencil.phases[phase].offsets) {
            for (int64_t i = 0; i < count; ++i) {
              const int64_t at = reads[i] + offset * lanes;
              const auto won =
                  hn::Eq(load(chosen + at), splat(positions[static_cast<uint64_t>(writes[i]) / lanes]));
              const Floats part_won = hn::IfThenElseZero(won, load(gradients + at));
              store(is_first ? part_won : part_won + load(values + writes[i]), values + writes[i]);
            }
            is_first = false;
          }
        }
        band.write(writer, part, block, values);
      });
  writer.finish();
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

void max_pool_lanes(const WindowAxis& rows, const WindowAxis& columns, const Input& x, const Output& y,
                    const Images& winners) {
  REELGRAD_DISPATCH(max_pool_lanes)(rows, columns, x, y, winners);
}

void scatter_in_lanes(const WindowAxis& rows, const WindowAxis& columns, const Input& dy,
                      const Images& winners, const Output& dx) {
  REELGRAD_DISPATCH(scatter_in_lanes)(rows, columns, dy, winners, dx);
}

}  // namespace reelgrad::kernels
#endif

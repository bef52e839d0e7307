#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/fusion/kernels/band.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/band-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

Band::Band(const Stencil& stencil, BandLayout layout, int64_t slots, float padding)
    : stencil_(stencil),
      layout_(layout),
      slots_(slots),
      padding_(padding),
      memory_(slots * layout.pitch),
      lists_(2 * stencil.block_results()),
      rows_(stencil.rows.strips.size()),
      columns_(stencil.columns.strips.size()),
      places_(stencil.phases.size()) {}

/// Returns whether the places are the same as before.
bool Band::find_pieces(const StencilAxis& axis, Range cells, std::vector<Piece>& pieces) {
  const int64_t count = (cells.size() - 1) * axis.cell_step + axis.overhang + 1, step = axis.strip_step;
  bool is_unchanged = true;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const int64_t first = cells.begin * axis.source_step + axis.strips[i].offset;
    const auto reaching = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position - first, 0);
      return std::min(count, step == 1 ? distance : ceil_div(distance, step));
    };
    const Range inside = {reaching(0), reaching(axis.sources)},
                places = shifted(inside, axis.strips[i].place);
    is_unchanged &= places.begin == pieces[i].places.begin && places.end == pieces[i].places.end;
    pieces[i] = {places, first + inside.begin * step};
  }
  return is_unchanged;
}

void Band::move_to(const Block& cells) {
  const bool same_rows = find_pieces(stencil_.rows, cells.rows, rows_),
             same_columns = find_pieces(stencil_.columns, cells.columns, columns_);
  if (!std::exchange(is_padded_, true) || !same_rows || !same_columns) pad();
  const Block before = std::exchange(results_, {cells.images, stencil_.rows.results_of(cells.rows),
                                                stencil_.columns.results_of(cells.columns)});
  first_result_ = stencil_.results_of(cells).begin;
  if (before.images.size() != results_.images.size() || before.rows.size() != results_.rows.size() ||
      before.columns.size() != results_.columns.size())
    list_places();
}

void Band::pad() const {
  if (layout_.has_planes) return void(std::fill_n(slot(0), slots_ * layout_.pitch, padding_));
  const int64_t height = stencil_.rows.size, width = stencil_.columns.size;
  // Calls `fill(places)` for what lies around the pieces.
  const auto around = [](const std::vector<Piece>& pieces, int64_t size, const auto& fill) REELGRAD_INLINE {
    int64_t from = 0;
    for (const Piece& piece : pieces) fill(Range{std::exchange(from, piece.places.end), piece.places.begin});
    fill(Range{from, size});
  };
  const Floats padding = splat(padding_);
  for (int64_t index = 0; index < slots_; ++index) {
    for (int64_t n = 0; n < stencil_.blocks.images.size; ++n) {
      float* const image = slot(index) + n * height * width * lanes;
      around(rows_, height, [&](Range rows) REELGRAD_INLINE {
        fill_vectors(image + rows.begin * width * lanes, rows.size() * width, padding);
      });
      around(columns_, width, [&](Range columns) REELGRAD_INLINE {
        for (int64_t column = columns.begin; column < columns.end; ++column) {
          for (int64_t row = 0; row < height; ++row) store(padding, image + (row * width + column) * lanes);
        }
      });
    }
  }
}

void Band::list_places() {
  const StencilAxis &down = stencil_.rows, &across = stencil_.columns;
  const int64_t height = results_.rows.size(), width = results_.columns.size();
  int64_t *reads = lists_.data(), *writes = reads + stencil_.block_results();
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Stencil::Phase& phase = stencil_.phases[i];
    int64_t count = 0;
    for (int64_t n = 0; n < results_.images.size(); ++n) {
      for (int64_t y = phase.first_row, row = n * down.size; y < height;
           y += down.result_step, row += down.cell_step) {
        for (int64_t x = phase.first_column, at = row * across.size; x < width;
             x += across.result_step, at += across.cell_step) {
          reads[count] = at * layout_.pixel;
          writes[count++] = ((n * height + y) * width + x) * lanes;
        }
      }
    }
    places_[i] = {count, reads, writes,
                  across.result_step == 1
                      ? width
                      : ceil_div(width - phase.first_column + across.result_step, across.result_step) - 1};
    reads += count, writes += count;
  }
}

void Band::read(const Input& in, Range channels) const {
  if (!layout_.has_planes) {
    const Range blocks = blocks_of(channels);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) read(in, block, block - blocks.begin, 0);
    return;
  }
  const StencilAxis &down = stencil_.rows, &across = stencil_.columns;
  for (int64_t n = 0; n < results_.images.size(); ++n) {
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      const float* const plane =
          in.source.plain +
          ((results_.images.begin + n) * in.source.layout.channels + c) * in.source.layout.plane;
      for (const Piece& rows : rows_) {
        for (const Piece& columns : columns_) {
          const int64_t count = columns.places.size();
          for (int64_t i = 0; i < rows.places.size() && count > 0; ++i) {
            const float* const from =
                plane + (rows.position + i * down.strip_step) * across.sources + columns.position;
            float* const to = slot(c - channels.begin) +
                              (n * down.size + rows.places.begin + i) * across.size + columns.places.begin;
            if (across.strip_step == 1) copy_row(to, from, count);
            for (int64_t j = 0; across.strip_step > 1 && j < count; ++j) to[j] = from[j * across.strip_step];
          }
        }
      }
    }
  }
}

void Band::read(const Input& in, int64_t block, int64_t index, int64_t ahead, int64_t first) const {
  const StencilAxis &down = stencil_.rows, &across = stencil_.columns;
  const int64_t row = across.size * lanes;
  for (const Piece& rows : rows_) {
    for (const Piece& columns : columns_) {
      if (rows.places.size() == 0 || columns.places.size() == 0) continue;
      HWY_NAMESPACE::read(
          in, block,
          {(results_.images.begin * down.sources + rows.position) * across.sources + columns.position - first,
           columns.places.size(), rows.places.size(), down.strip_step * across.sources,
           results_.images.size(), across.strip_step, ahead},
          {slot(index) + rows.places.begin * row + columns.places.begin * lanes, row, down.size * row});
    }
  }
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

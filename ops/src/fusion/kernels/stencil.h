#pragma once

// The geometry of an op whose results each read a window of a source: convolutions and max pooling, and their
// input gradients. A kernel copies what a block of results reads into a padded *band*. There, the place that
// a result reads through a tap is the sum of two offsets from two lists, whatever the stride and dilation.
//
// In an input gradient, a stride of s makes s kinds of result along an axis, its *phases*, each with taps of
// its own. A *cell* has one result of each phase.

#include <vector>

#include "ops/src/kernels/tiling.h"
#include "ops/src/kernels/window_axis.h"

namespace reelgrad::kernels {

struct StencilAxis {
  struct Tap {
    int64_t index;   // in the filter
    int64_t offset;  // of what it reads: first in the source, from the cell's start, and then in the band
  };
  struct Phase {
    int64_t first;  // result
    std::vector<Tap> taps;
  };
  /// From `place` on, the band has the source's positions from `offset` after the first cell's start.
  struct Strip {
    int64_t place, offset;
  };

  /// It leaves out the taps that read only padding, and the phases that have none.
  StencilAxis(const WindowAxis& window, bool adjoint);
  /// Lays out the band for blocks of up to `most_cells`.
  void lay_out(int64_t most_cells);
  detail::Range results_of(detail::Range some_cells) const {
    return {some_cells.begin * result_step, std::min(results, some_cells.end * result_step)};
  }

  int64_t sources, results, cells;
  int64_t source_step, result_step;  // from cell to cell
  std::vector<Phase> phases;

  /// One for all that the block spans or, where that would be mostly unread, one for each tap.
  std::vector<Strip> strips;
  int64_t strip_step = 1;  // between a strip's positions
  int64_t cell_step = 1;   // in the band
  int64_t overhang = 0;    // of a strip, past the start of its last cell
  int64_t size = 0;        // of the band
};

struct Stencil {
  struct Phase {
    int64_t first_row, first_column;
    int64_t width;                 // taps in a row
    std::vector<int64_t> taps;     // their numbers in the filter
    std::vector<int64_t> offsets;  // of what they read in the band, in pixels
  };

  /// With `adjoint`, the results are the input's gradient. Blocks have up to about `most_results`.
  Stencil(int64_t batch, const WindowAxis& row_windows, const WindowAxis& column_windows, bool adjoint,
          int64_t most_results);

  int64_t band_pixels() const { return blocks.images.size * rows.size * columns.size; }
  int64_t block_results() const {
    return blocks.images.size * rows.results_of(blocks.rows[0]).size() *
           columns.results_of(blocks.columns[0]).size();
  }
  int64_t all_results() const { return blocks.images.total * rows.results * columns.results; }
  /// From the first pixel of the batch that a block of cells reads, or writes, to the last.
  detail::Range sources_of(const Block& cells) const;
  detail::Range results_of(const Block& cells) const;

  StencilAxis rows, columns;
  Tiling blocks;  // of cells
  std::vector<Phase> phases;
  int64_t live_taps = 0;
  bool has_idle_results;  // which read nothing, and are zero
};

}  // namespace reelgrad::kernels

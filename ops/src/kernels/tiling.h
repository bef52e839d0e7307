#pragma once

#include <algorithm>

#include "core/src/arithmetic.h"

namespace reelgrad::kernels {

/// Tasks enough for a large machine. Where the cut decides what is summed together, it cannot follow the
/// real number of threads.
inline constexpr int64_t enough_tasks = 32;

/// Into how many pieces, up to `most`, to cut each of `tasks` equal tasks so that `threads` threads are
/// evenly busy. For cuts that no sum spans, and that cost some repeated work.
inline int64_t cuts_to_fill(int64_t threads, int64_t tasks, int64_t most) {
  const auto turns = [&](int64_t cuts) {
    return static_cast<double>(detail::ceil_div(tasks * cuts, threads)) / static_cast<double>(cuts);
  };
  constexpr double worthwhile = 0.9;
  int64_t best = 1;
  for (int64_t cuts = 2; cuts <= std::min(most, threads); ++cuts) {
    if (turns(cuts) < worthwhile * turns(best)) best = cuts;
  }
  return best;
}

inline detail::Range shifted(detail::Range range, int64_t by) { return {range.begin + by, range.end + by}; }

/// [0, total) in pieces of one size, at most `most` and a multiple of `unit`, with a last that may be
/// shorter.
struct Cut {
  Cut(int64_t whole, int64_t most, int64_t unit = 1)
      : total(whole),
        size(std::min(
            whole,
            detail::round_up(detail::ceil_div(whole, detail::ceil_div(whole, std::max(most, unit))), unit))),
        count(detail::ceil_div(whole, size)) {}

  detail::Range operator[](int64_t i) const { return {i * size, std::min(total, (i + 1) * size)}; }

  int64_t total;
  int64_t size;
  int64_t count;
};

/// A part of a batch of grids: some whole grids, or whole rows of one, or a piece of one row.
struct Block {
  detail::Range images;
  detail::Range rows;
  detail::Range columns;

  int64_t cells() const { return images.size() * rows.size() * columns.size(); }
};

/// Cuts [images, rows, columns] into blocks of at most about `cells` cells.
struct Tiling {
  Tiling(int64_t image_count, int64_t row_count, int64_t column_count, int64_t cells, int64_t column_unit = 1)
      : images(image_count, cells / (row_count * column_count)),
        rows(row_count, cells / column_count),
        columns(column_count, cells, column_unit) {}

  int64_t count() const { return images.count * count_per_image(); }
  int64_t count_per_image() const { return rows.count * columns.count; }
  int64_t most_cells() const { return images.size * rows.size * columns.size; }
  Block operator[](int64_t i) const {
    return {images[i / count_per_image()], rows[i / columns.count % rows.count], columns[i % columns.count]};
  }

  Cut images;
  Cut rows;
  Cut columns;
};

}  // namespace reelgrad::kernels

#include <array>
#include <utility>

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/product.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

// A panel of B this deep stays in L1 while a block of A this high, from L2, passes over it.
constexpr int64_t depth_block = panel_width > 16 ? 128 : 256;
constexpr int64_t row_block = 192;
constexpr int64_t floats_of_b_in_l1 = 4096;  // half of it, for products that are shallower than a block
/// About what a core can have in flight, and what arrives while a deep tile is computed.
constexpr int64_t most_lines_at_once = lanes >= 16 ? 32 : 16;

/// A tile one vector wide needs 8 sums to hide the latency of the multiply-add.
constexpr int tallest_tile(int vectors) { return vectors == 1 ? 8 : 6; }

HWY_NOINLINE void finish_narrow_row(const float* sums, float* c, int64_t columns, bool accumulate) {
  for_vectors<float>(columns, [&](int64_t i, auto width) {
    store(accumulate ? hn::Add(load(sums + i), load(c + i, width)) : load(sums + i), c + i, width);
  });
}

/// One tile of C, in registers for the whole depth.
template <int Rows, int Vectors>
HWY_INLINE void multiply_tile(const Product& p, int64_t row, const float* const (&a)[Rows], const float* b,
                              float* c, int64_t a_ahead) {
  if (p.lookahead != nullptr) {
    // The lines that the tile writes, and one for each `vectors_per_line` vectors of B that it reads.
    constexpr int64_t vectors_per_line = lanes >= 16 ? 4 : 8;
    p.lookahead->fetch(
        std::min(ceil_div(lanes * Rows * Vectors, line_floats) + p.depth * Vectors / vectors_per_line,
                 most_lines_at_once));
  }
  for (int m = 0; m < Rows && p.c_is_cold; ++m) prefetch(c + p.c_rows[row + m], Vectors * lanes);
  Floats sums[Rows][Vectors];
  REELGRAD_UNROLL
  for (int m = 0; m < Rows; ++m) {
    const Floats start = p.row_bias != nullptr ? splat(p.row_bias[row + m]) : zero();
    REELGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[m][v] = start;
  }

  const int64_t* b_row = p.b_rows;
  const int64_t* const b_end = b_row + p.depth;
  int64_t along_a = 0;
  do {
    const int64_t* stretch_end = b_end;
    if (a_ahead != 0) {
      stretch_end = b_row + std::min(line_floats, b_end - b_row);
      REELGRAD_UNROLL
      for (int m = 0; m < Rows; ++m) prefetch_past(a[m], along_a + a_ahead);
    }
    do {
      Floats right[Vectors];
      REELGRAD_UNROLL
      for (int v = 0; v < Vectors; ++v) right[v] = load(b + *b_row + v * lanes);
      REELGRAD_UNROLL
      for (int m = 0; m < Rows; ++m) {
        const Floats left = splat(a[m][along_a]);
        REELGRAD_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[m][v] = hn::MulAdd(left, right[v], sums[m][v]);
      }
      along_a += p.a_step;
    } while (++b_row != stretch_end);
  } while (b_row != b_end);

  const int64_t* const c_rows = p.c_rows + row;
  const auto for_each_sum = [&](auto finish) REELGRAD_INLINE {
    REELGRAD_UNROLL
    for (int m = 0; m < Rows; ++m) {
      float* const c_row = c + c_rows[m];
      REELGRAD_UNROLL
      for (int v = 0; v < Vectors; ++v) finish(sums[m][v], c_row + v * lanes, m * Vectors + v);
    }
  };
  if (p.columns < Vectors * lanes) {
    HWY_ALIGN float spilled[Rows * Vectors * lanes];
    for_each_sum([&](Floats sum, float*, int i) REELGRAD_INLINE { store(sum, spilled + i * lanes); });
    for (int m = 0; m < Rows; ++m)
      finish_narrow_row(spilled + m * Vectors * lanes, c + c_rows[m], p.columns, p.accumulate);
  } else if (p.accumulate) {
    for_each_sum([](Floats sum, float* to, int) REELGRAD_INLINE { store(hn::Add(sum, load(to)), to); });
  } else {
    for_each_sum([](Floats sum, float* to, int) REELGRAD_INLINE { store(sum, to); });
  }
}

/// Computes `tiles` rows of tiles from `first_row` on, for a product of whole panels or of one narrow one.
template <int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const Product& p, int64_t first_row, int64_t tiles) {
  for (int64_t row = first_row; row < first_row + tiles * Rows; row += Rows) {
    const float* a[Rows];
    REELGRAD_UNROLL
    for (int m = 0; m < Rows; ++m) a[m] = p.a + p.a_rows[row + m];
    const float* b = p.b;
    const int64_t a_ahead = p.a_is_cold && p.rows > 1 ? Rows * (p.a_rows[1] - p.a_rows[0]) : 0;
    for (int64_t column = 0; column < p.columns; column += panel_width, b += p.b_panel_stride) {
      multiply_tile<Rows, Vectors>(p, row, a, b, p.c + column, column == 0 ? a_ahead : 0);
    }
  }
}

template <int Vectors, int... Heights>
HWY_INLINE void multiply_panel(const Product& panel, Range rows, std::integer_sequence<int, Heights...>) {
  static constexpr std::array by_height = {multiply_tiles<Heights + 1, Vectors>...};
  // Tiles of two neighbouring heights, because a last tile of one or two rows would leave the units idle.
  const int64_t tiles = ceil_div(rows.size(), tallest_tile(Vectors));
  const int64_t height = static_cast<unsigned>(rows.size()) / static_cast<unsigned>(tiles);
  const int64_t taller = rows.size() - height * tiles;
  if (taller > 0) by_height[height](panel, rows.begin, taller);
  by_height[height - 1](panel, rows.begin + taller * (height + 1), tiles - taller);
}

template <int Vectors = tile_vectors>
HWY_INLINE void multiply_panel(const Product& panel, Range rows) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * lanes) return multiply_panel<Vectors - 1>(panel, rows);
  }
  multiply_panel<Vectors>(panel, rows, std::make_integer_sequence<int, tallest_tile(Vectors)>());
}

}  // namespace

void multiply(const Product& product) {
  Product panel = product;
  for (int64_t k = 0; k < product.depth; k += panel.depth) {
    // The last block may be half as deep again, rather than be followed by a shallow one.
    panel.depth = product.depth - k <= depth_block * 3 / 2 ? product.depth - k : depth_block;
    const int64_t panels_in_l1 = std::max<int64_t>(1, floats_of_b_in_l1 / panel_width / panel.depth);
    panel.a = product.a + k * product.a_step;
    panel.b_rows = product.b_rows + k;
    for (int64_t row = 0; row < product.rows; row += row_block) {
      for (int64_t column = 0; column < product.columns; column += panel.columns) {
        const int64_t left = product.columns - column;
        panel.columns = left < panel_width ? left : std::min(left / panel_width, panels_in_l1) * panel_width;
        // A last panel of one vector would be bound by its loads, so it takes a vector from the one before.
        if (tile_vectors > 2 && product.b_panel_stride == panel_width && left > panel_width &&
            left <= panel_width + lanes)
          panel.columns -= lanes;
        panel.b = product.b + column / panel_width * product.b_panel_stride + column % panel_width;
        panel.a_is_cold = product.a_is_cold && column == 0;
        panel.c = product.c + column;
        multiply_panel(panel, {row, std::min(product.rows, row + row_block)});
      }
    }
    panel.row_bias = nullptr;
    panel.accumulate = true;
    panel.c_is_cold = false;
  }
}

void multiply_weights(Product product) {
  constexpr int64_t most_in_l1 = 4096, longest_plain_step = 256;
  product.a_is_cold = product.a_step == 1 && product.rows * product.depth > most_in_l1;
  if (product.a_step <= longest_plain_step) return multiply(product);
  // Longer steps defeat the hardware's fetching, and are often a power of two that uses few cache sets.
  const auto [lowest, highest] = std::minmax_element(product.a_rows, product.a_rows + product.rows);
  const int64_t span = *highest - *lowest + 1, pitch = spread_pitch(span);
  const Scratch<float> copy(std::min(product.depth, depth_block) * pitch);
  const Scratch<int64_t> rows(product.rows);
  for (int64_t m = 0; m < product.rows; ++m) rows[m] = product.a_rows[m] - *lowest;
  Product piece = product;
  piece.a = copy.data(), piece.a_rows = rows.data(), piece.a_step = pitch;
  for (int64_t k = 0; k < product.depth; k += depth_block) {
    piece.depth = std::min(depth_block, product.depth - k);
    piece.b_rows = product.b_rows + k;
    for (int64_t i = 0; i < piece.depth; ++i) {
      constexpr int64_t rows_ahead = 4;
      const float* const from = product.a + *lowest + (k + i) * product.a_step;
      for (int64_t j = 0; j < span; j += line_floats) prefetch_past(from, rows_ahead * product.a_step + j);
      copy_row(copy.data() + i * pitch, from, span);
    }
    multiply(piece);
    piece.row_bias = nullptr;
    piece.accumulate = true;
    piece.c_is_cold = false;
  }
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

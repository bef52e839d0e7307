#include <array>
#include <cmath>
#include <utility>

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/product.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// The sums, a row of B and a value of A fit 16 registers, or 32. Eight sums hide a multiply-add's latency.
constexpr int tile_rows(Product::Form form, int vectors) {
  const bool has_32_registers = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON;
  const int rows = has_32_registers || vectors == 1 ? 8 : 12 / vectors;
  return form == Product::by_channels && rows == 8 && lanes == 4 ? 4 : rows;
}

/// sum += a * b. With `InPlace` the sum stays in its register, where in a tile that fills them all g++ would
/// move the sums about, and load an operand for each use.
template <bool InPlace>
HWY_INLINE void add_product(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (InPlace) {
    auto raw = sum.raw;
    asm("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    sum.raw = raw;
    return;
  }
#endif
  sum = hn::MulAdd(a, b, sum);
}

/// Some rows of C, slowly: each lane sums over its own group alone. Finite sums get the tile's bits.
HWY_NOINLINE void multiply_within_groups(const Product& p, Range rows) {
  const bool is_listed = p.form == Product::listed;
  const Floats lane = hn::Iota(Tag<float>(), 0);
  for (int64_t m = rows.begin; m < rows.end; ++m) {
    for (int64_t v = 0; v < p.vectors; ++v) {
      Floats sum = zero();
      for (int64_t k = 0; k < p.depth; ++k) {
        const float a =
            p.a[is_listed ? p.a_rows[m] + p.a_depths[k] : k / lanes * p.a_block + m * lanes + k % lanes];
        const Floats b = load(p.b + (is_listed ? v * p.b_block + k * p.b_step : (k * p.vectors + v) * lanes));
        const int64_t group = (p.groups.first_depth + k) / p.groups.depth;
        const int64_t first = group * p.groups.results - p.groups.first_result - v * lanes;
        const auto is_own = hn::And(lane >= splat(static_cast<float>(first)),
                                    lane < splat(static_cast<float>(first + p.groups.results)));
        sum = hn::IfThenElse(is_own, hn::MulAdd(splat(a), b, sum), sum);
      }
      float* const c = p.c[v] + (is_listed ? p.c_rows[m] : m * lanes);
      store(p.accumulate ? sum + load(c) : sum, c);
    }
  }
}

/// Computes `tiles` tiles of C from `row` on, each in registers for the whole depth.
template <Product::Form Form, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const Product& p, int64_t row, int64_t tiles, Lookahead& lookahead) {
  // Unless a tile of channels always lies within one block, each row needs a pointer.
  constexpr bool has_pointers =
      Form == Product::listed || (Form == Product::by_channels && lanes % tile_rows(Form, Vectors) != 0);
  constexpr int64_t stretch = Form == Product::by_pixels ? lanes : 16;
  constexpr int unrolled = Rows < tile_rows(Form, Vectors) || lanes == 1 ? 1
                           : Form == Product::listed                     ? 2
                                                                         : 4;
  const int64_t b_block = Form == Product::by_pixels ? lanes : p.b_block;
  const int64_t b_step = Form == Product::by_pixels ? Vectors * lanes
                         : Form == Product::listed  ? p.b_step
                                                    : lanes;
  for (; tiles > 0; --tiles, row += Rows) {
    const auto for_each_sum = [&](const auto& body) REELGRAD_INLINE {
      REELGRAD_UNROLL
      for (int m = 0; m < Rows; ++m) {
        const int64_t offset = Form == Product::listed      ? p.c_rows[row + m]
                               : Form == Product::by_pixels ? (row + m) * lanes
                                                            : (row + m) * p.c_step;
        REELGRAD_UNROLL
        for (int v = 0; v < Vectors; ++v) body(m, v, offset);
      }
    };
    Floats sums[Rows][Vectors];
    for_each_sum([&](int m, int v, int64_t offset) REELGRAD_INLINE {
      sums[m][v] = zero();
      if (Form == Product::by_channels && p.c_step > lanes && v * lanes % line_floats == 0)
        __builtin_prefetch(p.c[v] + offset);
    });

    const float* rows[Rows];
    REELGRAD_UNROLL
    for (int m = 0; m < Rows; ++m)
      rows[m] = !has_pointers
                    ? nullptr
                    : p.a + (Form == Product::listed ? p.a_rows[row + m]
                                                     : (row + m) / lanes * p.a_block + (row + m) % lanes);
    int64_t along = 0;
    const float* a =
        Form == Product::by_pixels ? p.a + row * lanes : p.a + row / lanes * p.a_block + row % lanes;
    const float* b = p.b;
    const int64_t* depths = p.a_depths;
    const auto step = [&]() REELGRAD_INLINE {
      Floats right[Vectors];
      REELGRAD_UNROLL
      for (int v = 0; v < Vectors; ++v) right[v] = load(b + v * b_block);
      REELGRAD_UNROLL
      for (int m = 0; m < Rows; ++m) {
        const Floats left = splat(has_pointers ? rows[m][Form == Product::listed ? *depths : along]
                                               : a[Form == Product::by_pixels ? m * lanes : m]);
        REELGRAD_UNROLL
        for (int v = 0; v < Vectors; ++v) add_product<(Vectors > 1)>(sums[m][v], left, right[v]);
      }
      b += b_step;
      if constexpr (Form == Product::listed) {
        ++depths;
      } else if constexpr (has_pointers) {
        along += lanes;
      } else {
        a += Form == Product::by_pixels ? 1 : lanes;
      }
    };
    for (int64_t left = p.depth; left > 0; left -= stretch) {
      int64_t steps = std::min(left, stretch);
      lookahead.advance(steps * Rows * Vectors);
      for (; steps >= unrolled; steps -= unrolled) {
        REELGRAD_UNROLL
        for (int i = 0; i < unrolled; ++i) step();
      }
      for (; unrolled > 1 && steps > 0; --steps) step();
      if (Form == Product::by_pixels && left > stretch) a += p.a_block - lanes;
    }

    if (Form != Product::by_channels && p.groups.depth > 0) {
      // An infinity or NaN in a row of A shows in every lane of that row of C.
      Floats total = zero();
      REELGRAD_UNROLL
      for (int m = 0; m < Rows; ++m) total = total + sums[m][0];
      if (!std::isfinite(hn::GetLane(total))) {
        multiply_within_groups(p, {row, row + Rows});
        continue;
      }
    }
    float* const c[] = {p.c[0], p.c[1], p.c[2]};
    if (p.accumulate)
      for_each_sum([&](int m, int v, int64_t offset)
                       REELGRAD_INLINE { sums[m][v] = sums[m][v] + load(c[v] + offset); });
    for_each_sum([&](int m, int v, int64_t offset) REELGRAD_INLINE { store(sums[m][v], c[v] + offset); });
  }
}

template <Product::Form Form, int Vectors>
void multiply_panel(const Product& p, Lookahead& lookahead) {
  constexpr int rows = tile_rows(Form, Vectors);
  static constexpr auto by_height = []<int... Heights>(std::integer_sequence<int, Heights...>) {
    return std::array{multiply_tiles<Form, Heights + 1, Vectors>...};
  }
  (std::make_integer_sequence<int, rows>());
  if (p.rows >= rows) by_height[rows - 1](p, 0, p.rows / rows, lookahead);
  if (const int64_t rest = p.rows % rows; rest > 0) by_height[rest - 1](p, p.rows - rest, 1, lookahead);
}

template <Product::Form Form>
constexpr std::array by_width = {multiply_panel<Form, 1>, multiply_panel<Form, 2>, multiply_panel<Form, 3>};

}  // namespace

void multiply(const Product& product, Lookahead& lookahead) {
  static constexpr std::array by_form = {by_width<Product::by_pixels>, by_width<Product::by_channels>,
                                         by_width<Product::listed>};
  by_form[product.form][product.vectors - 1](product, lookahead);
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

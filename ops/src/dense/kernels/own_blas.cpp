// Products without OpenBLAS: float32 on the convolutions' register tile, and float64 in plain loops.

#include "ops/src/dense/kernels/blas.h"
#include "ops/src/kernels/caches.h"
#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/dense/kernels/own_blas.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// out[j] += the sum over k of row[k] * b(k, j), for `Count` columns that each lie along memory.
template <int Count, class T>
void add_dot_products(const T* row, const T* columns, int64_t stride, int64_t depth, T* out) {
  Vec<T> sums[Count];
  for (Vec<T>& sum : sums) sum = zero<T>();
  for_vectors<T>(depth, [&](int64_t k, auto width) REELGRAD_INLINE {
    const Vec<T> left = load(row + k, width);
    REELGRAD_UNROLL
    for (int j = 0; j < Count; ++j)
      sums[j] = hn::MulAdd(left, load(columns + j * stride + k, width), sums[j]);
  });
  for (int j = 0; j < Count; ++j) out[j] += sum_lanes<T>(sums[j]);
}

/// The same for `Count` rows of b that each lie along memory.
template <int Count, class T>
void add_scaled_rows(const T* factors, const T* rows, int64_t stride, int64_t columns, T* out) {
  for_vectors<T>(columns, [&](int64_t j, auto width) REELGRAD_INLINE {
    Vec<T> sum = load(out + j, width);
    REELGRAD_UNROLL
    for (int k = 0; k < Count; ++k)
      sum = hn::MulAdd(splat(factors[k]), load(rows + k * stride + j, width), sum);
    store(sum, out + j, width);
  });
}

/// A row of the result at a time, with b read where it is.
template <class T>
void multiply_by_rows(const BlockProduct<T>& p) {
  constexpr int together = 4;
  const Scratch<T> row(p.depth);
  const Matrix<T>& b = p.b;
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t k = 0; k < p.depth; ++k) row[k] = *p.a.at(i, k);
    T* const out = p.output + i * p.output_stride;
    if (!p.accumulate) std::fill_n(out, p.columns, T(0));
    int64_t at = 0;
    if (b.transposed) {
      for (; at + together <= p.columns; at += together)
        add_dot_products<together>(row.data(), b.at(0, at), b.stride, p.depth, out + at);
      for (; at < p.columns; ++at) add_dot_products<1>(row.data(), b.at(0, at), b.stride, p.depth, out + at);
    } else {
      for (; at + together <= p.depth; at += together)
        add_scaled_rows<together>(&row[at], b.at(at, 0), b.stride, p.columns, out);
      for (; at < p.depth; ++at) add_scaled_rows<1>(&row[at], b.at(at, 0), b.stride, p.columns, out);
    }
  }
}

/// Copies `count` columns of b, at most a vector's, to rows that are `pitch` apart. The other lanes are zero.
void pack_columns(const Matrix<float>& b, int64_t first, int64_t count, Range depth, float* to,
                  int64_t pitch) {
  int64_t k = depth.begin;
  for (; !b.transposed && k < depth.end; ++k, to += pitch)
    store(count == lanes ? load(b.at(k, first)) : load(b.at(k, first), count), to);
  for (; k + 4 <= depth.end; k += 4) {
    Floats quad[4];
    count == lanes ? load_quad(b.at(k, first), b.stride, quad)
                   : load_quad(b.at(k, first), b.stride, quad, count);
    for (const Floats& values : quad) store(values, std::exchange(to, to + pitch));
  }
  for (; k < depth.end; ++k, to += pitch) {
    for (int64_t j = 0; j < lanes; ++j) to[j] = j < count ? *b.at(k, first + j) : 0;
  }
}

/// A panel of b is packed, and stays in L1 while the tile reads some rows of a where they are.
void multiply_by_tiles(const BlockProduct<float>& p) {
  constexpr int64_t panel_width = panel_vectors * lanes, most_rows = 256;
  constexpr int64_t most_depth = std::min<int64_t>(l1_floats * 3 / 4 / panel_width, 256);
  const int64_t depth_parts = ceil_div(p.depth, most_depth), row_parts = ceil_div(p.rows, most_rows);
  const Scratch<float> panel(most_depth * panel_width), edge(most_rows * panel_width);
  int64_t a_rows[most_rows], a_depths[most_depth], c_rows[most_rows], edge_rows[most_rows];
  for (int64_t i = 0; i < std::min(p.rows, most_rows); ++i)
    a_rows[i] = p.a.transposed ? i : i * p.a.stride, c_rows[i] = i * p.output_stride,
    edge_rows[i] = i * panel_width;
  for (int64_t k = 0; k < std::min(p.depth, most_depth); ++k)
    a_depths[k] = p.a.transposed ? k * p.a.stride : k;
  const Panels panels(ceil_div(p.columns, lanes));
  Lookahead nothing;
  for (int64_t part = 0; part < row_parts * depth_parts; ++part) {
    const Range rows = even_part(p.rows, row_parts, part / depth_parts);
    const Range depth = even_part(p.depth, depth_parts, part % depth_parts);
    const bool adds = p.accumulate || depth.begin > 0;
    for (int64_t index = 0; index < panels.count; ++index) {
      const int64_t vectors = panels[index].size(), first = panels[index].begin * lanes;
      const int64_t width = std::min(vectors * lanes, p.columns - first);
      for (int64_t at = 0; at < width; at += lanes)
        pack_columns(p.b, first + at, std::min(lanes, width - at), depth, &panel[at], vectors * lanes);
      const bool is_whole = width == vectors * lanes;
      float* const out = p.output + rows.begin * p.output_stride + first;
      Product tiles = {.form = Product::listed,
                       .rows = rows.size(),
                       .depth = depth.size(),
                       .vectors = vectors,
                       .a = p.a.at(rows.begin, depth.begin),
                       .a_rows = a_rows,
                       .a_depths = a_depths,
                       .b = panel.data(),
                       .b_step = vectors * lanes,
                       .c_rows = is_whole ? c_rows : edge_rows,
                       .accumulate = is_whole && adds};
      multiply(tiles.into(is_whole ? out : edge.data(), lanes), nothing);
      for (int64_t i = 0; !is_whole && i < rows.size(); ++i)
        (adds ? add_row<float> : copy_row<float>)(out + c_rows[i], &edge[edge_rows[i]], width);
    }
  }
}

template <class T>
void multiply_alone(const BlockProduct<T>& product) {
  if constexpr (std::is_same_v<T, float>) {
    if (product.rows > 2) return multiply_by_tiles(product);
  }
  multiply_by_rows(product);
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

void multiply_block(const BlockProduct<float>& product) { REELGRAD_DISPATCH(multiply_alone<float>)(product); }
void multiply_block(const BlockProduct<double>& product) {
  REELGRAD_DISPATCH_UP_TO_AVX2(multiply_alone<double>)(product);
}

std::string describe_blas() { return "its own products"; }

}  // namespace reelgrad::kernels
#endif

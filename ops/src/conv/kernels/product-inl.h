// The register tile under every convolution with more than one channel per filter.

#if defined(REELGRAD_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_PRODUCT_INL_H
#undef REELGRAD_PRODUCT_INL_H
#else
#define REELGRAD_PRODUCT_INL_H
#endif

#include <vector>

#include "core/src/kernels/simd-inl.h"
#include "ops/src/conv/kernels/lookahead.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// With 6 rows, the sums, a row of B and a value of A fill 15 of 16 registers, or 29 of 32.
inline constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int64_t panel_width = tile_vectors * lanes;

/// C = A * B. Each matrix lists the offsets of its rows, so a row can be a shifted window of an image.
///   A(m, k) = a[a_rows[m] + k * a_step]
///   B(k, n) = b[b_rows[k] + n / panel_width * b_panel_stride + n % panel_width], read in whole vectors
///   C(m, n) = c[c_rows[m] + n]
/// Each sum runs in an order that depends on the depth alone.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth;
  const float* a;
  const int64_t* a_rows;
  int64_t a_step;
  const float* b;
  const int64_t* b_rows;
  int64_t b_panel_stride = panel_width;
  float* c = nullptr;
  const int64_t* c_rows = nullptr;
  const float* row_bias = nullptr;  // one value per row of C
  bool accumulate = false;          // add to C, whose rows may then overlap
  Lookahead* lookahead = nullptr;
  bool a_is_cold = false;  // not in cache, so each tile fetches the rows of the next; for an `a_step` of 1
  bool c_is_cold = false;  // each tile fetches its own part of C before it starts
};

void multiply(const Product& product);
/// The same where A is weights as they lie in their tensor, or with an `a_step` above 1 their transpose.
void multiply_weights(Product product);

/// 0, stride, 2 * stride, ...: the rows of an ordinary matrix.
inline std::vector<int64_t> evenly_spaced(int64_t count, int64_t stride) {
  std::vector<int64_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * stride;
  return offsets;
}

/// At least `floats`, and an odd number of cache lines, so that rows this far apart use all cache sets.
constexpr int64_t spread_pitch(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

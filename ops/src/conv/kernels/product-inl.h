// The register tile under every convolution with more than one channel per filter.

#if defined(REELGRAD_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_PRODUCT_INL_H
#undef REELGRAD_PRODUCT_INL_H
#else
#define REELGRAD_PRODUCT_INL_H
#endif

#include "ops/src/conv/kernels/conv.h"
#include "ops/src/fusion/kernels/lookahead-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

inline constexpr int panel_vectors = 3;

/// C = A * B, for a *panel*: a B and a C of up to three vectors in a row. Each sum runs in the order of k.
struct Product {
  /// How A and B lie. With L lanes:
  enum Form : std::uint8_t {
    // Rows are pixels, and the sum is over channels.
    //   A(m, k) = a[k / L * a_block + m * L + k % L]      B(k, v) at b + (k * vectors + v) * L
    by_pixels,
    // Rows are channels, and the sum is over pixels.
    //   A(m, k) = a[m / L * a_block + k * L + m % L]      B(k, v) at b + v * b_block + k * L
    by_channels,
    // Either, in a band.
    //   A(m, k) = a[a_rows[m] + a_depths[k]]              B(k, v) at b + v * b_block + k * b_step
    listed,
  };

  Form form;
  int64_t rows, depth, vectors;
  const float* a;
  int64_t a_block = 0;
  const int64_t *a_rows = nullptr, *a_depths = nullptr;
  const float* b = nullptr;
  int64_t b_block = lanes, b_step = lanes;
  /// C(m, v) is at c[v] + m * c_step, or in the listed form at c[v] + c_rows[m].
  float* c[panel_vectors] = {};
  int64_t c_step = lanes;
  const int64_t* c_rows = nullptr;
  bool accumulate = false;

  /// For the weights of a bundle as B. Its zeros between groups must not meet an infinity or NaN of A.
  struct Groups {
    int64_t depth = 0, results = 0;             // of each group; 0 where B has no such zeros
    int64_t first_depth = 0, first_result = 0;  // where this product starts in the bundle
  };
  Groups groups = {};

  /// For a C whose vectors are `pitch` apart.
  Product& into(float* first, int64_t pitch) {
    for (int v = 0; v < vectors; ++v) c[v] = first + v * pitch;
    return *this;
  }
};

void multiply(const Product& product, Lookahead& lookahead);

/// For a product that gives y, or with `adjoint` dx. Channel and block count within the bundle.
inline Product::Groups groups_of(const ConvPlan& plan, bool adjoint, int64_t taps, int64_t first_channel,
                                 int64_t first_block) {
  if (!plan.joins_groups()) return {};
  const int64_t in = plan.geometry.group_in_channels(), out = plan.geometry.group_out_channels();
  return {(adjoint ? out : in) * taps, adjoint ? in : out, first_channel * taps, first_block * lanes};
}

/// Cuts blocks of channels into panels of three, and as few of two as need be.
struct Panels {
  explicit Panels(int64_t all_blocks) : blocks(all_blocks), count(ceil_div(blocks, panel_vectors)) {
    if (blocks >= 16) count += count % 2;  // for threads to share
  }

  /// The blocks of some panels.
  Range operator[](Range panels) const { return {start(panels.begin), start(panels.end)}; }
  Range operator[](int64_t panel) const { return {start(panel), start(panel + 1)}; }
  int64_t start(int64_t panel) const {
    return blocks == 1 ? panel : 2 * panel + std::min(panel, blocks - 2 * count);
  }

  int64_t blocks, count;
};

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

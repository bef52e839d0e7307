// float64 serves checks, so it takes the simplest way that is not slow: the input under each window is copied
// into a row of a matrix, and BLAS multiplies that with the filters.

#include "core/src/allocator.h"
#include "core/src/parallel.h"
#include "ops/src/conv/kernels/conv.h"
#include "ops/src/dense/kernels/gemm.h"

namespace reelgrad::kernels {
namespace {

/// Some output pixels of one group, counted through the whole batch, as two matrices with a row for each.
struct PatchBlock {
  const ConvGeometry& g;
  int64_t group;
  detail::Range pixels;
  double* patches;  // [pixels, depth]: what each window covers
  double* outputs;  // [pixels, filters]

  int64_t depth() const { return g.group_in_channels() * g.taps(); }
  int64_t filters() const { return g.group_out_channels(); }
  int64_t first_weight() const { return group * filters() * depth(); }

  /// Calls `visit(element of patches, index in x)`, but not for the padding.
  template <class Visit>
  void for_each_input(const Visit& visit) const {
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      const int64_t n = pixel / g.output_plane(), at = pixel % g.output_plane();
      for (int64_t tap = 0; tap < g.taps(); ++tap) {
        const int64_t row = g.rows.position(at / g.columns.output, tap / g.columns.kernel);
        const int64_t column = g.columns.position(at % g.columns.output, tap % g.columns.kernel);
        if (!g.rows.inside(row) || !g.columns.inside(column)) continue;
        double* const patch = patches + (pixel - pixels.begin) * depth() + tap;
        const int64_t channels = g.group_in_channels();
        const int64_t first =
            (n * g.in_channels + group * channels) * g.input_plane() + row * g.columns.input + column;
        for (int64_t c = 0; c < channels; ++c) visit(patch[c * g.taps()], first + c * g.input_plane());
      }
    }
  }

  /// Calls `visit(element of outputs, index in y)`.
  template <class Visit>
  void for_each_output(const Visit& visit) const {
    const int64_t count = filters(), plane = g.output_plane();
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      const int64_t first = (pixel / plane * g.out_channels + group * count) * plane + pixel % plane;
      for (int64_t k = 0; k < count; ++k)
        visit(outputs[(pixel - pixels.begin) * count + k], first + k * plane);
    }
  }

  void read_patches(const double* x) const {
    std::fill_n(patches, pixels.size() * depth(), 0);
    for_each_input([&](double& value, int64_t i) { value = x[i]; });
  }
  void read_outputs(const double* dy) const {
    for_each_output([&](double& value, int64_t i) { value = dy[i]; });
  }
};

/// The groups run side by side, and the blocks of each in turn.
template <class Body>
void for_each_patch_block(const ConvGeometry& g, const Body& body) {
  constexpr int64_t values_per_block = 1 << 18, least_pixels = 32;
  const int64_t depth = g.group_in_channels() * g.taps(), filters = g.group_out_channels();
  const int64_t total = g.batch * g.output_plane();
  const int64_t size = std::min(total, std::max(least_pixels, values_per_block / (depth + filters + 1)));
  detail::parallel_for(g.groups, [&](int64_t group) {
    const detail::Scratch<double> patches(size * depth), outputs(size * filters);
    for (int64_t first = 0; first < total; first += size)
      body(PatchBlock{g, group, {first, std::min(total, first + size)}, patches.data(), outputs.data()});
  });
}

}  // namespace

void conv_forward(const ConvGeometry& g, const double* x, const double* w, const double* bias, double* y) {
  for_each_patch_block(g, [&](const PatchBlock& block) {
    block.read_patches(x);
    gemm<double>({.rows = block.pixels.size(),
                  .columns = block.filters(),
                  .depth = block.depth(),
                  .a = {block.patches, block.depth()},
                  .b = {w + block.first_weight(), block.depth(), true},
                  .output = block.outputs,
                  .bias = bias != nullptr ? bias + block.group * block.filters() : nullptr});
    block.for_each_output([&](double value, int64_t i) { y[i] = value; });
  });
}

void conv_input_gradient(const ConvGeometry& g, const double* dy, const double* w, double* dx) {
  std::fill_n(dx, g.batch * g.in_channels * g.input_plane(), 0);
  for_each_patch_block(g, [&](const PatchBlock& block) {
    block.read_outputs(dy);
    gemm<double>({.rows = block.pixels.size(),
                  .columns = block.depth(),
                  .depth = block.filters(),
                  .a = {block.outputs, block.filters()},
                  .b = {w + block.first_weight(), block.depth()},
                  .output = block.patches});
    block.for_each_input([&](double value, int64_t i) { dx[i] += value; });
  });
}

void conv_weight_gradient(const ConvGeometry& g, const double* x, const double* dy, double* dw) {
  for_each_patch_block(g, [&](const PatchBlock& block) {
    block.read_patches(x);
    block.read_outputs(dy);
    gemm<double>({.rows = block.filters(),
                  .columns = block.depth(),
                  .depth = block.pixels.size(),
                  .a = {block.outputs, block.filters(), true},
                  .b = {block.patches, block.depth()},
                  .output = dw + block.first_weight(),
                  .accumulate = block.pixels.begin > 0});
  });
}

}  // namespace reelgrad::kernels

// The ways into and out of Winograd's transformed domain, for images and for weights.

#if defined(REELGRAD_WINOGRAD_STAGES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_WINOGRAD_STAGES_INL_H
#undef REELGRAD_WINOGRAD_STAGES_INL_H
#else
#define REELGRAD_WINOGRAD_STAGES_INL_H
#endif

#include "ops/src/conv/kernels/conv.h"
#include "ops/src/conv/kernels/winograd_transforms-inl.h"
#include "ops/src/fusion/kernels/lanes-inl.h"
#include "ops/src/kernels/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {

inline constexpr int tile_points = points * points;

/// Values in the transformed domain: [36 points, blocks of channels, rows, lanes]. The rows are tiles, or for
/// the sums of a weight gradient input channels.
struct Transformed {
  Transformed(int64_t blocks, int64_t rows)
      : block_stride(spread_pitch(rows * lanes)), point_stride(spread_pitch(blocks * block_stride)) {}

  int64_t size() const { return tile_points * point_stride; }
  Transformed at(float* memory) const {
    Transformed placed = *this;
    placed.data = memory;
    return placed;
  }
  float* point(int64_t index, int64_t block = 0) const {
    return data + index * point_stride + block * block_stride;
  }

  float* data = nullptr;
  int64_t block_stride, point_stride;
};

/// Some tiles, for some blocks of channels.
struct Tiles {
  Block cells;
  Range blocks;
};

/// The filters of one bundle.
struct Filters {
  const float* data;
  int64_t row;      // the floats between two of the tensor's rows
  int64_t in, out;  // channels
  bool transposed;  // the rows are input channels
  bool turned;      // by half a circle
};

struct Stages {
  void (*transform_inputs)(const ConvGeometry& g, const Input& x, const Tiles& tiles, const Transformed& out);
  void (*transform_output_gradients)(const ConvGeometry& g, const Input& dy, const Tiles& tiles,
                                     const Transformed& out);
  void (*restore_outputs)(const ConvGeometry& g, const Transformed& in, const Tiles& tiles,
                          const Writer& writer, int64_t part);
  /// The adjoint of `transform_inputs`, for whole rows of tiles. Tiles overlap, so an image's rows come in
  /// order, and hand on what they share in `overlap`, which has `overlap_size` floats for each block.
  void (*restore_input_gradients)(const ConvGeometry& g, const Transformed& in, const Tiles& tiles,
                                  float* overlap, const Writer& writer, int64_t part);
  /// Of some input channels and a panel of output channels, to [36 points, in, the panel's vectors].
  void (*transform_weights)(const Filters& w, Range in, Range blocks, float* to, int64_t point_stride);
  /// Of a block of output channels, from `sums` [36 points, in, lanes] to [in, taps, lanes].
  void (*restore_weight_gradients)(const float* sums, int64_t point_stride, int64_t in, float* to);
};

/// Those for the geometry's kernel size.
const Stages& stages_for(const ConvGeometry& g);

/// Of a tile of outputs.
inline int64_t tile_side(const ConvGeometry& g) { return points + 1 - g.rows.kernel; }

inline int64_t overlap_size(const ConvGeometry& g) {
  return (g.rows.kernel - 1) * ceil_div(g.columns.output, tile_side(g)) * points * lanes;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif

// The ways into and out of Winograd's transformed domain, for images and for weights.

#if defined(REELGRAD_WINOGRAD_STAGES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_WINOGRAD_STAGES_INL_H
#undef REELGRAD_WINOGRAD_STAGES_INL_H
#else
#define REELGRAD_WINOGRAD_STAGES_INL_H
#endif

#include "ops/src/conv/kernels/channel_lanes-inl.h"
#include "ops/src/conv/kernels/winograd_transforms-inl.h"
#include "ops/src/kernels/channels_last-inl.h"
#include "ops/src/kernels/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {

inline constexpr int tile_points = points * points;

/// Values in the transformed domain: [36 points, tiles, channels], or [36 points, in, out channels] for
/// weights.
struct Transformed {
  float* data;
  int64_t point_stride;
  int64_t tile_stride;

  float* point(int64_t index) const { return data + index * point_stride; }
  /// From a tile and a channel on.
  Transformed from(int64_t tile, int64_t channel) const {
    return {data + tile * tile_stride + channel, point_stride, tile_stride};
  }
};

struct Filters {
  const float* data;
  bool transposed;  // the data is [in_channels, out_channels, taps]
  bool turned;      // by half a circle
};

struct Stages {
  void (*transform_inputs)(const ConvGeometry& g, const ConvInput<float>& x, const Block& block,
                           Transformed out);
  void (*transform_output_gradients)(const ConvGeometry& g, const ConvInput<float>& dy, const Block& block,
                                     Transformed out);
  /// `place` numbers the block within its image.
  void (*restore_outputs)(const ConvGeometry& g, Transformed in, const Block& block, int64_t place,
                          Epilogue& epilogue);
  /// The adjoint of `transform_inputs`, for blocks of whole rows. Tiles overlap, so an image's blocks come in
  /// order, and hand on the rows that they share in `overlap`, which has `overlap_size` floats for each
  /// image.
  void (*restore_input_gradients)(const ConvGeometry& g, Transformed in, const Block& block, int64_t place,
                                  float* overlap, Epilogue& epilogue);
  /// Of the filters between some input and output channels.
  void (*transform_weights)(const ConvGeometry& g, Filters w, Range in, Range out, Transformed to);
  /// Of one vector of output channels, to [in_channels, taps, lanes].
  void (*restore_weight_gradients)(Transformed sums, int64_t in_channels, float* to);
};

/// Those for the geometry's kernel size.
const Stages& stages_for(const ConvGeometry& g);

/// Of a tile of outputs.
inline int64_t tile_side(const ConvGeometry& g) { return points + 1 - g.rows.kernel; }

inline int64_t overlap_size(const ConvGeometry& g) {
  return round_up(g.in_channels, lanes) * (g.rows.kernel - 1) * ceil_div(g.columns.output, tile_side(g)) *
         points;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif

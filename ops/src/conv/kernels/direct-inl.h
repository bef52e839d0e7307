// What the passes of the direct algorithm share.

#if defined(REELGRAD_DIRECT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_DIRECT_INL_H
#undef REELGRAD_DIRECT_INL_H
#else
#define REELGRAD_DIRECT_INL_H
#endif

#include <optional>

#include "ops/src/conv/kernels/conv.h"
#include "ops/src/conv/kernels/prepared_weights.h"
#include "ops/src/conv/kernels/product-inl.h"
#include "ops/src/fusion/kernels/band-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::direct {

/// A pointwise layer has the whole batch as one row.
inline Stencil stencil_of(const ConvGeometry& g, bool adjoint, int64_t most_results) {
  const int64_t pixels = g.batch * g.input_plane();
  return g.is_pointwise() ? Stencil(1, {}, {pixels, pixels}, adjoint, most_results)
                          : Stencil(g.batch, g.rows, g.columns, adjoint, most_results);
}

/// The weights as the B of the products that give y, or with `adjoint` dx. A panel of them is [phases, depth,
/// the phase's taps, vectors], where the depth is the channels that are summed over. For local variables
/// only.
class PackedWeights {
 public:
  /// With `at_once`, or if the weights are kept, all are packed here. Otherwise each piece is when it is
  /// used.
  PackedWeights(const ConvPlan& plan, const Stencil& stencil, ConvWeights w, bool adjoint, bool at_once);

  /// Some blocks and some of the depth, both counted within the bundle.
  struct Piece {
    int64_t bundle;
    Range blocks, depth;
  };
  /// `taps_before` are those of the earlier phases, and `taps` the phase's own.
  struct Packed {
    const float* of_phase(int64_t taps_before, int64_t taps) const {
      return data + (taps_before * depth + first * taps) * pitch;
    }
    const float* data;
    int64_t depth, first, pitch;
  };

  /// `spare` has room for `spare_size(depth)` floats.
  Packed get(const Piece& piece, float* spare) const;
  int64_t spare_size(int64_t depth) const {
    return form_ ? 0 : depth * stencil_.live_taps * panel_vectors * lanes;
  }
  void add_to(Lookahead& lookahead, const Piece& piece) const;

  /// The channels of a bundle that the results have, and that are summed over.
  Range results_of(int64_t bundle) const {
    return adjoint_ ? plan_.inputs_of(bundle) : plan_.outputs_of(bundle);
  }
  Range depth_of(int64_t bundle) const {
    return adjoint_ ? plan_.outputs_of(bundle) : plan_.inputs_of(bundle);
  }

 private:
  void pack(const Piece& piece, float* to, int64_t whole_depth, int64_t first) const;
  int64_t offset_of(const Piece& piece) const {
    return (piece.bundle * blocks_ + piece.blocks.begin) * depth_ * stencil_.live_taps * lanes;
  }

  const ConvPlan& plan_;
  const Stencil& stencil_;
  const float* w_;
  bool adjoint_;
  int64_t blocks_, depth_;  // of a whole bundle
  std::optional<WeightForm> form_;
};

/// y, or with `adjoint` dx from dy.
void convolve(const ConvPlan& plan, bool adjoint, const Input& in, ConvWeights w, const Output& out);
void weight_gradient(const ConvPlan& plan, const Input& x, const Input& dy, float* dw);
/// For a pointwise layer of one bundle: dw, and dx too if that is wanted.
void pointwise_gradients(const ConvPlan& plan, const ConvGradients& pass);
// For a plan that `prefers_planes`, with x, y and dy in planes.
void planar_forward(const ConvGeometry& g, const Input& x, const float* w, const float* bias, float* y);
void planar_weight_gradient(const ConvGeometry& g, const Input& x, const float* dy, float* dw);

}  // namespace reelgrad::kernels::HWY_NAMESPACE::direct
HWY_AFTER_NAMESPACE();

#endif

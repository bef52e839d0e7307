#pragma once

#include "ops/src/fusion/kernels/lanes.h"
#include "ops/src/kernels/window_axis.h"

namespace reelgrad::kernels {

/// x: [batch, in_channels, rows.input, columns.input]
/// w: [out_channels, in_channels / groups, rows.kernel, columns.kernel]
/// y: [batch, out_channels, rows.output, columns.output]
struct ConvGeometry {
  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  WindowAxis rows;
  WindowAxis columns;

  auto operator<=>(const ConvGeometry&) const = default;  // NOLINT(modernize-use-nullptr): no pointer here

  int64_t group_in_channels() const { return in_channels / groups; }
  int64_t group_out_channels() const { return out_channels / groups; }
  int64_t taps() const { return rows.kernel * columns.kernel; }
  int64_t input_plane() const { return rows.input * columns.input; }
  int64_t output_plane() const { return rows.output * columns.output; }
  int64_t weight_count() const { return out_channels * group_in_channels() * taps(); }
  ChannelLayout input_layout() const { return {batch, in_channels, input_plane()}; }
  ChannelLayout output_layout() const { return {batch, out_channels, output_plane()}; }
  bool is_pointwise() const { return rows.is_identity() && columns.is_identity(); }
  double multiply_adds() const {
    return static_cast<double>(batch * output_plane()) * static_cast<double>(weight_count());
  }
};

inline constexpr int64_t picture_channels = 4;
/// The direct algorithm sums over at most this many channels and taps at a time, or one block of channels.
inline constexpr int64_t deepest_slice = 384;

/// The kernels take groups that start at a block of channels. So they join as few neighbouring groups as have
/// whole blocks, with zeros for the filters between them. The last bundle may have fewer.
struct Bundles {
  int64_t count = 1;
  int64_t in = 1;  // channels of each
  int64_t out = 1;
};

enum class ConvAlgorithm : std::uint8_t {
  depthwise,  // one filter for each channel
  direct,     // any geometry
  winograd,   // square kernels of size 3, 4 or 5, with stride 1 and dilation 1
  folded,     // other kernels with dilation 1 and one group, through Winograd
};
std::string_view to_string(ConvAlgorithm algorithm);

/// How the float32 passes run. It follows from the shapes, the instruction set and Winograd's switch.
struct ConvPlan {
  explicit ConvPlan(const ConvGeometry& shapes);
  ConvPlan(const ConvGeometry& shapes, ConvAlgorithm chosen);

  /// The channels of a bundle.
  detail::Range inputs_of(int64_t bundle) const {
    return {bundle * bundles.in, std::min(geometry.in_channels, (bundle + 1) * bundles.in)};
  }
  detail::Range outputs_of(int64_t bundle) const {
    return {bundle * bundles.out, std::min(geometry.out_channels, (bundle + 1) * bundles.out)};
  }
  bool joins_groups() const { return bundles.count < geometry.groups; }
  /// The bundled weights are [out_channels, bundles.in, taps].
  int64_t filter_size() const { return bundles.in * geometry.taps(); }

  ConvGeometry geometry;
  Bundles bundles;
  ConvAlgorithm algorithm;
  /// A picture's few filters fill a vector worse than a row of its pixels does.
  bool prefers_planes;
};

class PreparedWeights;

struct ConvWeights {
  const float* data;
  PreparedWeights* prepared = nullptr;  // for a caller that will come back with the same values
};

/// The operands of a backward pass. Either result may be null, and then x or w is not read.
struct ConvGradients {
  Input x;
  ConvWeights w;
  Input dy;
  const Output* dx;
  float* dw;
};

// The passes, for a batch that is not empty.

void conv_forward(const ConvPlan& plan, const Input& x, ConvWeights w, const Output& y);
void conv_backward(const ConvPlan& plan, const ConvGradients& pass);
/// Whether both gradients come from one read of dy. They may then round otherwise than each does alone.
bool joins_gradients(const ConvPlan& plan);

/// A pointwise layer whose results only a depthwise one reads. The transform has no addend and no scales.
struct Expansion {
  const ConvPlan& plan;
  Input x;
  ConvWeights w;
  Transform transform;
};
/// Whether the two can run together, and gain by that. The first one's results are then never written.
bool can_run_together(const ConvPlan& first, const ConvPlan& second);
void expand_and_filter(const Expansion& first, const ConvPlan& plan, ConvWeights w, const Output& y);

/// One algorithm's passes, on bundled weights.
struct ConvKernels {
  decltype(&conv_forward) forward;
  decltype(&conv_backward) backward;
  decltype(&joins_gradients) joins;
};

// Each is for the active instruction set.
ConvKernels depthwise_kernels();
ConvKernels direct_kernels();
ConvKernels winograd_kernels();
ConvKernels folded_kernels();

/// How many copies of the image the folded algorithm makes along an axis, for a kernel of `size`.
inline int64_t folded_copies(const WindowAxis& axis, int64_t size) {
  return std::min(axis.stride, axis.kernel) *
         detail::ceil_div(detail::ceil_div(axis.kernel, axis.stride), size);
}
/// The convolution with stride 1 and a square kernel of `size` that the folded algorithm runs in place of
/// `geometry`.
ConvGeometry fold_geometry(const ConvGeometry& geometry, int64_t size);
/// The size for which that is fastest.
int64_t best_folded_size(const ConvGeometry& geometry);

// float64, on contiguous operands. `bias` may be null.
void conv_forward(const ConvGeometry& g, const double* x, const double* w, const double* bias, double* y);
void conv_input_gradient(const ConvGeometry& g, const double* dy, const double* w, double* dx);
void conv_weight_gradient(const ConvGeometry& g, const double* x, const double* dy, double* dw);

}  // namespace reelgrad::kernels

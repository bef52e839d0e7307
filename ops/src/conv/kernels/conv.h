#pragma once

#include "ops/src/conv/kernels/channel_summer.h"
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
  double multiply_adds() const {
    return static_cast<double>(batch * output_plane()) * static_cast<double>(weight_count());
  }
};

/// Where y or dx goes, and what happens to it on the way.
template <class T>
struct ConvOutput {
  T* data;
  const T* bias = nullptr;          // for y
  bool accumulate = false;          // for dx: add to what is there
  ChannelSummer* summer = nullptr;  // for float32: sees each piece once it is final

  const float* summer_companion() const { return summer != nullptr ? summer->companion() : nullptr; }
};

// The three passes, for contiguous operands and a batch that is not empty.

template <class T>
void conv_forward(const ConvGeometry& geometry, const T* x, const T* w, const ConvOutput<T>& y);
template <class T>
void conv_input_gradient(const ConvGeometry& geometry, const T* dy, const T* w, const ConvOutput<T>& dx);
template <class T>
void conv_weight_gradient(const ConvGeometry& geometry, const T* x, const T* dy, T* dw);

/// One way to compute the three passes.
template <class T>
struct ConvAlgorithm {
  const char* name;
  decltype(&conv_forward<T>) forward;
  decltype(&conv_input_gradient<T>) input_gradient;
  decltype(&conv_weight_gradient<T>) weight_gradient;
};

// Each is for the active instruction set.

/// Any geometry.
ConvAlgorithm<float> direct_conv();
/// One filter per channel.
ConvAlgorithm<float> depthwise_conv();
/// One 3x3 filter per channel, with stride 1, dilation 1 and padding 1.
ConvAlgorithm<float> stencil_conv();
/// Square kernels of size 3, 4 or 5, with stride 1, dilation 1 and one group.
ConvAlgorithm<float> winograd_conv();
/// Larger or strided kernels, with dilation 1 and one group, through Winograd.
ConvAlgorithm<float> folded_conv();
/// Any geometry, as plain loops.
ConvAlgorithm<double> float64_conv();

/// The convolution with stride 1 and a square kernel of `size` that `folded_conv` runs in place of
/// `geometry`.
ConvGeometry fold_geometry(const ConvGeometry& geometry, int64_t size);
/// The size for which that is fastest.
int64_t best_folded_size(const ConvGeometry& geometry);

/// The one that the float32 passes use, chosen from the shape alone.
ConvAlgorithm<float> choose_conv_algorithm(const ConvGeometry& geometry);

}  // namespace reelgrad::kernels

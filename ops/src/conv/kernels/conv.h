#pragma once

#include "ops/src/kernels/channel_transform.h"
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
  double multiply_adds() const {
    return static_cast<double>(batch * output_plane()) * static_cast<double>(weight_count());
  }
};

// Transforms, sums and prepared weights are for float32 only.

/// The convolution reads transform(data), and its padding is zero all the same.
template <class T>
struct ConvInput {
  const T* data;
  ChannelTransform transform = {};
};

class PreparedWeights;

template <class T>
struct ConvWeights {
  const T* data;
  PreparedWeights* prepared = nullptr;  // for a caller that will come back with the same values
};

/// Where y or dx goes, and what happens to each piece of it while that is in cache.
///
/// Without a `source`, as for y: `sums` gets the moments of convolution + bias around a centre of 0, and
/// `data` gets transform(convolution + bias). Training wants the first, and evaluation the second.
///
/// With one, as for dx where x was transform(source): the gradient, with what it was accumulated onto, goes
/// through `transform_gradient`. So `data` gets the gradient of the map's output, and `sums` the two sums
/// that batch norm's backward pass needs of it.
template <class T>
struct ConvOutput {
  T* data;
  const T* bias = nullptr;          // for y
  bool accumulate = false;          // for dx: add to what is there
  ChannelTransform transform = {};  // its addend is not `data`
  const float* source = nullptr;
  std::vector<ChannelSums>* sums = nullptr;  // one for each channel
};

// The three passes, for contiguous operands and a batch that is not empty.

template <class T>
void conv_forward(const ConvGeometry& geometry, const ConvInput<T>& x, ConvWeights<T> w,
                  const ConvOutput<T>& y);
template <class T>
void conv_input_gradient(const ConvGeometry& geometry, const T* dy, ConvWeights<T> w,
                         const ConvOutput<T>& dx);
template <class T>
void conv_weight_gradient(const ConvGeometry& geometry, const ConvInput<T>& x, const T* dy, T* dw);

/// Whether `conv_backward` takes both gradients from one read of x and dy. They may then round otherwise than
/// each does alone.
bool joins_gradients(const ConvGeometry& geometry);
/// Both gradients. Where it joins them, dy may have a transform too, as batch norm's input gradient has.
void conv_backward(const ConvGeometry& geometry, const ConvInput<float>& x, const ConvInput<float>& dy,
                   ConvWeights<float> w, const ConvOutput<float>& dx, float* dw);

/// One way to compute the passes. It hands each finished piece of y or dx to an `Epilogue`.
template <class T>
struct ConvAlgorithm {
  const char* name;
  decltype(&conv_forward<T>) forward;
  decltype(&conv_input_gradient<T>) input_gradient;
  decltype(&conv_weight_gradient<T>) weight_gradient;
  /// The shapes for which `backward` does better than the two passes in turn. It takes no others.
  decltype(&joins_gradients) joins = [](const ConvGeometry&) { return false; };
  decltype(&conv_backward) backward = nullptr;
};

// Each is for the active instruction set.

/// Any geometry.
ConvAlgorithm<float> direct_conv();
/// 1x1 kernels, with stride 1 and no padding.
ConvAlgorithm<float> pointwise_conv();
/// One filter per channel.
ConvAlgorithm<float> depthwise_conv();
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

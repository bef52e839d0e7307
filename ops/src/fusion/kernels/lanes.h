#pragma once

// Between ops, float32 images keep a channel in each lane: a tensor [N, C, H, W] lies as blocks of as many
// channels as a vector has lanes, and a block as [N * H * W pixels, channels]. The last block may be narrow,
// and takes no more memory than its channels need.
//
// Kernels see their operands through an `Input` and an `Output`. These hide whether an operand lies in blocks
// or as a user sees it, and do the work of the ops around the kernel while each piece is in cache. In a
// vector, the lanes past the last channel hold anything, and no kernel lets them into another lane.

#include <reelgrad/core/runtime.h>

#include <span>
#include <vector>

#include "core/src/arithmetic.h"
#include "ops/src/kernels/activation.h"
#include "ops/src/kernels/blend_axis.h"
#include "ops/src/kernels/channels.h"

namespace reelgrad::kernels {

constexpr int64_t lanes_on(Isa isa) {
  return isa == Isa::avx512 ? 16 : isa == Isa::avx2 ? 8 : isa == Isa::scalar ? 1 : 4;
}

/// Where the values of a tensor lie.
struct Images {
  explicit operator bool() const { return blocks != nullptr || plain != nullptr; }
  bool is_planar() const { return plain != nullptr && (!channels_last || layout.channels == 1); }

  ChannelLayout layout = {};
  float* const* blocks = nullptr;  // a vector may be read past the end of the last
  float* plain = nullptr;          // without blocks: [N, C, plane]
  bool channels_last = false;      // or [N, plane, C]
};

/// For each channel, slope * (x - centre) + offset: batch norm.
struct ChannelMaps {
  explicit ChannelMaps(int64_t channels) : centre(channels), slope(channels), offset(channels) {}

  std::vector<float> centre, slope, offset;
  /// Empty, or a factor for the addend, with which the map gives batch norm's input gradient.
  std::vector<float> gain;
};

/// activation(maps(x) + addend) * scales, where each part is optional: batch norm, a residual connection, and
/// the gates of squeeze-and-excite.
struct Transform {
  explicit operator bool() const { return maps != nullptr || addend || activation || scales != nullptr; }

  const ChannelMaps* maps = nullptr;
  Images addend = {};
  Activation activation = {};
  const float* scales = nullptr;  // [N, C]
};

/// A kernel reads transform(source). Padding is zero all the same.
struct Input {
  Images source = {};
  Transform transform = {};
};

/// What happens to a kernel's results, in this order. Each part is optional.
struct Output {
  const float* bias = nullptr;  // [C] is added
  Input earlier = {};           // is added: what other ops gave for the same gradient

  /// The results are multiplied by the slope of its activation at maps(source). It has no other part.
  Input slope = {};

  /// Gets, for each channel, the sum of the results and of their squares. With `against`, the second sum is
  /// of their products with against - centres.
  std::vector<ChannelSums>* sums = nullptr;
  Images against = {};
  const float* centres = nullptr;

  Transform transform = {};
  /// It may be a source of `earlier`.
  Images to = {};
};

// Passes over whole tensors, with the library's threads.

/// `out.to` may also be a source of `in`.
void transfer(const Input& in, const Output& out);

/// A channel of one of several inputs. One with a negative `input` is zero.
struct Pick {
  int input = -1;
  int64_t channel = 0;
};
/// Channel c of the results is picks[c].
void gather_channels(std::span<const Input> inputs, std::span<const Pick> picks, const Output& out);

/// sums[n, c] = the sum over that plane of a, or of a * b if b has a source, over `divisor`.
void sum_planes(const Input& a, const Input& b, float divisor, float* sums);
/// Each pixel of a plane of the results is values[n, c].
void fill_planes(const float* values, const Output& out);

/// Resizes each plane by a linear map along its rows, and one along its columns.
void blend_planes(const Input& in, const BlendAxis& rows, const BlendAxis& columns, const Output& out);

}  // namespace reelgrad::kernels

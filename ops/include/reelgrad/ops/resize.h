#pragma once

#include <reelgrad/core/tensor.h>

#include <cstdint>
#include <vector>

namespace reelgrad {

enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

struct PadOptions {
  PadMode mode = PadMode::constant;
  /// For the constant mode.
  double value = 0;
};

/// `padding` has a pair for each of the last dimensions, the very last first: {left, right, top, bottom}.
/// Negative amounts crop. Modes other than constant are for floats and pad at most 3 dimensions.
Tensor pad(const Tensor& input, const std::vector<std::int64_t>& padding, const PadOptions& options = {});

/// `linear` is for 1 spatial dimension, `bilinear` and `bicubic` for 2, and `trilinear` for 3.
enum class InterpolateMode : std::uint8_t {
  nearest,
  nearest_exact,
  linear,
  bilinear,
  trilinear,
  bicubic,
  area
};

std::string to_string(InterpolateMode mode);

/// Give one of the first two, with a value for each spatial dimension or one for all.
struct InterpolateOptions {
  std::vector<std::int64_t> size = {};
  std::vector<double> scale_factor = {};
  InterpolateMode mode = InterpolateMode::nearest;
  /// For the linear and cubic modes: line up the centres of the corner pixels, not their outer edges.
  bool align_corners = false;
  /// Use `scale_factor` only to find the size.
  bool recompute_scale_factor = false;
};

/// Resizes floats [N, C, ...] with 1 to 3 spatial dimensions.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

/// [..., C * factor^2, H, W] to [..., C, H * factor, W * factor].
Tensor pixel_shuffle(const Tensor& input, std::int64_t factor);
/// The reverse.
Tensor pixel_unshuffle(const Tensor& input, std::int64_t factor);

}  // namespace reelgrad

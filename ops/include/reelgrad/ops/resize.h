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

/// Give one of the two, with a value for each spatial dimension or one for all.
struct InterpolateOptions {
  std::vector<std::int64_t> size = {};
  std::vector<double> scale_factor = {};
};

/// Nearest-neighbour resizing of floats [N, C, ...] with 1 to 3 spatial dimensions.
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

}  // namespace reelgrad

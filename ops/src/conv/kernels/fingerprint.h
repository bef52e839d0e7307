#pragma once

#include <cstdint>

namespace reelgrad::kernels {

/// A hash of the bits and their places, at about the speed at which memory is read.
std::uint64_t fingerprint(const float* values, std::int64_t count);

}  // namespace reelgrad::kernels

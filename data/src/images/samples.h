#pragma once

// For formats whose samples have fewer bits than a byte or two.

#include <cstdint>

namespace reelgrad::detail {

/// Number `index` in a row of samples of up to 16 `bits`, which fill each byte from its highest bit down.
inline std::uint32_t packed_sample(const std::uint8_t* row, std::int64_t index, int bits) {
  const std::int64_t begin = index * bits, end = begin + bits;
  std::uint32_t value = 0;
  for (std::int64_t byte = begin / 8; byte * 8 < end; ++byte) value = value << 8 | row[byte];
  return (value >> (-end & 7)) & ((1U << bits) - 1);
}

/// A sample whose white is `from`, on a scale whose white is `to`. Neither is above 65535.
constexpr std::uint32_t rescaled_sample(std::uint32_t value, std::uint32_t from, std::uint32_t to) {
  return from == to ? value : (value * to + from / 2) / from;
}

}  // namespace reelgrad::detail

#include "io/src/encoding.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/src/arithmetic.h"

namespace reelgrad::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read and written as little-endian");

float widen_half(std::uint32_t half) {
  const std::uint32_t exponent = (half >> 10) & 31;
  const std::uint32_t fraction = half & 1023;
  const std::uint32_t wide_exponent = exponent == 31 ? 255 : exponent + (127 - 15);
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (half & 0x8000) != 0 ? -magnitude : magnitude;
}

float decode_float(const Encoding& encoding, std::uint32_t bits) {
  if (encoding.kind == Encoding::brain_float) return std::bit_cast<float>(bits << 16);
  return encoding.bytes == 2 ? widen_half(bits) : std::bit_cast<float>(bits);
}

}  // namespace

DType Encoding::dtype() const {
  if (kind == ieee_float || kind == brain_float) return bytes == 8 ? float64 : float32;
  return kind == unsigned_integer && bytes == 1 ? uint8 : int64;
}

std::uint64_t decode_unsigned(const void* stored, int bytes, bool big_endian) {
  std::uint64_t value = 0;
  for (int i = 0; i < bytes; ++i) {
    value = value << 8 | static_cast<const std::uint8_t*>(stored)[big_endian ? i : bytes - 1 - i];
  }
  return value;
}

bool decode_values(const Encoding& encoding, const void* stored, int64_t count, void* out) {
  if (count == 0) return true;
  if (encoding.is_native()) {
    std::memcpy(out, stored, count * encoding.bytes);
    return true;
  }
  const DType dtype = encoding.dtype();
  const int spare_bits = encoding.kind == Encoding::signed_integer ? 64 - 8 * encoding.bytes : 0;
  for (int64_t i = 0; i < count; ++i) {
    const std::uint64_t bits = decode_unsigned(static_cast<const char*>(stored) + i * encoding.bytes,
                                               encoding.bytes, encoding.big_endian);
    if (encoding.kind == Encoding::unsigned_integer && bits >> 63 != 0) return false;
    if (dtype == float32) {
      static_cast<float*>(out)[i] = decode_float(encoding, bits);
    } else if (dtype == float64) {
      static_cast<double*>(out)[i] = std::bit_cast<double>(bits);
    } else {
      static_cast<int64_t*>(out)[i] = static_cast<int64_t>(bits << spare_bits) >> spare_bits;
    }
  }
  return true;
}

std::optional<int64_t> stored_size(const Shape& shape, const Encoding& encoding) {
  constexpr int64_t limit = int64_t{1} << 50;
  int64_t product = encoding.bytes;  // without the zeros, which would hide absurd strides
  for (const int64_t size : shape) {
    if (size < 0 || size > limit / product) return {};
    product *= std::max<int64_t>(size, 1);
  }
  return std::find(shape.begin(), shape.end(), 0) == shape.end() ? product : 0;
}

}  // namespace reelgrad::detail

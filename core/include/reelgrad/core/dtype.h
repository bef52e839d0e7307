#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>

namespace reelgrad {

enum class DType : std::uint8_t { float32, float64, int64, uint8, bool_, int32 };

inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;
inline constexpr DType int64 = DType::int64;
inline constexpr DType uint8 = DType::uint8;
/// One byte, which is 0 or 1.
inline constexpr DType bool_ = DType::bool_;
inline constexpr DType int32 = DType::int32;

/// A C++ type that tensors can hold.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int64_t> ||
    std::same_as<T, std::uint8_t> || std::same_as<T, bool> || std::same_as<T, std::int32_t>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? float32
                                  : std::same_as<T, double>       ? float64
                                  : std::same_as<T, std::int64_t> ? int64
                                  : std::same_as<T, std::int32_t> ? int32
                                  : std::same_as<T, bool>         ? bool_
                                                                  : uint8;

/// Bytes per element.
constexpr std::int64_t element_size(DType dtype) {
  switch (dtype) {
    case DType::float64:
    case DType::int64: return 8;
    case DType::float32:
    case DType::int32: return 4;
    case DType::uint8:
    case DType::bool_: break;
  }
  return 1;
}
constexpr bool is_floating_point(DType dtype) { return dtype == float32 || dtype == float64; }

std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace reelgrad

#pragma once

#include <concepts>
#include <cstdint>
#include <iosfwd>
#include <string>

namespace reelgrad {

enum class DType : std::uint8_t { float32, float64, int64, uint8 };

inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;
inline constexpr DType int64 = DType::int64;
inline constexpr DType uint8 = DType::uint8;

/// A C++ type that tensors can hold.
template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int64_t> ||
    std::same_as<T, std::uint8_t>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? float32
                                  : std::same_as<T, double>       ? float64
                                  : std::same_as<T, std::int64_t> ? int64
                                                                  : uint8;

/// Bytes per element.
constexpr std::int64_t element_size(DType dtype) { return dtype == uint8 ? 1 : dtype == float32 ? 4 : 8; }
constexpr bool is_floating_point(DType dtype) { return dtype == float32 || dtype == float64; }

std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

}  // namespace reelgrad

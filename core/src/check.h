#pragma once

// Errors that show the values involved. Shapes and dtypes format with "{}".

#include <fmt/format.h>
#include <reelgrad/core/error.h>
#include <reelgrad/core/tensor.h>

#include <concepts>
#include <string_view>

namespace reelgrad::detail {

struct FormatByToString {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace reelgrad::detail

template <>
struct fmt::formatter<reelgrad::Shape> : reelgrad::detail::FormatByToString {};
template <>
struct fmt::formatter<reelgrad::DType> : reelgrad::detail::FormatByToString {};

namespace reelgrad::detail {

template <std::derived_from<Error> E = ArgumentError, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::string_view format, const Args&... args) {
  throw E(fmt::vformat(format, fmt::make_format_args(args...)));
}

/// Throws unless `ok`. The arguments are evaluated either way, so keep them cheap.
template <std::derived_from<Error> E = ArgumentError, class... Args>
void check(bool ok, fmt::string_view format, const Args&... args) {
  if (!ok) fail<E>(format, args...);
}

/// `dim` as a number from 0 to rank - 1, where the rank is that of `shape` plus `extra_dims`.
std::int64_t wrap_dim(std::string_view op, std::int64_t dim, const Shape& shape, std::int64_t extra_dims = 0);
/// The argument called `name` is defined, and float32 or float64.
void check_floating(std::string_view op, std::string_view name, const Tensor& tensor);
/// The argument called `name` is defined, and has the dtype of `input`.
void check_same_dtype(std::string_view op, std::string_view name, const Tensor& tensor, const Tensor& input);

/// Calls `body(T{})` with the C++ type of a floating-point dtype.
template <class Body>
decltype(auto) with_float_type(DType dtype, Body&& body) {
  return dtype == float32 ? body(float{}) : body(double{});
}

/// Calls `body(T{})` with the C++ type of any dtype.
template <class Body>
decltype(auto) with_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::float32: return body(float{});
    case DType::float64: return body(double{});
    case DType::int64: return body(std::int64_t{});
    case DType::uint8: return body(std::uint8_t{});
    case DType::bool_: return body(bool{});
    case DType::int32: return body(std::int32_t{});
  }
  fail("{} is not the number of a dtype", static_cast<int>(dtype));
}

}  // namespace reelgrad::detail

// Plain loops, which the compiler vectorises for each target.

#include "ops/src/pointwise/kernels/integers.h"

#include <algorithm>

#include "core/src/check.h"
#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/pointwise/kernels/integers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// Arithmetic in this type wraps.
template <class T>
using Wrapping = std::make_unsigned_t<T>;

inline int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  std::uint64_t result = 1, square = base;
  for (std::uint64_t bits = exponent; bits != 0; bits /= 2, square *= square) result *= bits % 2 ? square : 1;
  return static_cast<int64_t>(result);
}

struct Division {
  int64_t quotient;
  int64_t rest;
};

inline Division divide_toward_zero(int64_t a, int64_t b) {
  if (b == 0) detail::fail("integer division of {} by zero", int64_t{a});
  if (b == -1)
    return {static_cast<int64_t>(0 - static_cast<std::uint64_t>(a)), 0};  // the lowest a would trap
  return {a / b, a % b};
}

inline Division divide_downward(int64_t a, int64_t b) {
  const Division near = divide_toward_zero(a, b);
  return near.rest != 0 && (near.rest < 0) != (b < 0) ? Division{near.quotient - 1, near.rest + b} : near;
}

/// Whether all operands lie within 2^30 of zero and no divisor is zero. Doubles then divide them exactly
/// enough to give the whole quotient, and unlike integers they divide in vectors.
template <class T>
bool divides_as_doubles(const T* a, const T* b, int64_t count) {
  const auto high_bits = [](int64_t value) { return (static_cast<std::uint64_t>(value) + (1 << 30)) >> 31; };
  std::uint64_t excess = 0;
  for (int64_t i = 0; i < count; ++i) excess |= high_bits(a[i]) | high_bits(b[i]) | (b[i] == 0 ? 1 : 0);
  return excess == 0;
}

template <class T>
void map_division(Formula formula, const T* a, const T* b, T* to, int64_t count) {
  const bool downward = formula == Formula::floor_divide || formula == Formula::remainder;
  const bool wants_rest = formula == Formula::remainder || formula == Formula::fmod;
  if (!divides_as_doubles(a, b, count)) {
    for (int64_t i = 0; i < count; ++i) {
      const Division result = downward ? divide_downward(a[i], b[i]) : divide_toward_zero(a[i], b[i]);
      to[i] = static_cast<T>(wants_rest ? result.rest : result.quotient);
    }
    return;
  }
  const std::int32_t may_step = downward ? 1 : 0, rest_share = wants_rest ? 1 : 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<std::int32_t>(a[i]), y = static_cast<std::int32_t>(b[i]);
    const auto near = static_cast<std::int32_t>(static_cast<double>(x) / y);
    const std::int32_t left = x - near * y;
    const std::int32_t quotient = near - (may_step & (left != 0 ? 1 : 0) & ((left ^ y) < 0 ? 1 : 0));
    const std::int32_t wanted = rest_share * (x - quotient * y) + (1 - rest_share) * quotient;
    to[i] = static_cast<T>(wanted);
  }
}

template <class T>
void map_integers(Formula formula, const void* const* inputs, void* output, int64_t count) {
  using W = Wrapping<T>;
  const T *first = static_cast<const T*>(inputs[0]), *second = static_cast<const T*>(inputs[1]);
  const auto map = [=](const auto& function) {
    const T *a = first, *b = second, *c = static_cast<const T*>(inputs[2]);
    T* to = static_cast<T*>(output);
#pragma GCC unroll 2
    for (int64_t i = 0, end = count; i < end; ++i) to[i] = static_cast<T>(function(a[i], b[i], c[i]));
  };
  switch (formula) {
    case Formula::add: return map([](W a, W b, T) { return a + b; });
    case Formula::subtract: return map([](W a, W b, T) { return a - b; });
    case Formula::multiply: return map([](W a, W b, T) { return a * b; });
    case Formula::maximum: return map([](T a, T b, T) { return std::max(a, b); });
    case Formula::minimum: return map([](T a, T b, T) { return std::min(a, b); });
    case Formula::equal: return map([](T a, T b, T) { return a == b; });
    case Formula::not_equal: return map([](T a, T b, T) { return a != b; });
    case Formula::less: return map([](T a, T b, T) { return a < b; });
    case Formula::less_or_equal: return map([](T a, T b, T) { return a <= b; });
    case Formula::choose: return map([](T a, T b, T c) { return c != 0 ? a : b; });
    case Formula::negate: return map([](W a, T, T) { return 0 - a; });
    case Formula::abs: return map([](T a, T, T) { return a > 0 ? W(a) : W(0 - W(a)); });
    case Formula::sign: return map([](T a, T, T) { return a > 0 ? 1 : a == 0 ? 0 : -1; });
    case Formula::power: return map([](T a, T b, T) { return integer_power(a, b); });
    case Formula::floor_divide:
    case Formula::trunc_divide:
    case Formula::remainder:
    case Formula::fmod: return map_division(formula, first, second, static_cast<T*>(output), count);
    case Formula::hold_between: return map([](T a, T b, T c) { return std::min(std::max(c, a), b); });
    case Formula::bitwise_and: return map([](T a, T b, T) { return a & b; });
    case Formula::bitwise_or: return map([](T a, T b, T) { return a | b; });
    case Formula::bitwise_xor: return map([](T a, T b, T) { return a ^ b; });
    default: detail::fail("elementwise formula {} does not take integers", static_cast<int>(formula));
  }
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void map_integers(Formula formula, const void* const* inputs, void* output, int64_t count) {
  REELGRAD_DISPATCH_UP_TO_AVX2(map_integers<T>)(formula, inputs, output, count);
}

template void map_integers<std::uint8_t>(Formula, const void* const*, void*, int64_t);
template void map_integers<std::int32_t>(Formula, const void* const*, void*, int64_t);
template void map_integers<std::int64_t>(Formula, const void* const*, void*, int64_t);

}  // namespace reelgrad::kernels
#endif

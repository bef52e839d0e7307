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

template <class T>
void map_integers(Formula formula, const void* const* inputs, void* output, int64_t count) {
  using W = Wrapping<T>;
  const auto map = [=](const auto& function) {
    const T *a = static_cast<const T*>(inputs[0]), *b = static_cast<const T*>(inputs[1]),
            *c = static_cast<const T*>(inputs[2]);
    T* to = static_cast<T*>(output);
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
    case Formula::relu: return map([](T a, T, T) { return std::max<T>(a, 0); });
    case Formula::floor_divide: return map([](T a, T b, T) { return divide_downward(a, b).quotient; });
    case Formula::trunc_divide: return map([](T a, T b, T) { return divide_toward_zero(a, b).quotient; });
    case Formula::remainder: return map([](T a, T b, T) { return divide_downward(a, b).rest; });
    case Formula::fmod: return map([](T a, T b, T) { return divide_toward_zero(a, b).rest; });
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

// The functions of vectors that only elementwise ops need. As in math-inl.h, float64 goes to the C library,
// and so does a vector of floats with a lane that the fast form does not cover.

#if defined(REELGRAD_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_FUNCTIONS_INL_H
#undef REELGRAD_FUNCTIONS_INL_H
#else
#define REELGRAD_FUNCTIONS_INL_H
#endif

#include "ops/src/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// Whether every lane is a number of a magnitude below `limit`.
HWY_INLINE bool all_within(Floats x, float limit) {
  return hn::AllTrue(Tag<float>(), hn::Lt(hn::Abs(x), splat(limit)));
}

template <class T>
HWY_INLINE Vec<T> clamp_of(Vec<T> x, Vec<T> low, Vec<T> high) {
  return smaller<T>(larger<T>(x, low), high);
}

/// `clamp_of` for bounds that are not NaN.
template <class T>
HWY_INLINE Vec<T> held_between(Vec<T> x, Vec<T> low, Vec<T> high) {
  return nan_or<T>(x, hn::Min(hn::Max(x, low), high));
}

template <class T>
HWY_INLINE Vec<T> sign_of(Vec<T> x) {
  const Vec<T> one = splat<T>(1);
  return hn::IfThenElseZero(hn::Gt(x, zero<T>()), one) - hn::IfThenElseZero(hn::Lt(x, zero<T>()), one);
}

template <class T>
HWY_INLINE Vec<T> whole_power_of(Vec<T> x, int exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  Vec<T> product = splat<T>(1);
  for (int i = std::abs(exponent); i > 0; --i) product = product * x;
  return exponent < 0 ? splat<T>(1) / product : product;
}

/// Floats take exp(b * log(a)) in double, which leaves them all their bits.
template <class T>
HWY_INLINE Vec<T> power_of(Vec<T> a, Vec<T> b) {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  if constexpr (std::is_same_v<T, float>) {
    const Tag<float> d;
    const auto is_zero = hn::And(hn::Eq(a, zero()), hn::Gt(hn::Min(hn::CopySign(splat(1.0F), a), b), zero()));
    if (hn::AllTrue(d, hn::Or(hn::Gt(a, zero()), is_zero)) && all_within(a, highest<T>) &&
        all_within(b, highest<T>)) {
      const Tag<double> wide;
      const hn::Half<Tag<float>> half;
      const auto power = [&](auto base, auto exponent) REELGRAD_INLINE {
        const Vec<double> logarithm =
            hn::PromoteTo(wide, exponent) * hn::Log(wide, hn::PromoteTo(wide, base));
        return hn::DemoteTo(half, hn::Exp(wide, hn::Min(hn::Max(logarithm, splat(-200.0)), splat(200.0))));
      };
      return hn::IfThenZeroElse(is_zero, hn::Combine(d, power(hn::UpperHalf(half, a), hn::UpperHalf(half, b)),
                                                     power(hn::LowerHalf(half, a), hn::LowerHalf(half, b))));
    }
  }
#endif
  return lane_by_lane<T>(a, b, [](T x, T y) { return std::pow(x, y); });
}

template <class T>
HWY_INLINE Vec<T> expm1_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    return nan_or<T>(x, hn::Expm1(Tag<T>(), bounded(x, 104)));
  } else {
    return lane_by_lane<T>(x, x, [](T value, T) { return std::expm1(value); });
  }
}

/// Highway reduces an angle accurately up to here.
inline constexpr float largest_fast_angle = 39000;

template <class T>
HWY_INLINE Vec<T> sin_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    if (all_within(x, largest_fast_angle)) return hn::Sin(Tag<T>(), x);
  }
  return lane_by_lane<T>(x, x, [](T value, T) { return std::sin(value); });
}

template <class T>
HWY_INLINE Vec<T> cos_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    if (all_within(x, largest_fast_angle)) return hn::Cos(Tag<T>(), x);
  }
  return lane_by_lane<T>(x, x, [](T value, T) { return std::cos(value); });
}

template <class T>
HWY_INLINE Vec<T> erf_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {  // near 0, where the tail's form would cancel, the Taylor series
    Floats series = splat(-1.0F / 1320);
    REELGRAD_UNROLL
    for (const float term : {1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F})
      series = hn::MulAdd(series, x * x, splat(term));
    const Floats tail = normal_cdf_of<T>(hn::Abs(x) * splat(-std::numbers::sqrt2_v<float>));
    return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.5F)),
                          series * x * splat(2 * std::numbers::inv_sqrtpi_v<float>),
                          hn::CopySign(splat(1.0F) - (tail + tail), x));
  } else {
    return lane_by_lane<T>(x, x, [](T value, T) { return std::erf(value); });
  }
}

/// Exact, as the C library's is. A quotient that was rounded up to a whole number is one too large.
template <class T>
HWY_INLINE Vec<T> fmod_of(Vec<T> a, Vec<T> b) {
  if constexpr (std::is_same_v<T, float> && HWY_NATIVE_FMA) {
    const Floats divisor = hn::Abs(b), quotient = hn::Abs(a) / divisor;
    if (all_within(quotient, 0x1p22F) && all_within(b, highest<T>)) {
      const Floats rest = hn::NegMulAdd(hn::Trunc(quotient), divisor, hn::Abs(a));
      return hn::CopySign(rest + hn::IfThenElseZero(hn::Lt(rest, zero()), divisor), a);
    }
  }
  return lane_by_lane<T>(a, b, [](T x, T y) { return std::fmod(x, y); });
}

/// Where what `fmod` left and its divisor have opposite signs.
template <class T>
HWY_INLINE auto opposes(Vec<T> rest, Vec<T> b) {
  return hn::Lt(rest * hn::CopySign(splat<T>(1), b), zero<T>());
}

template <class T>
HWY_INLINE Vec<T> remainder_of(Vec<T> a, Vec<T> b) {
  const Vec<T> rest = fmod_of<T>(a, b);
  return hn::IfThenElse(opposes<T>(rest, b), rest + b, rest);
}

/// From the remainder, as floor(a / b) would make 1 // 0.1 ten.
template <class T>
HWY_INLINE Vec<T> floor_quotient_of(Vec<T> a, Vec<T> b) {
  const Vec<T> rest = fmod_of<T>(a, b), plain = a / b;
  const Vec<T> whole = hn::Round((a - rest) / b - hn::IfThenElseZero(opposes<T>(rest, b), splat<T>(1)));
  return hn::IfThenElse(hn::Eq(b, zero<T>()), plain, hn::CopySign(whole, plain));
}

template <class T>
HWY_INLINE Vec<T> hardsigmoid_of(Vec<T> x) {
  return held_between<T>((x + splat<T>(3)) * splat<T>(1.0 / 6), zero<T>(), splat<T>(1));
}

// With e = exp(x) and n = e * (e + 2), tanh(softplus(x)) is n / (n + 2), which is 1 from here on.
inline constexpr int mish_saturation = 20;

template <class T>
HWY_INLINE Vec<T> mish_of(Vec<T> x) {
  const Vec<T> two = splat<T>(2), e = exp_of<T>(smaller<T>(x, splat<T>(mish_saturation))), n = e * (e + two);
  return x * (n / (n + two));
}

template <class T>
HWY_INLINE Vec<T> mish_slope_of(Vec<T> input) {
  const Vec<T> x = smaller<T>(input, splat<T>(mish_saturation)), one = splat<T>(1), two = splat<T>(2);
  const Vec<T> e = exp_of<T>(x), n = e * (e + two), inverse = one / (n + two);
  return inverse * hn::MulAdd(splat<T>(4) * e * x, (e + one) * inverse, n);
}

template <class T>
HWY_INLINE Vec<T> binary_cross_entropy_of(Vec<T> x, Vec<T> target) {
  const Vec<T> least = splat<T>(-100), one = splat<T>(1);
  const Vec<T> loss =
      (target - one) * larger<T>(log1p_of<T>(hn::Neg(x)), least) - target * larger<T>(log_of<T>(x), least);
  return hn::IfThenElse(hn::And(hn::Ge(target, zero<T>()), hn::Le(target, one)), loss, splat<T>(NAN));
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Functions of vectors, with the C library's results for NaN and the infinities, which Highway leaves open.
// float64 goes to the C library itself, lane by lane, but for the ordinary arguments of exp and log.

#if defined(REELGRAD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_MATH_INL_H
#undef REELGRAD_MATH_INL_H
#else
#define REELGRAD_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

template <class T>
inline constexpr T highest = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                                                  : std::numeric_limits<T>::max();
template <class T>
inline constexpr T lowest = std::numeric_limits<T>::has_infinity ? -highest<T>
                                                                 : std::numeric_limits<T>::min();

/// `v` with `filler` in the lanes past `count`.
template <class T>
HWY_INLINE Vec<T> fill_rest(Vec<T> v, int64_t count, T filler) {
  return hn::IfThenElse(hn::FirstN(Tag<T>(), count), v, splat(filler));
}
template <class T>
HWY_INLINE Vec<T> fill_rest(Vec<T> v, Whole, T) {
  return v;
}

/// `function(a, b)` of each lane.
template <class T, class Function>
HWY_INLINE Vec<T> lane_by_lane(Vec<T> a, Vec<T> b, const Function& function) {
  T first[lanes_of<T>], second[lanes_of<T>];
  store(a, first);
  store(b, second);
  for (int64_t i = 0; i < lanes_of<T>; ++i) first[i] = function(first[i], second[i]);
  return load(first);
}

/// `fast(x)` in the lanes that are strictly between `low` and `high`, and `exact` of each of the others.
template <class Fast, class Exact>
HWY_INLINE Vec<double> fast_between(double low, double high, Vec<double> x, const Fast& fast,
                                    const Exact& exact) {
  if constexpr (lanes_of<double> == 1) {
    return lane_by_lane<double>(x, x, exact);
  } else {
    const auto covered = hn::And(hn::Gt(x, splat(low)), hn::Lt(x, splat(high)));
    const Vec<double> result = fast(hn::IfThenElse(covered, x, splat(1.0)));
    return hn::AllTrue(Tag<double>(), covered)
               ? result
               : hn::IfThenElse(covered, result, lane_by_lane<double>(x, x, exact));
  }
}

/// `x` where it is NaN, and `otherwise` elsewhere.
template <class T>
HWY_INLINE Vec<T> nan_or(Vec<T> x, Vec<T> otherwise) {
  return hn::IfThenElse(hn::Eq(x, x), otherwise, x);
}

// NaN wins.
template <class T>
HWY_INLINE Vec<T> larger(Vec<T> a, Vec<T> b) {
  return nan_or<T>(a, hn::IfThenElse(hn::Gt(a, b), a, b));
}
template <class T>
HWY_INLINE Vec<T> smaller(Vec<T> a, Vec<T> b) {
  return nan_or<T>(a, hn::IfThenElse(hn::Lt(a, b), a, b));
}

/// `x` held to [-limit, limit], where NaN becomes a number.
HWY_INLINE Floats bounded(Floats x, float limit) {
  const Floats below = hn::IfThenElse(hn::Lt(x, splat(limit)), x, splat(limit));
  return hn::Max(below, splat(-limit));
}

template <class T>
HWY_INLINE Vec<T> exp_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    return nan_or<T>(x, hn::Exp(Tag<T>(), bounded(x, 104)));
  } else {
    return fast_between(
        -700, 700, x, [](Vec<T> v) REELGRAD_INLINE { return hn::Exp(Tag<T>(), v); },
        [](T value, T) { return std::exp(value); });
  }
}

/// exp(x) for the activations, in half the operations: within 2e-7, with 0 below about -88 and infinity above
/// 88.3. NaN may become a number.
template <class T>
HWY_INLINE Vec<T> quick_exp_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    // exp(x) = 2^n * exp(r). Adding `rounder` leaves n + 127, the bits of 2^n's exponent, at the low end.
    const Floats rounder = splat(0x1.8p23F + 127), held = hn::Max(hn::Min(x, splat(89.0F)), splat(-88.0F));
    const Floats rounded = hn::MulAdd(held, splat(std::numbers::log2e_v<float>), rounder),
                 n = rounded - rounder;
    const Floats r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), held));
    Floats series = splat(0.00829022937F);
    REELGRAD_UNROLL
    for (const float term : {0.0418983921F, 0.166676402F, 0.499991447F, 0.999999702F, 1.0F})
      series = hn::MulAdd(series, r, splat(term));
    return series * hn::BitCast(Tag<T>(), hn::ShiftLeft<23>(hn::BitCast(Tag<uint32_t>(), rounded)));
  } else {
    return exp_of<T>(x);
  }
}

template <class T>
HWY_INLINE Vec<T> log_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    const Floats positive = hn::IfThenElse(hn::Eq(x, splat(highest<T>)), x, hn::Log(Tag<T>(), x));
    const Floats otherwise = hn::IfThenElse(hn::Eq(x, zero()), splat(lowest<T>), splat<T>(NAN));
    return hn::IfThenElse(hn::Gt(x, zero()), positive, otherwise);
  } else {
    return fast_between(
        1e-300, 1e300, x, [](Vec<T> v) REELGRAD_INLINE { return hn::Log(Tag<T>(), v); },
        [](T value, T) { return std::log(value); });
  }
}

template <class T>
HWY_INLINE Vec<T> tanh_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {
    return nan_or<T>(x, hn::Tanh(Tag<T>(), bounded(x, 10)));
  } else {
    return lane_by_lane<T>(x, x, [](T value, T) { return std::tanh(value); });
  }
}

/// log(1 + x). The quotient undoes the rounding of 1 + x.
template <class T>
HWY_INLINE Vec<T> log1p_of(Vec<T> x) {
  const Vec<T> one = splat<T>(1), sum = one + x;
  return hn::IfThenElse(hn::Or(hn::Eq(sum, one), hn::Eq(x, splat(highest<T>))), x,
                        log_of<T>(sum) * (x / (sum - one)));
}

template <class T>
HWY_INLINE Vec<T> sigmoid_of(Vec<T> x) {
  return nan_or<T>(x, splat<T>(1) / (splat<T>(1) + quick_exp_of<T>(hn::Neg(x))));
}

/// log(1 + exp(x)), without overflow.
template <class T>
HWY_INLINE Vec<T> softplus_of(Vec<T> x) {
  const Vec<T> small = exp_of<T>(hn::Neg(hn::Abs(x)));
  if constexpr (std::is_same_v<T, float>) {
    return larger<T>(x, zero<T>()) + hn::Log1p(Tag<T>(), small);
  } else {
    return larger<T>(x, zero<T>()) +
           lane_by_lane<T>(small, small, [](T value, T) { return std::log1p(value); });
  }
}

/// The standard normal density. NaN may become a number.
template <class T>
HWY_INLINE Vec<T> normal_pdf_of(Vec<T> x) {
  return quick_exp_of<T>(splat<T>(-0.5) * x * x) * splat<T>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

/// The standard normal distribution function.
template <class T>
HWY_INLINE Vec<T> normal_cdf_of(Vec<T> x) {
  if constexpr (std::is_same_v<T, float>) {  // Abramowitz and Stegun, 26.2.17: within 7.5e-8
    const Floats t = splat(1.0F) / hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1.0F));
    Floats series = splat(1.330274429F);
    REELGRAD_UNROLL
    for (const float term : {-1.821255978F, 1.781477937F, -0.356563782F, 0.319381530F}) {
      series = hn::MulAdd(series, t, splat(term));
    }
    const Floats tail = normal_pdf_of<T>(x) * series * t;
    return hn::IfThenElse(hn::Lt(x, zero()), tail, splat(1.0F) - tail);
  } else {
    return lane_by_lane<T>(x, x, [](T value, T) { return std::erfc(-value / std::numbers::sqrt2) / 2; });
  }
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

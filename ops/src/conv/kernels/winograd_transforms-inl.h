// The one-dimensional transforms of Winograd's convolution on the points 0, a, -a, b, -b and infinity.
// They take 6 inputs to 7 - n outputs of a filter with n taps, in 6 products:
//   y = combine(evaluate(w) * point_scales * transform_input(x))

#if defined(REELGRAD_WINOGRAD_TRANSFORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_WINOGRAD_TRANSFORMS_INL_H
#undef REELGRAD_WINOGRAD_TRANSFORMS_INL_H
#else
#define REELGRAD_WINOGRAD_TRANSFORMS_INL_H
#endif

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {

inline constexpr int points = 6;

// Near each other's reciprocal, these round less than 1 and 2 do, and their powers are exact in float32.
inline constexpr float a = 0.625F;
inline constexpr float b = 1.5F;

inline constexpr float scale_at_a = 1 / (2 * a * a * (a * a - b * b));
inline constexpr float scale_at_b = 1 / (2 * b * b * (b * b - a * a));
inline constexpr float point_scales[points] = {1 / (a * a * b * b), scale_at_a, scale_at_a,
                                               scale_at_b,          scale_at_b, 1};

HWY_INLINE Floats scaled(Floats value, int point) {
  return point == points - 1 ? value : hn::Mul(value, splat(point_scales[point]));
}

// Each transform reads its values through `in(i)` and hands its results to `out(i, value)`.

/// 6 neighbouring inputs to 6 points.
template <class In, class Out>
HWY_INLINE void transform_input(const In& in, const Out& out) {
  const Floats x1 = in(1), x2 = in(2), x3 = in(3), x4 = in(4);
  const Floats product = splat(a * a * b * b), sum = splat(a * a + b * b);
  out(0, hn::MulAdd(product, in(0), hn::NegMulAdd(sum, x2, x4)));
  const auto pair = [&](int point, float at, float other) REELGRAD_INLINE {
    const Floats even = hn::NegMulAdd(splat(other * other), x2, x4),
                 odd = hn::NegMulAdd(splat(other * other), x1, x3);
    out(point, hn::MulAdd(splat(at), odd, even));
    out(point + 1, hn::NegMulAdd(splat(at), odd, even));
  };
  pair(1, a, b);
  pair(3, b, a);
  out(5, hn::MulAdd(product, x1, hn::NegMulAdd(sum, x3, in(5))));
}

/// The transpose of `transform_input`: 6 points to the gradients of 6 neighbouring inputs.
template <class In, class Out>
HWY_INLINE void spread_to_inputs(const In& in, const Out& out) {
  const Floats m0 = in(0), m1 = in(1), m2 = in(2), m3 = in(3), m4 = in(4), m5 = in(5);
  const Floats product = splat(a * a * b * b), sum = splat(a * a + b * b);
  const Floats even_a = m1 + m2, odd_a = m1 - m2, even_b = m3 + m4, odd_b = m3 - m4;
  out(0, product * m0);
  out(1, hn::NegMulAdd(splat(a * b * b), odd_a, hn::NegMulAdd(splat(b * a * a), odd_b, product * m5)));
  out(2, hn::NegMulAdd(splat(b * b), even_a, hn::NegMulAdd(splat(a * a), even_b, hn::Neg(sum) * m0)));
  out(3, hn::MulAdd(splat(a), odd_a, hn::NegMulAdd(sum, m5, splat(b) * odd_b)));
  out(4, m0 + even_a + even_b);
  out(5, m5);
}

/// The polynomial with `Count` coefficients, at each point.
template <int Count, class In, class Out>
HWY_INLINE void evaluate(const In& in, const Out& out) {
  Floats coefficients[Count];
  REELGRAD_UNROLL
  for (int i = 0; i < Count; ++i) coefficients[i] = in(i);
  out(0, coefficients[0]);
  const auto pair = [&](int point, float at) REELGRAD_INLINE {
    Floats even_and_odd[2] = {coefficients[0], coefficients[1]};
    REELGRAD_UNROLL
    for (int i = 2; i < Count; ++i) {
      even_and_odd[i % 2] =
          hn::MulAdd(splat(i < 4 ? at * at : at * at * at * at), coefficients[i], even_and_odd[i % 2]);
    }
    out(point, hn::MulAdd(splat(at), even_and_odd[1], even_and_odd[0]));
    out(point + 1, hn::NegMulAdd(splat(at), even_and_odd[1], even_and_odd[0]));
  };
  pair(1, a);
  pair(3, b);
  out(5, coefficients[Count - 1]);
}

/// The transpose of `evaluate`: 6 points to `Count` results.
template <int Count, class In, class Out>
HWY_INLINE void combine(const In& in, const Out& out) {
  const Floats m1 = in(1), m2 = in(2), m3 = in(3), m4 = in(4);
  const Floats at_a[2] = {hn::Add(m1, m2), hn::Sub(m1, m2)}, at_b[2] = {hn::Add(m3, m4), hn::Sub(m3, m4)};
  out(0, hn::Add(hn::Add(in(0), at_a[0]), at_b[0]));
  float a_power = a, b_power = b;
  REELGRAD_UNROLL
  for (int i = 1; i < Count; ++i, a_power *= a, b_power *= b) {
    const Floats rest = i == Count - 1 ? hn::MulAdd(splat(b_power), at_b[i % 2], in(5))
                                       : hn::Mul(splat(b_power), at_b[i % 2]);
    out(i, hn::MulAdd(splat(a_power), at_a[i % 2], rest));
  }
}

/// An `in` that reads vectors `stride` floats apart.
HWY_INLINE auto read(const float* from, int64_t stride) {
  return [=](int i) REELGRAD_INLINE { return load(from + i * stride); };
}
/// An `out` that writes vectors `stride` floats apart.
HWY_INLINE auto write(float* to, int64_t stride) {
  return [=](int i, Floats value) REELGRAD_INLINE { store(value, to + i * stride); };
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif

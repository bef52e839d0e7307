// The parts of a `ChannelTransform` as functions of vectors.

#if defined(REELGRAD_CHANNEL_TRANSFORM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_CHANNEL_TRANSFORM_INL_H
#undef REELGRAD_CHANNEL_TRANSFORM_INL_H
#else
#define REELGRAD_CHANNEL_TRANSFORM_INL_H
#endif

#include "ops/src/kernels/channel_transform.h"
#include "ops/src/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// An activation whose kind is known at compile time.
template <Activation::Kind Which>
struct VectorActivation {
  using enum Activation::Kind;

  HWY_INLINE Floats value(Floats x) const {
    if constexpr (Which == clamp) {
      const Floats raised = hn::IfThenElse(hn::Le(x, p), p, x);
      return hn::IfThenElse(hn::Ge(raised, q), q, raised);
    } else if constexpr (Which == leaky_relu) {
      return hn::IfThenElse(hn::Gt(x, zero()), x, x * p);
    } else if constexpr (Which == silu) {
      return silu_of<float>(x);
    } else if constexpr (Which == hardswish) {
      return x * hn::Min(hn::Max((x + splat(3.0F)) * splat<float>(1.0 / 6), zero()), splat(1.0F));
    } else if constexpr (Which == gelu) {
      return x * normal_cdf_of<float>(x);
    } else {
      return x;
    }
  }

  /// g times the slope at x.
  HWY_INLINE Floats gradient(Floats g, Floats x) const {
    if constexpr (Which == clamp) {
      return hn::IfThenZeroElse(hn::Or(hn::Le(x, p), hn::Ge(x, q)), g);
    } else if constexpr (Which == leaky_relu) {
      return hn::IfThenElse(hn::Gt(x, zero()), g, g * p);
    } else if constexpr (Which == silu) {
      return g * silu_slope_of<float>(x);
    } else if constexpr (Which == hardswish) {
      const Floats between = g * hn::MulAdd(x, splat<float>(1.0 / 3), splat(0.5F));
      return hn::IfThenZeroElse(hn::Le(x, splat(-3.0F)), hn::IfThenElse(hn::Lt(x, splat(3.0F)), between, g));
    } else if constexpr (Which == gelu) {
      return g * hn::MulAdd(x, normal_pdf_of<float>(x), normal_cdf_of<float>(x));
    } else {
      return g;
    }
  }

  Floats p, q;
};

/// Calls `body(VectorActivation)`, so `body` is compiled once for each kind.
template <class Body>
HWY_INLINE void with_activation(const Activation& activation, const Body& body) {
  using enum Activation::Kind;
  constexpr float never = std::numeric_limits<float>::quiet_NaN();  // a bound that no value reaches
  const Floats p = splat(activation.p), q = splat(activation.q);
  switch (activation.kind) {
    case none: return body(VectorActivation<none>{p, q});
    case clamp:
      return body(VectorActivation<clamp>{activation.p == lowest<float> ? splat(never) : p,
                                          activation.q == highest<float> ? splat(never) : q});
    case leaky_relu: return body(VectorActivation<leaky_relu>{p, q});
    case silu: return body(VectorActivation<silu>{p, q});
    case hardswish: return body(VectorActivation<hardswish>{p, q});
    case gelu: return body(VectorActivation<gelu>{p, q});
  }
}

/// Changes no value, not even the sign of a zero.
inline constexpr ChannelMap<float> identity_map = {.centre = 0, .slope = 1, .offset = -0.0F};

/// The map, the addend's gain and the plane's scale, for each lane.
struct Coefficients {
  HWY_INLINE Floats map(Floats x) const { return hn::MulAdd(x - centre, slope, offset); }

  Floats centre, slope, offset, gain, scale;
};

/// Those of one plane in every lane. `channel` counts from where `transform` does.
HWY_INLINE Coefficients plane_coefficients(const ChannelTransform& transform, int64_t channel) {
  const ChannelMap<float>& map = transform.maps != nullptr ? transform.maps[channel] : identity_map;
  return {splat(map.centre), splat(map.slope), splat(map.offset),
          splat(transform.addend_has_gain ? map.gain : 1.0F),
          splat(transform.plane_scales != nullptr ? transform.plane_scales[channel] : 1.0F)};
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

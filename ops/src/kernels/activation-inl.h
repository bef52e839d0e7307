// Each activation is one struct: `value(x)`, and `gradient(g, x)`, which is g times the slope at x.

#if defined(REELGRAD_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_ACTIVATION_INL_H
#undef REELGRAD_ACTIVATION_INL_H
#else
#define REELGRAD_ACTIVATION_INL_H
#endif

#include "ops/src/kernels/activation.h"
#include "ops/src/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::activations {

template <class T>
struct Identity {
  HWY_INLINE Vec<T> value(Vec<T> x) const { return x; }
  HWY_INLINE Vec<T> gradient(Vec<T> g, Vec<T>) const { return g; }
};

/// A bound that is NaN is never reached.
template <class T>
struct Clamp {
  HWY_INLINE Vec<T> value(Vec<T> x) const {
    if constexpr (HWY_ARCH_X86 && lanes_of < T >> 1) {
      return hn::Min(high, hn::Max(low, x));  // there, a NaN on either side gives the second operand
    } else {
      return hn::IfThenElse(hn::Gt(x, high), high, hn::IfThenElse(hn::Lt(x, low), low, x));
    }
  }
  HWY_INLINE Vec<T> gradient(Vec<T> g, Vec<T> x) const {
    return hn::IfThenZeroElse(hn::Or(hn::Le(x, low), hn::Ge(x, high)), g);
  }

  Vec<T> low, high;
};

template <class T>
struct LeakyRelu {
  HWY_INLINE Vec<T> value(Vec<T> x) const { return gradient(x, x); }
  HWY_INLINE Vec<T> gradient(Vec<T> g, Vec<T> x) const {
    return hn::IfThenElse(hn::Gt(x, zero<T>()), g, g * slope);
  }

  Vec<T> slope;
};

template <class T>
struct Silu {
  HWY_INLINE Vec<T> value(Vec<T> x) const { return x / (splat<T>(1) + quick_exp_of<T>(hn::Neg(x))); }
  HWY_INLINE Vec<T> gradient(Vec<T> g, Vec<T> x) const {
    const Vec<T> one = splat<T>(1), s = one / (one + quick_exp_of<T>(hn::Neg(x)));
    return g * (s * hn::MulAdd(x, one - s, one));
  }
};

template <class T>
struct Hardswish {
  HWY_INLINE Vec<T> value(Vec<T> x) const {
    return x * hn::Min(hn::Max((x + splat<T>(3)) * splat<T>(1.0 / 6), zero<T>()), splat<T>(1));
  }
  HWY_INLINE Vec<T> gradient(Vec<T> g, Vec<T> x) const {
    const Vec<T> between = g * hn::MulAdd(x, splat<T>(1.0 / 3), splat<T>(0.5));
    return hn::IfThenZeroElse(hn::Le(x, splat<T>(-3)), hn::IfThenElse(hn::Lt(x, splat<T>(3)), between, g));
  }
};

template <class T>
struct Gelu {
  HWY_INLINE Vec<T> value(Vec<T> x) const { return x * normal_cdf_of<T>(x); }
  HWY_INLINE Vec<T> gradient(Vec<T> g, Vec<T> x) const {
    return g * hn::MulAdd(x, normal_pdf_of<T>(x), normal_cdf_of<T>(x));
  }
};

/// Calls `body` with the struct that `activation` names, so `body` is compiled once for each.
template <class T, class Body>
HWY_INLINE void with(const Activation& activation, const Body& body) {
  const auto bound = [](double value, T open) REELGRAD_INLINE {
    return splat(static_cast<T>(value) == open ? std::numeric_limits<T>::quiet_NaN() : static_cast<T>(value));
  };
  switch (activation.kind) {
    using enum Activation::Kind;
    case none: return body(Identity<T>());
    case clamp: return body(Clamp<T>{bound(activation.p, lowest<T>), bound(activation.q, highest<T>)});
    case leaky_relu: return body(LeakyRelu<T>{splat(static_cast<T>(activation.p))});
    case silu: return body(Silu<T>());
    case hardswish: return body(Hardswish<T>());
    case gelu: return body(Gelu<T>());
  }
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::activations
HWY_AFTER_NAMESPACE();

#endif

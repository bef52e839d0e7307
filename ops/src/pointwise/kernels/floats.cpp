#include "ops/src/pointwise/kernels/floats.h"

#include <stdexcept>

#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/pointwise/kernels/floats.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/activation-inl.h"
#include "ops/src/pointwise/kernels/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
struct Chunk {
  T* output;
  const void* const* inputs;
  int64_t count;

  template <class Function>
  HWY_INLINE void map(const Function& function) const {
    const T *a = static_cast<const T*>(inputs[0]), *b = static_cast<const T*>(inputs[1]),
            *c = static_cast<const T*>(inputs[2]);
    T* to = output;
    for (int64_t i = 0, end = count; i < end; i += lanes_of<T>) {
      store(function(load(streamed(a + i)), load(streamed(b + i)), load(c + i)), streamed(to + i));
    }
  }
};

template <class T>
void map_activation_gradient(Formula formula, Constants constants, const Chunk<T>& chunk) {
  using V = Vec<T>;
  const V p = splat<T>(constants.p), q = splat<T>(constants.q), r = splat<T>(constants.r), none = zero<T>();
  switch (formula) {
    case Formula::softplus_gradient:
      return chunk.map(
          [&](V g, V x, V) { return hn::IfThenElse(hn::Gt(x * p, q), g, g * sigmoid_of<T>(x * p)); });
    case Formula::mish_gradient: return chunk.map([&](V g, V x, V) { return g * mish_slope_of<T>(x); });
    case Formula::elu_gradient:
      return chunk.map(
          [&](V g, V x, V) { return g * hn::IfThenElse(hn::Gt(x, none), r, p * q * exp_of<T>(q * x)); });
    case Formula::prelu_gradient:
      return chunk.map([&](V g, V x, V slope) { return hn::IfThenElse(hn::Gt(x, none), g, g * slope); });
    case Formula::prelu_slope_gradient:
      return chunk.map([&](V g, V x, V) { return hn::IfThenZeroElse(hn::Gt(x, none), g * x); });
    case Formula::hardtanh_gradient:
      return chunk.map(
          [&](V g, V x, V) { return hn::IfThenElseZero(hn::And(hn::Gt(x, p), hn::Lt(x, q)), g * r); });
    default: throw std::logic_error("a formula has no kernel for floats");
  }
}

template <class T>
void map_gradient(Formula formula, Constants constants, const Chunk<T>& chunk) {
  using V = Vec<T>;
  const V p = splat<T>(constants.p), q = splat<T>(constants.q), one = splat<T>(1);
  switch (formula) {
    case Formula::abs_gradient: return chunk.map([&](V g, V x, V) { return g * sign_of<T>(x); });
    case Formula::clamp_gradient:
      return chunk.map(
          [&](V g, V x, V) { return hn::IfThenElseZero(hn::And(hn::Ge(x, p), hn::Le(x, q)), g); });
    case Formula::gelu_tanh_gradient:
      return chunk.map([&](V g, V x, V) {
        const V linear = splat<T>(gelu_linear),
                s = sigmoid_of<T>(x * hn::MulAdd(x * x, splat<T>(gelu_cubic), linear));
        return g * hn::MulAdd(x * s * (one - s), hn::MulAdd(x * x, splat<T>(3 * gelu_cubic), linear), s);
      });
    case Formula::sigmoid_gradient: return chunk.map([&](V g, V y, V) { return g * (one - y) * y; });
    case Formula::tanh_gradient: return chunk.map([&](V g, V y, V) { return g * hn::NegMulAdd(y, y, one); });
    case Formula::sqrt_gradient: return chunk.map([&](V g, V y, V) { return g / (y + y); });
    case Formula::inverse_sqrt_gradient:
      return chunk.map([&](V g, V y, V) { return splat<T>(-0.5) * g * (y * y * y); });
    case Formula::reciprocal_gradient: return chunk.map([&](V g, V y, V) { return hn::Neg(g) * (y * y); });
    case Formula::whole_power_gradient:
      return chunk.map([&, exponent = static_cast<int>(constants.p) - 1](V g, V x, V) {
        return g * (p * whole_power_of<T>(x, exponent));
      });
    case Formula::erf_gradient:
      return chunk.map([&](V g, V x, V) {
        return g * splat<T>(2 * std::numbers::inv_sqrtpi) * exp_of<T>(hn::Neg(x * x));
      });
    case Formula::huber_gradient:
      return chunk.map(
          [&](V g, V x, V target) { return g * q * held_between<T>(x - target, hn::Neg(p), p); });
    case Formula::binary_cross_entropy_gradient:
      return chunk.map([&](V g, V x, V target) {
        return g * (x - target) / hn::Max((one - x) * x, splat<T>(least_bernoulli_variance));
      });
    default: return map_activation_gradient(formula, constants, chunk);
  }
}

template <class T>
void map_activation_or_loss(Formula formula, Constants constants, const Chunk<T>& chunk) {
  using V = Vec<T>;
  const V p = splat<T>(constants.p), q = splat<T>(constants.q), r = splat<T>(constants.r), none = zero<T>();
  switch (formula) {
    case Formula::softplus:
      return chunk.map([&, inverse = splat<T>(1 / constants.p)](V a, V, V) {
        return hn::IfThenElse(hn::Gt(a * p, q), a, softplus_of<T>(a * p) * inverse);
      });
    case Formula::mish: return chunk.map([&](V a, V, V) { return mish_of<T>(a); });
    case Formula::elu:
      return chunk.map(
          [&](V a, V, V) { return hn::IfThenElse(hn::Gt(a, none), r * a, p * expm1_of<T>(q * a)); });
    case Formula::prelu:
      return chunk.map([&](V a, V b, V) { return hn::IfThenElse(hn::Gt(a, none), a, a * b); });
    case Formula::hardsigmoid: return chunk.map([&](V a, V, V) { return hardsigmoid_of<T>(a); });
    case Formula::huber:
      return chunk.map([&](V a, V b, V) {
        const V inner = held_between<T>(a - b, hn::Neg(p), p);
        return q * inner * hn::NegMulAdd(inner, splat<T>(0.5), a - b);
      });
    case Formula::binary_cross_entropy:
      return chunk.map([&](V a, V b, V) { return binary_cross_entropy_of<T>(a, b); });
    default: return map_gradient(formula, constants, chunk);
  }
}

template <class T>
void map_rounding(Formula formula, Constants constants, const Chunk<T>& chunk) {
  using V = Vec<T>;
  switch (formula) {
    case Formula::round: return chunk.map([&](V a, V, V) { return hn::Round(a); });
    case Formula::floor: return chunk.map([&](V a, V, V) { return hn::Floor(a); });
    case Formula::ceil: return chunk.map([&](V a, V, V) { return hn::Ceil(a); });
    case Formula::trunc: return chunk.map([&](V a, V, V) { return hn::Trunc(a); });
    case Formula::sign: return chunk.map([&](V a, V, V) { return sign_of<T>(a); });
    case Formula::floor_divide: return chunk.map([&](V a, V b, V) { return floor_quotient_of<T>(a, b); });
    case Formula::trunc_divide: return chunk.map([&](V a, V b, V) { return hn::Trunc(a / b); });
    case Formula::remainder: return chunk.map([&](V a, V b, V) { return remainder_of<T>(a, b); });
    case Formula::fmod: return chunk.map([&](V a, V b, V) { return fmod_of<T>(a, b); });
    default: return map_activation_or_loss(formula, constants, chunk);
  }
}

template <class T>
void map_function(Formula formula, Constants constants, const Chunk<T>& chunk) {
  using V = Vec<T>;
  const V p = splat<T>(constants.p), q = splat<T>(constants.q), one = splat<T>(1);
  switch (formula) {
    case Formula::add_scaled: return chunk.map([&](V a, V b, V) { return hn::MulAdd(p, b, a); });
    case Formula::divide: return chunk.map([&](V a, V b, V) { return a / b; });
    case Formula::whole_power:
      return chunk.map([&, exponent = static_cast<int>(constants.p)](V a, V, V) {
        return whole_power_of<T>(a, exponent);
      });
    case Formula::exp: return chunk.map([&](V a, V, V) { return exp_of<T>(a); });
    case Formula::log: return chunk.map([&](V a, V, V) { return log_of<T>(a); });
    case Formula::sqrt: return chunk.map([&](V a, V, V) { return hn::Sqrt(a); });
    case Formula::inverse_sqrt: return chunk.map([&](V a, V, V) { return one / hn::Sqrt(a); });
    case Formula::log1p: return chunk.map([&](V a, V, V) { return log1p_of<T>(a); });
    case Formula::expm1: return chunk.map([&](V a, V, V) { return expm1_of<T>(a); });
    case Formula::sin: return chunk.map([&](V a, V, V) { return sin_of<T>(a); });
    case Formula::cos: return chunk.map([&](V a, V, V) { return cos_of<T>(a); });
    case Formula::erf: return chunk.map([&](V a, V, V) { return erf_of<T>(a); });
    case Formula::matches:
      return chunk.map(
          [&](V a, V b, V) { return hn::IfThenElseZero(hn::Or(hn::Eq(a, b), hn::IsNaN(a)), one); });
    case Formula::normal_cdf: return chunk.map([&](V a, V, V) { return normal_cdf_of<T>(a); });
    case Formula::clamp: return chunk.map([&](V a, V, V) { return clamp_of<T>(a, p, q); });
    case Formula::gelu_tanh:
      return chunk.map([&](V a, V, V) {
        return a * sigmoid_of<T>(a * hn::MulAdd(a * a, splat<T>(gelu_cubic), splat<T>(gelu_linear)));
      });
    case Formula::sigmoid: return chunk.map([&](V a, V, V) { return sigmoid_of<T>(a); });
    case Formula::tanh: return chunk.map([&](V a, V, V) { return tanh_of<T>(a); });
    default: return map_rounding(formula, constants, chunk);
  }
}

template <class T>
void map_chunk(Formula formula, Constants constants, const void* const* inputs, void* output, int64_t count) {
  using V = Vec<T>;
  const Chunk<T> chunk = {static_cast<T*>(output), inputs, count};
  const V none = zero<T>(), one = splat<T>(1);
  switch (formula) {
    case Formula::activation:
      return activations::with<T>(constants.activation, [&](auto function) REELGRAD_INLINE {
        chunk.map([&](V x, V, V) REELGRAD_INLINE { return function.value(x); });
      });
    case Formula::activation_gradient:
      return activations::with<T>(constants.activation, [&](auto function) REELGRAD_INLINE {
        chunk.map([&](V g, V x, V) REELGRAD_INLINE { return function.gradient(g, x); });
      });
    case Formula::add: return chunk.map([&](V a, V b, V) { return a + b; });
    case Formula::subtract: return chunk.map([&](V a, V b, V) { return a - b; });
    case Formula::multiply: return chunk.map([&](V a, V b, V) { return a * b; });
    case Formula::maximum: return chunk.map([&](V a, V b, V) { return larger<T>(a, b); });
    case Formula::minimum: return chunk.map([&](V a, V b, V) { return smaller<T>(a, b); });
    case Formula::equal: return chunk.map([&](V a, V b, V) { return hn::IfThenElseZero(hn::Eq(a, b), one); });
    case Formula::not_equal:
      return chunk.map([&](V a, V b, V) { return hn::IfThenZeroElse(hn::Eq(a, b), one); });
    case Formula::less: return chunk.map([&](V a, V b, V) { return hn::IfThenElseZero(hn::Lt(a, b), one); });
    case Formula::less_or_equal:
      return chunk.map([&](V a, V b, V) { return hn::IfThenElseZero(hn::Le(a, b), one); });
    case Formula::choose:
      return chunk.map([&](V a, V b, V c) { return hn::IfThenElse(hn::Eq(c, none), b, a); });
    case Formula::negate: return chunk.map([&](V a, V, V) { return hn::Neg(a); });
    case Formula::abs: return chunk.map([&](V a, V, V) { return hn::Abs(a); });
    case Formula::power: return chunk.map([&](V a, V b, V) { return power_of<T>(a, b); });
    default: return map_function(formula, constants, chunk);
  }
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void map_floats(Formula formula, Constants constants, const void* const* inputs, void* output,
                int64_t count) {
  REELGRAD_DISPATCH_VECTORS_OF(T, map_chunk)(formula, constants, inputs, output, count);
}

template void map_floats<float>(Formula, Constants, const void* const*, void*, int64_t);
template void map_floats<double>(Formula, Constants, const void* const*, void*, int64_t);

}  // namespace reelgrad::kernels
#endif

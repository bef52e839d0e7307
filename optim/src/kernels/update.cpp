#include "optim/src/kernels/update.h"

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optim/src/kernels/update.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

using detail::UpdateRule;

template <class T>
HWY_INLINE Vec<T> coefficient(double value) {
  return splat(static_cast<T>(value));
}

/// p = shrink * p - step_size * direction(g, i, width). The branches in here and in `direction` go the same
/// way for a whole parameter, and cost nothing beside the memory traffic.
template <class T, class Direction>
HWY_INLINE void descend(const UpdateRule& rule, double shrink_factor, T* param, const T* grad, Range range,
                        const Direction& direction) {
  const Vec<T> grad_scale = coefficient<T>(rule.grad_scale), weight_decay = coefficient<T>(rule.weight_decay);
  const Vec<T> step_size = coefficient<T>(rule.step_size), shrink = coefficient<T>(shrink_factor);
  const bool decays = rule.weight_decay != 0;  // or 0 times an infinite weight would be NaN
  for_vectors<T>(range.size(), [&](int64_t offset, auto width) REELGRAD_INLINE {
    const int64_t i = range.begin + offset;
    const Vec<T> p = load(param + i, width);
    Vec<T> g = hn::Mul(grad_scale, load(grad + i, width));
    if (decays) g = hn::MulAdd(weight_decay, p, g);
    store(hn::NegMulAdd(step_size, direction(g, i, width), hn::Mul(shrink, p)), param + i, width);
  });
}

/// buffer = keep * buffer + take * value.
template <class T>
struct RunningSum {
  T* buffer;
  Vec<T> keep, take;

  template <class Width>
  HWY_INLINE Vec<T> add(Vec<T> value, int64_t i, Width width) const {
    const Vec<T> sum = hn::MulAdd(take, value, hn::Mul(keep, load(buffer + i, width)));
    store(sum, buffer + i, width);
    return sum;
  }
};

template <class T>
HWY_INLINE RunningSum<T> running_sum(T* buffer, double keep, double take) {
  return {buffer, coefficient<T>(keep), coefficient<T>(take)};
}

template <class T>
void update(const UpdateRule& rule, const UpdateOperands<T>& operands, Range range) {
  const auto& buffers = operands.buffers;
  if (const auto* sgd = std::get_if<UpdateRule::Sgd>(&rule.method)) {
    const auto velocity = running_sum(buffers[0], sgd->momentum, 1 - sgd->dampening);
    const bool nesterov = sgd->nesterov;
    descend(rule, 1, operands.param, operands.grad, range,
            [&](Vec<T> g, int64_t i, auto width) REELGRAD_INLINE {
              if (velocity.buffer == nullptr) return g;
              const Vec<T> v = velocity.add(g, i, width);
              return nesterov ? hn::MulAdd(velocity.keep, v, g) : v;
            });
  } else if (const auto* adam = std::get_if<UpdateRule::Adam>(&rule.method)) {
    const auto mean = running_sum(buffers[0], adam->beta1, 1 - adam->beta1);
    const auto mean_square = running_sum(buffers[1], adam->beta2, 1 - adam->beta2);
    T* const largest = buffers[2];
    const Vec<T> correction = coefficient<T>(adam->root_correction), eps = coefficient<T>(adam->eps);
    descend(rule, adam->shrink, operands.param, operands.grad, range,
            [&](Vec<T> g, int64_t i, auto width) REELGRAD_INLINE {
              Vec<T> square = mean_square.add(hn::Mul(g, g), i, width);
              if (largest != nullptr) {
                square = hn::Max(load(largest + i, width), square);
                store(square, largest + i, width);
              }
              return hn::Div(mean.add(g, i, width), hn::MulAdd(hn::Sqrt(square), correction, eps));
            });
  } else if (const auto* rms = std::get_if<UpdateRule::RmsProp>(&rule.method)) {
    const auto mean_square = running_sum(buffers[0], rms->alpha, 1 - rms->alpha);
    const auto velocity = running_sum(buffers[1], rms->momentum, 1);
    const auto mean = running_sum(buffers[2], rms->alpha, 1 - rms->alpha);
    const Vec<T> eps = coefficient<T>(rms->eps);
    descend(rule, 1, operands.param, operands.grad, range,
            [&](Vec<T> g, int64_t i, auto width) REELGRAD_INLINE {
              Vec<T> square = mean_square.add(hn::Mul(g, g), i, width);
              if (mean.buffer != nullptr) {
                const Vec<T> centre = mean.add(g, i, width);
                square = hn::NegMulAdd(centre, centre, square);
              }
              const Vec<T> scaled = hn::Div(g, hn::Add(hn::Sqrt(square), eps));
              return velocity.buffer != nullptr ? velocity.add(scaled, i, width) : scaled;
            });
  } else if (const auto* adadelta = std::get_if<UpdateRule::Adadelta>(&rule.method)) {
    const auto mean_square = running_sum(buffers[0], adadelta->rho, 1 - adadelta->rho);
    const auto mean_square_update = running_sum(buffers[1], adadelta->rho, 1 - adadelta->rho);
    const Vec<T> eps = coefficient<T>(adadelta->eps);
    descend(rule, 1, operands.param, operands.grad, range,
            [&](Vec<T> g, int64_t i, auto width) REELGRAD_INLINE {
              const Vec<T> square = hn::Add(mean_square.add(hn::Mul(g, g), i, width), eps);
              const Vec<T> square_update = hn::Add(load(mean_square_update.buffer + i, width), eps);
              const Vec<T> delta = hn::Mul(hn::Sqrt(hn::Div(square_update, square)), g);
              mean_square_update.add(hn::Mul(delta, delta), i, width);
              return delta;
            });
  }
}

template <class T>
double sum_of_squares(const T* values, int64_t count) {
  constexpr int64_t block = 64 * lanes_of<T>;  // short sums keep float32's rounding small, and overlap
  double total = 0;
  for (int64_t start = 0; start < count; start += block) {
    Vec<T> sum = zero<T>();
    for_vectors<T>(std::min(block, count - start), [&](int64_t i, auto width) REELGRAD_INLINE {
      const Vec<T> value = load(values + start + i, width);
      sum = hn::MulAdd(value, value, sum);
    });
    total += sum_lanes<T>(sum);
  }
  return total;
}

template <class T>
void scale_in_place(T* values, double factor, int64_t count) {
  const Vec<T> scale = coefficient<T>(factor);
  for_vectors<T>(count, [&](int64_t i, auto width) REELGRAD_INLINE {
    store(hn::Mul(load(values + i, width), scale), values + i, width);
  });
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void update(const detail::UpdateRule& rule, const UpdateOperands<T>& operands, detail::Range range) {
  REELGRAD_DISPATCH(update<T>)(rule, operands, range);
}

template <class T>
double sum_of_squares(const T* values, detail::Range range) {
  return REELGRAD_DISPATCH(sum_of_squares<T>)(values + range.begin, range.size());
}

template <class T>
void scale_in_place(T* values, double factor, detail::Range range) {
  REELGRAD_DISPATCH(scale_in_place<T>)(values + range.begin, factor, range.size());
}

template void update(const detail::UpdateRule&, const UpdateOperands<float>&, detail::Range);
template void update(const detail::UpdateRule&, const UpdateOperands<double>&, detail::Range);
template double sum_of_squares(const float*, detail::Range);
template double sum_of_squares(const double*, detail::Range);
template void scale_in_place(float*, double, detail::Range);
template void scale_in_place(double*, double, detail::Range);

}  // namespace reelgrad::kernels
#endif

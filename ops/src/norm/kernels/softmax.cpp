#include "ops/src/norm/kernels/softmax.h"

#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/norm/kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// One contiguous line, whose results are folded across the lanes, or else a line in each lane.
template <class T>
struct Bundle {
  int64_t start;
  int64_t stride;  // from one vector to the next
  int64_t steps;
  int64_t width;  // of each vector but the last
  int64_t last_width;
  bool single_line;

  /// Calls `body(offset, width)` for each of the vectors from `first` up to `end`.
  template <class Body>
  HWY_INLINE void each(int64_t first, int64_t end, const Body& body) const {
    const int64_t whole = width < lanes_of<T> ? 0 : last_width < width ? steps - 1 : steps;
    const int64_t step = stride, middle = std::min(whole, end);
    int64_t i = first, at = start + first * step;
    for (; i < middle; ++i, at += step) body(at, Whole());
    if constexpr (lanes_of<T> != 1) {
      for (; i < end; ++i, at += step) body(at, last_width);
    }
  }
  template <class Body>
  HWY_INLINE void each(const Body& body) const {
    each(0, steps, body);
  }

  /// The sum of `term(offset, width)` over each line. Kahan's compensation keeps long lines accurate.
  template <class Term>
  HWY_INLINE Vec<T> sum(const Term& term) const {
    Vec<T> total = zero<T>(), excess = zero<T>();
    constexpr int64_t plain_terms = 8;  // between two compensations, which would otherwise set the pace
    for (int64_t first = 0; first < steps; first += plain_terms) {
      Vec<T> few = zero<T>();
      each(first, std::min(steps, first + plain_terms),
           [&](int64_t i, auto part) REELGRAD_INLINE { few = few + keep_first<T>(term(i, part), part); });
      const Vec<T> addend = few - excess, next = total + addend;
      excess = hn::IfThenElseZero(hn::IsFinite(next), (next - total) - addend);
      total = next;
    }
    return single_line ? splat(sum_lanes<T>(total)) : total;
  }

  /// May pass over NaN, which then shows in the sum.
  HWY_INLINE Vec<T> largest(const T* values) const {
    Vec<T> result = splat(lowest<T>);
    each([&](int64_t i, auto part) REELGRAD_INLINE {
      result = hn::Max(result, fill_rest(load(values + i, part), part, lowest<T>));
    });
    return single_line ? hn::MaxOfLanes(Tag<T>(), result) : result;
  }
};

/// exp(x) for an `x` that is not above zero.
template <class T>
HWY_INLINE Vec<T> share_of(Vec<T> x) {
  return nan_or<T>(x, quick_exp_of<T>(x));
}

/// What a bundle reads and writes. `second` may be null.
template <class T>
struct Operands {
  const T *first, *second;
  T* output;
};

template <class T>
using BundleKernel = void (*)(const Bundle<T>& bundle, Operands<T> operands, bool logarithm);

/// Runs `kernel` on `columns` lines that lie side by side. Planes are often a multiple of 4 KiB apart, and
/// would evict each other between a bundle's passes, so the lines are copied together first.
template <class T>
void run_side_by_side(Lines lines, int64_t columns, Operands<T> given, bool logarithm,
                      BundleKernel<T> kernel) {
  const int64_t pitch = (ceil_div(columns, lanes_of<T>) | 1) * lanes_of<T>, size = lines.length * pitch;
  const Scratch<T> memory((given.second != nullptr ? 2 : 1) * size);
  T *const first = memory.data(), *const second = given.second != nullptr ? first + size : nullptr;
  for (int64_t i = 0; i < lines.length; ++i) {
    copy_row(first + i * pitch, given.first + i * lines.inner, columns);
    if (second != nullptr) copy_row(second + i * pitch, given.second + i * lines.inner, columns);
  }
  for (int64_t column = 0; column < columns; column += lanes_of<T>) {
    const int64_t width = std::min(lanes_of<T>, columns - column);
    kernel({column, pitch, lines.length, width, width, false}, {first, second, first}, logarithm);
  }
  for (int64_t i = 0; i < lines.length; ++i)
    copy_row(given.output + i * lines.inner, first + i * pitch, columns);
}

template <class T>
void for_bundles(Lines lines, Operands<T> all, bool logarithm, BundleKernel<T> kernel) {
  constexpr int64_t width = lanes_of<T>, elements_at_once = 8192;
  const int64_t row_steps = ceil_div(lines.length, width);
  const int64_t most =
      round_up(std::max<int64_t>(1, elements_at_once / std::max<int64_t>(1, lines.length)), width);
  const int64_t per_outer = ceil_div(lines.inner, most);
  // An exponential costs several times a trip to memory, so tasks are smaller than usual.
  const int64_t grain = detail::rows_per_task(4 * lines.length * std::min(lines.inner, most));
  parallel_ranges(lines.outer * per_outer, grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t column = item % per_outer * most, columns = std::min(most, lines.inner - column);
      const int64_t start = item / per_outer * lines.length * lines.inner + column;
      if (lines.inner == 1) {
        kernel({start, width, row_steps, width, lines.length - (row_steps - 1) * width, true}, all,
               logarithm);
      } else if (columns <= width) {
        kernel({start, lines.inner, lines.length, columns, columns, false}, all, logarithm);
      } else {
        run_side_by_side<T>(
            lines, columns,
            {all.first + start, all.second != nullptr ? all.second + start : nullptr, all.output + start},
            logarithm, kernel);
      }
    }
  });
}

template <class T>
void softmax_bundle(const Bundle<T>& bundle, Operands<T> operands, bool logarithm) {
  const T* const input = operands.first;
  T* const output = operands.output;
  const Vec<T> largest = bundle.largest(input);
  // For a logarithm the largest terms, which are 1, are counted apart, so that they do not swamp the
  // others.
  Vec<T> ones = zero<T>();
  const Vec<T> total = bundle.sum([&](int64_t i, auto part) REELGRAD_INLINE {
    const Vec<T> exponent = load(input + i, part) - largest, power = share_of<T>(exponent);
    if (!logarithm) {
      store(power, output + i, part);
      return power;
    }
    const auto is_one = exponent == zero<T>();
    ones = ones + keep_first<T>(hn::IfThenElseZero(is_one, power), part);
    return hn::IfThenZeroElse(is_one, power);
  });
  if (bundle.single_line) ones = splat(sum_lanes<T>(ones));
  const Vec<T> norm = logarithm ? log1p_of<T>(total + (ones - splat<T>(1))) : splat<T>(1) / total;
  bundle.each([&](int64_t i, auto part) REELGRAD_INLINE {
    store(logarithm ? (load(input + i, part) - largest) - norm : load(output + i, part) * norm, output + i,
          part);
  });
}

template <class T>
void gradient_bundle(const Bundle<T>& bundle, Operands<T> operands, bool logarithm) {
  const T *const gradient = operands.first, *const output = operands.second;
  T* const input_gradient = operands.output;
  const Vec<T> total = bundle.sum([&](int64_t i, auto part) REELGRAD_INLINE {
    return logarithm ? load(gradient + i, part) : load(gradient + i, part) * load(output + i, part);
  });
  bundle.each([&](int64_t i, auto part) REELGRAD_INLINE {
    const Vec<T> g = load(gradient + i, part), y = load(output + i, part);
    store(logarithm ? hn::NegMulAdd(share_of<T>(y), total, g) : y * (g - total), input_gradient + i, part);
  });
}

template <class T>
void softmax_lines(Lines lines, bool logarithm, const T* input, T* output) {
  for_bundles<T>(lines, {input, nullptr, output}, logarithm, softmax_bundle<T>);
}

template <class T>
void softmax_gradient_lines(Lines lines, bool logarithm, const T* gradient, const T* output,
                            T* input_gradient) {
  for_bundles<T>(lines, {gradient, output, input_gradient}, logarithm, gradient_bundle<T>);
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void softmax(Lines lines, bool logarithm, const T* input, T* output) {
  REELGRAD_DISPATCH_VECTORS_OF(T, softmax_lines)(lines, logarithm, input, output);
}

template <class T>
void softmax_gradient(Lines lines, bool logarithm, const T* gradient, const T* output, T* input_gradient) {
  REELGRAD_DISPATCH_VECTORS_OF(T, softmax_gradient_lines)(lines, logarithm, gradient, output, input_gradient);
}

template void softmax(Lines, bool, const float*, float*);
template void softmax(Lines, bool, const double*, double*);
template void softmax_gradient(Lines, bool, const float*, const float*, float*);
template void softmax_gradient(Lines, bool, const double*, const double*, double*);

}  // namespace reelgrad::kernels
#endif

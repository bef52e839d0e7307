// Each formula is one loop over whole vectors of contiguous memory. Strides, broadcasting and the tail are
// dealt with once for all of them, by staging such operands in a chunk that stays in L1.

#include "ops/src/pointwise/kernels/elementwise.h"

#include <optional>

#include "core/src/strided_loop.h"
#include "ops/src/kernels/typed_dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/pointwise/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

template <class T>
struct Chunk {
  T* output;
  const T* const* inputs;
  int64_t count;

  template <class Function>
  HWY_INLINE void map(const Function& function) const {
    const T *a = inputs[0], *b = inputs[1], *c = inputs[2];
    T* to = output;
    for (int64_t i = 0, end = count; i < end; i += lanes_of<T>) {
      store(function(load(streamed(a + i)), load(streamed(b + i)), load(c + i)), streamed(to + i));
    }
  }
};

template <class T>
T scalar_power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    std::uint64_t result = 1, square = base;  // unsigned, to wrap
    for (std::uint64_t bits = exponent; bits != 0; bits /= 2, square *= square)
      result *= bits % 2 ? square : 1;
    return static_cast<T>(result);
  }
}

template <class T>
HWY_INLINE Vec<T> times(Vec<T> a, Vec<T> b) {
  if constexpr (std::is_floating_point_v<T>) {
    return a * b;
  } else {
    return lane_by_lane<T>(a, b, [](std::uint64_t x, std::uint64_t y) { return static_cast<T>(x * y); });
  }
}

template <class T>
void map_gradient(Formula formula, Constants constants, const Chunk<T>& chunk) {
  using V = Vec<T>;
  const V p = splat<T>(constants.p), q = splat<T>(constants.q), none = zero<T>(), one = splat<T>(1);
  switch (formula) {
    case Formula::abs_gradient:
      return chunk.map([&](V g, V x, V) {
        return g * (hn::IfThenElseZero(hn::Gt(x, none), one) - hn::IfThenElseZero(hn::Lt(x, none), one));
      });
    case Formula::clamp_gradient:
      return chunk.map(
          [&](V g, V x, V) { return hn::IfThenElseZero(hn::And(hn::Ge(x, p), hn::Le(x, q)), g); });
    case Formula::gelu_gradient:
      return chunk.map(
          [&](V g, V x, V) { return g * hn::MulAdd(x, normal_pdf_of<T>(x), normal_cdf_of<T>(x)); });
    case Formula::gelu_tanh_gradient:
      return chunk.map([&](V g, V x, V) {
        const V linear = splat<T>(gelu_linear),
                s = sigmoid_of<T>(x * hn::MulAdd(x * x, splat<T>(gelu_cubic), linear));
        return g * hn::MulAdd(x * s * (one - s), hn::MulAdd(x * x, splat<T>(3 * gelu_cubic), linear), s);
      });
    case Formula::silu_gradient:
      return chunk.map([&](V g, V x, V) {
        const V s = sigmoid_of<T>(x);
        return g * s * hn::MulAdd(x, one - s, one);
      });
    case Formula::relu_gradient:
      return chunk.map([&](V g, V y, V) { return hn::IfThenZeroElse(hn::Le(y, none), g); });
    case Formula::leaky_relu_gradient:
      return chunk.map([&](V g, V y, V) { return hn::IfThenElse(hn::Gt(y, none), g, g * p); });
    case Formula::sigmoid_gradient: return chunk.map([&](V g, V y, V) { return g * (one - y) * y; });
    case Formula::tanh_gradient: return chunk.map([&](V g, V y, V) { return g * hn::NegMulAdd(y, y, one); });
    default: HWY_DASSERT(false);
  }
}

template <class T>
void map_floats(Formula formula, Constants constants, const Chunk<T>& chunk) {
  using V = Vec<T>;
  const V p = splat<T>(constants.p), q = splat<T>(constants.q), one = splat<T>(1);
  switch (formula) {
    case Formula::add_scaled: return chunk.map([&](V a, V b, V) { return hn::MulAdd(p, b, a); });
    case Formula::divide: return chunk.map([&](V a, V b, V) { return a / b; });
    case Formula::whole_power:
      return chunk.map([&, exponent = static_cast<int>(constants.p)](V a, V, V) {
        V product = one;
        for (int i = std::abs(exponent); i > 0; --i) product = product * a;
        return exponent < 0 ? one / product : product;
      });
    case Formula::exp: return chunk.map([&](V a, V, V) { return exp_of<T>(a); });
    case Formula::log: return chunk.map([&](V a, V, V) { return log_of<T>(a); });
    case Formula::sqrt: return chunk.map([&](V a, V, V) { return hn::Sqrt(a); });
    case Formula::inverse_sqrt: return chunk.map([&](V a, V, V) { return one / hn::Sqrt(a); });
    case Formula::softplus: return chunk.map([&](V a, V, V) { return softplus_of<T>(a); });
    case Formula::normal_cdf: return chunk.map([&](V a, V, V) { return normal_cdf_of<T>(a); });
    case Formula::clamp: return chunk.map([&](V a, V, V) { return smaller<T>(larger<T>(a, p), q); });
    case Formula::leaky_relu:
      return chunk.map([&](V a, V, V) { return hn::IfThenElse(hn::Gt(a, zero<T>()), a, a * p); });
    case Formula::gelu: return chunk.map([&](V a, V, V) { return a * normal_cdf_of<T>(a); });
    case Formula::gelu_tanh:
      return chunk.map([&](V a, V, V) {
        return a * sigmoid_of<T>(a * hn::MulAdd(a * a, splat<T>(gelu_cubic), splat<T>(gelu_linear)));
      });
    case Formula::silu: return chunk.map([&](V a, V, V) { return a / (one + exp_of<T>(hn::Neg(a))); });
    case Formula::sigmoid: return chunk.map([&](V a, V, V) { return sigmoid_of<T>(a); });
    case Formula::tanh: return chunk.map([&](V a, V, V) { return tanh_of<T>(a); });
    default: return map_gradient(formula, constants, chunk);
  }
}

/// `count` is a multiple of the vector width, and all three `inputs` can be read.
template <class T>
void map_chunk(Formula formula, Constants constants, const T* const* inputs, T* output, int64_t count) {
  using V = Vec<T>;
  const Chunk<T> chunk = {output, inputs, count};
  const V none = zero<T>(), one = splat<T>(1);
  const auto at_most = [&](V a, V b) { return hn::Or(hn::Lt(a, b), hn::Eq(a, b)); };  // integers have no Le
  const auto negated = [&](V a) { return times<T>(a, splat<T>(-1)); };
  switch (formula) {
    case Formula::add: return chunk.map([&](V a, V b, V) { return a + b; });
    case Formula::subtract: return chunk.map([&](V a, V b, V) { return a - b; });
    case Formula::multiply: return chunk.map([&](V a, V b, V) { return times<T>(a, b); });
    case Formula::maximum: return chunk.map([&](V a, V b, V) { return larger<T>(a, b); });
    case Formula::minimum: return chunk.map([&](V a, V b, V) { return smaller<T>(a, b); });
    case Formula::equal: return chunk.map([&](V a, V b, V) { return hn::IfThenElseZero(hn::Eq(a, b), one); });
    case Formula::not_equal:
      return chunk.map([&](V a, V b, V) { return hn::IfThenZeroElse(hn::Eq(a, b), one); });
    case Formula::less: return chunk.map([&](V a, V b, V) { return hn::IfThenElseZero(hn::Lt(a, b), one); });
    case Formula::less_or_equal:
      return chunk.map([&](V a, V b, V) { return hn::IfThenElseZero(at_most(a, b), one); });
    case Formula::choose:
      return chunk.map([&](V a, V b, V c) { return hn::IfThenElse(hn::Eq(a, none), c, b); });
    case Formula::negate: return chunk.map([&](V a, V, V) { return negated(a); });
    case Formula::abs:
      return chunk.map([&](V a, V, V) { return hn::IfThenElse(hn::Gt(a, none), a, none - a); });
    case Formula::power:
      return chunk.map([&](V a, V b, V) { return lane_by_lane<T>(a, b, scalar_power<T>); });
    case Formula::relu: return chunk.map([&](V a, V, V) { return hn::IfThenZeroElse(hn::Lt(a, none), a); });
    default:
      if constexpr (std::is_floating_point_v<T>) map_floats(formula, constants, chunk);
  }
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {
namespace {

constexpr int64_t chunk_size = 1024;
constexpr int64_t widest_vector = 16;

/// Gives the elements of an input, chunk after chunk, as contiguous memory.
template <class T>
class ChunkReader {
 public:
  ChunkReader(const T* data, const detail::StridedLoop<1>& loop) : data_(data), loop_(loop) {}

  /// Elements [begin, begin + count), followed by others up to a multiple of the widest vector.
  const T* read(int64_t begin, int64_t count) {
    const int64_t step = loop_.step(0), padded = detail::round_up(count, widest_vector);
    const bool single_run = loop_.shape().size() == 1;
    if (single_run && step == 1 && count == padded) return data_ + begin;
    if (single_run && step == 0 && staged_ >= count) return stage_;
    T* to = stage_;
    loop_.for_runs(begin, begin + count, [&](const auto& at, int64_t length) {
      const T* from = data_ + at[0];
      if (step == 1) {
        std::copy_n(from, length, to);
      } else if (step == 0) {
        repeat(*from, to, length);
      } else {
        for (int64_t i = 0; i < length; ++i) to[i] = from[i * step];
      }
      to += length;
    });
    std::fill(to, stage_ + padded, T(1));
    staged_ = count;
    return stage_;
  }

 private:
  /// In whole vectors, for which the stage has room to spare.
  static void repeat(T value, T* to, int64_t length) {
    for (int64_t i = 0; i < length; i += widest_vector) std::fill_n(to + i, widest_vector, value);
  }

  const T* data_;
  const detail::StridedLoop<1>& loop_;
  int64_t staged_ = 0;
  alignas(64) T stage_[chunk_size + widest_vector];
};

}  // namespace

template <class T>
void elementwise(Formula formula, Constants constants, const Shape& shape,
                 std::span<const StridedInput<T>> inputs, T* output) {
  const auto kernel = REELGRAD_DISPATCH_FOR(T, map_chunk);
  std::optional<detail::StridedLoop<1>> loops[3];
  for (std::size_t i = 0; i < inputs.size(); ++i) loops[i].emplace(shape, std::array{inputs[i].strides});
  detail::parallel_ranges(shape.numel(), detail::elements_per_task, [&](int64_t begin, int64_t end) {
    std::optional<ChunkReader<T>> readers[3];
    for (std::size_t i = 0; i < inputs.size(); ++i) readers[i].emplace(inputs[i].data, *loops[i]);
    const auto map = [&](int64_t count, T* to) {
      const T* from[3] = {};
      for (std::size_t i = 0; i < 3; ++i) from[i] = readers[i] ? readers[i]->read(begin, count) : from[0];
      kernel(formula, constants, from, to, detail::round_up(count, widest_vector));
    };
    while (end - begin >= widest_vector) {
      const int64_t count = std::min(chunk_size, (end - begin) / widest_vector * widest_vector);
      map(count, output + begin);
      begin += count;
    }
    if (begin == end) return;
    T tail[widest_vector];
    map(end - begin, tail);
    std::copy_n(tail, end - begin, output + begin);
  });
}

template void elementwise(Formula, Constants, const Shape&, std::span<const StridedInput<float>>, float*);
template void elementwise(Formula, Constants, const Shape&, std::span<const StridedInput<double>>, double*);
template void elementwise(Formula, Constants, const Shape&, std::span<const StridedInput<int64_t>>, int64_t*);

}  // namespace reelgrad::kernels
#endif

#include <reelgrad/core/random.h>

#include <cmath>
#include <numbers>
#include <numeric>

#include "core/src/check.h"
#include "core/src/parallel.h"
#include "core/src/random_stream.h"
#include "core/src/tensor_impl.h"

namespace reelgrad {
namespace {

/// Element i of the result is `value(stream, i)`, for the stream of a new draw.
template <class Value>
Tensor draw(const Shape& shape, const TensorOptions& options, const Value& value) {
  Tensor result = empty(shape, options);
  const detail::RandomStream stream = detail::next_random_stream();
  detail::with_type(result.dtype(), [&]<class T>(T) {
    T* out = detail::writable<T>(result);
    detail::parallel_ranges(result.numel(), detail::elements_per_task, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) out[i] = static_cast<T>(value(stream, i));
    });
  });
  return result;
}

void check_floating_draw(std::string_view op, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(float32);
  detail::check(is_floating_point(dtype), "{}: dtype is {}, but must be float32 or float64", op, dtype);
}

}  // namespace

void detail::fill_permutation(RandomStream stream, int64_t* order, int64_t count) {
  std::iota(order, order + count, int64_t{0});
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[stream.below(i, i + 1)]);
}

Tensor rand(const Shape& shape, const TensorOptions& options) {
  check_floating_draw("rand", options);
  // Only as many bits as the dtype holds, or rounding could reach 1.
  const int bits = options.dtype == float64 ? 53 : 24;
  const double unit = std::ldexp(1.0, -bits);
  return draw(shape, options, [=](const detail::RandomStream& stream, int64_t i) {
    return static_cast<double>(stream.bits(i) >> (64 - bits)) * unit;
  });
}

Tensor randn(const Shape& shape, const TensorOptions& options) {
  check_floating_draw("randn", options);
  return draw(shape, options, [](const detail::RandomStream& stream, int64_t i) {  // Box-Muller
    const double radius = std::sqrt(-2 * std::log(1 - stream.uniform(2 * i)));
    return radius * std::cos(2 * std::numbers::pi * stream.uniform(2 * i + 1));
  });
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options) {
  detail::check(low < high, "randint: low {} must be below high {}", low, high);
  const DType dtype = options.dtype.value_or(int64);
  const bool fits = detail::with_type(dtype, [&]<class T>(T) {
    return std::is_floating_point_v<T> ||
           (static_cast<T>(low) == low && static_cast<T>(high - 1) == high - 1);
  });
  detail::check(fits, "randint: {} cannot hold the range from {} to {}", dtype, low, high);
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  return draw(shape, {.dtype = dtype, .requires_grad = options.requires_grad},
              [=](const detail::RandomStream& stream, int64_t i) {
                return static_cast<int64_t>(static_cast<std::uint64_t>(low) + stream.below(i, count));
              });
}

Tensor randperm(int64_t n) {
  Tensor order = empty({n}, {.dtype = int64});
  detail::fill_permutation(detail::next_random_stream(), detail::writable<int64_t>(order), n);
  return order;
}

}  // namespace reelgrad

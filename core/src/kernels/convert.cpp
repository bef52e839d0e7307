// Copies between any two dtypes. These are plain loops, which the compiler vectorises for each target.

#include "core/src/kernels/convert.h"

#include <cmath>
#include <utility>

#include "core/src/check.h"
#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/src/kernels/convert.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

template <class To, class From>
inline constexpr bool rounds_to_integer =
    std::is_floating_point_v<From> && !std::is_floating_point_v<To> && !std::is_same_v<To, bool>;

/// As bytes, truth values convert in vectors.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class To, class From>
HWY_INLINE Stored<To> convert(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != From(0) ? 1 : 0;
  } else if constexpr (rounds_to_integer<To, From>) {
    if (std::abs(value) < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(value));
    return static_cast<To>(std::isnan(value) ? 0 : value > 0 ? INT64_MAX : INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
HWY_INLINE void convert_neighbours(Stored<To>* __restrict to, const From* __restrict from, int64_t count) {
  // Vectors convert between floats and int32, which nearly always holds all the values.
  if constexpr (rounds_to_integer<To, From> ||
                (std::is_floating_point_v<To> && std::is_same_v<From, int64_t>)) {
    int held = 1;
    for (int64_t i = 0; i < count; ++i)
      held &= (from[i] < From(0x1p31) ? 1 : 0) & (from[i] > From(-0x1p31) ? 1 : 0);
    if (held != 0) {
      for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(static_cast<std::int32_t>(from[i]));
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
}

/// `Types` is a pair of the target's and the source's, as a macro's argument can have no comma.
template <class Types>
void convert_block(void* target, const void* source, const CopiedBlock& given) {
  using To = typename Types::first_type;
  using From = typename Types::second_type;
  const CopiedBlock block = given;  // which no store can change
  for (int64_t run = 0; run < block.runs; ++run) {
    auto* const to = static_cast<Stored<To>*>(target) + run * block.target.run_stride;
    const From* const from = static_cast<const From*>(source) + run * block.source.run_stride;
    if (block.target.step == 1 && block.source.step == 1) {
      convert_neighbours<To>(to, from, block.count);
    } else if (std::is_same_v<Stored<To>, From> && block.target.step == 1 && block.source.step == 0) {
      std::fill_n(to, block.count, convert<To>(*from));
    } else if (sizeof(From) == 1 && block.target.step == 1 && block.source.step == 3) {
      for (int64_t i = 0; i < block.count; ++i) to[i] = convert<To>(from[3 * i]);  // a colour of a picture
    } else {
      for (int64_t i = 0; i < block.count; ++i)
        to[i * block.target.step] = convert<To>(from[i * block.source.step]);
    }
  }
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

BlockCopier block_converter(DType target_dtype, DType source_dtype) {
  return detail::with_type(target_dtype, [&]<class To>(To) {
    return detail::with_type(source_dtype, []<class From>(From) -> BlockCopier {
      using Types = std::pair<To, std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From>>;
      return REELGRAD_DISPATCH_UP_TO_AVX2(convert_block<Types>);
    });
  });
}

}  // namespace reelgrad::kernels
#endif

#include "ops/src/pointwise/kernels/dropout.h"

#include <cmath>

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/pointwise/kernels/dropout.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// The stream's 64-bit hash has no fast vector form. It keys each task, and a 32-bit one runs within that:
/// MurmurHash3's finaliser, with half of the key going in before it and half in its middle.
void drop_floats(std::uint64_t key, double p, float scale, const float* input, float* output, int64_t count) {
  using Word = std::uint32_t;
  const Vec<Word> first_key = splat(static_cast<Word>(key)), second_key = splat(static_cast<Word>(key >> 32));
  const auto threshold = splat(static_cast<std::int32_t>(std::lround(p * (1 << 30))));
  Vec<Word> position = hn::Iota(Tag<Word>(), 0);
  for_vectors<float>(count, [&](int64_t i, auto width) REELGRAD_INLINE {
    Vec<Word> x = hn::Mul(position, splat<Word>(0x9e3779b9)) + first_key;
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), splat<Word>(0x85ebca6b)) + second_key;
    x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), splat<Word>(0xc2b2ae35));
    const auto draw = hn::BitCast(Tag<std::int32_t>(), hn::ShiftRight<2>(x));
    const Floats factor =
        hn::IfThenZeroElse(hn::RebindMask(Tag<float>(), hn::Lt(draw, threshold)), splat(scale));
    store(load(input + i, width) * factor, output + i, width);
    position = position + splat<Word>(lanes);
  });
}

}  // namespace
}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

template <class T>
void dropout(detail::RandomStream stream, double p, const T* input, T* output, int64_t count) {
  constexpr int64_t elements_per_key = 16384;  // part of what a seed means, so not the tunable task size
  const auto kernel = REELGRAD_DISPATCH(drop_floats);
  const auto scale = static_cast<T>(p < 1 ? 1 / (1 - p) : 0);
  detail::parallel_ranges(count, elements_per_key, [&](int64_t begin, int64_t end) {
    if constexpr (std::is_same_v<T, float>) {
      kernel(stream.bits(begin), p, scale, input + begin, output + begin, end - begin);
    } else {
      const detail::Scratch<float> kept(end - begin);
      std::fill_n(kept.data(), end - begin, 1.0F);
      kernel(stream.bits(begin), p, 1, kept.data(), kept.data(), end - begin);
      for (int64_t i = begin; i < end; ++i) output[i] = input[i] * (kept[i - begin] * scale);
    }
  });
}

template void dropout(detail::RandomStream, double, const float*, float*, int64_t);
template void dropout(detail::RandomStream, double, const double*, double*, int64_t);

}  // namespace reelgrad::kernels
#endif

// Building blocks that all kernels share: vector types, tail handling and transposition.
// Included once per instruction set, hence Highway's toggling guard.

#if defined(REELGRAD_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_SIMD_INL_H
#undef REELGRAD_SIMD_INL_H
#else
#define REELGRAD_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "core/src/allocator.h"
#include "core/src/parallel.h"

#ifndef REELGRAD_UNROLL
/// Before a loop with a constant trip count whose arrays of vectors must stay in registers.
#define REELGRAD_UNROLL _Pragma("GCC unroll 32")
/// After the parameters of a lambda in a hot loop.
#define REELGRAD_INLINE __attribute__((always_inline))
#endif

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using detail::ceil_div;
using detail::even_part;
using detail::parallel_for;
using detail::parallel_ranges;
using detail::Range;
using detail::round_up;
using detail::Scratch;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int64_t lanes_of = static_cast<int64_t>(hn::MaxLanes(Tag<T>()));

using Floats = Vec<float>;
inline constexpr int64_t lanes = lanes_of<float>;

template <class T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}
template <class T = float>
HWY_INLINE Vec<T> zero() {
  return hn::Zero(Tag<T>());
}
template <class T>
HWY_INLINE T sum_lanes(Vec<T> v) {
  return hn::GetLane(hn::SumOfLanes(Tag<T>(), v));
}

/// In place of a count of lanes: all of them, known at compile time.
struct Whole {};

template <class T>
HWY_INLINE Vec<T> load(const T* from, Whole = {}) {
  return hn::LoadU(Tag<T>(), from);
}
template <class T>
HWY_INLINE void store(Vec<T> v, T* to, Whole = {}) {
  hn::StoreU(v, Tag<T>(), to);
}

/// Copies `count` elements, fewer than twice `Piece`, with moves of fixed sizes rather than a call.
template <int64_t Piece, class T>
HWY_INLINE void copy_few(T* to, const T* from, int64_t count) {
  if (count >= Piece) {
    std::memcpy(to, from, Piece * sizeof(T));
    std::memcpy(to + count - Piece, from + count - Piece, Piece * sizeof(T));
  } else if constexpr (Piece > 1) {
    copy_few<Piece / 2>(to, from, count);
  }
}

/// The first `count` lanes, from 0 to all, and zero in the others. No memory past them is touched.
template <class T>
HWY_INLINE Vec<T> load(const T* from, int64_t count) {
  const Tag<T> d;
  // AVX2 has masked loads, but they are only sure not to fault if the whole vector is in one page.
  constexpr bool has_masked_load = HWY_TARGET == HWY_AVX2 && !HWY_IS_ASAN;
  if (!HWY_MEM_OPS_MIGHT_FAULT ||
      (has_masked_load && reinterpret_cast<uintptr_t>(from) % 4096 <= 4096 - 32)) {
    if (lanes_of < T >> 1) return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  }
  HWY_ALIGN T padded[lanes_of<T>] = {};
  copy_few<lanes_of<T>>(padded, from, count);
  return hn::Load(d, padded);
}

/// Stores the first `count` lanes, from 0 to all.
template <class T>
HWY_INLINE void store(Vec<T> v, T* to, int64_t count) {
  const Tag<T> d;
  if constexpr (!HWY_MEM_OPS_MIGHT_FAULT && lanes_of < T >> 1) {
    hn::BlendedStore(v, hn::FirstN(d, count), d, to);
  } else {
    HWY_ALIGN T all[lanes_of<T>];
    hn::Store(v, d, all);
    copy_few<lanes_of<T>>(to, all, count);
  }
}

/// `v` with zero in the lanes past `count`.
template <class T>
HWY_INLINE Vec<T> keep_first(Vec<T> v, int64_t count) {
  return hn::IfThenElseZero(hn::FirstN(Tag<T>(), count), v);
}
template <class T>
HWY_INLINE Vec<T> keep_first(Vec<T> v, Whole) {
  return v;
}

/// Covers `count` elements with `body(i, width)`, where `width` is `Whole` or the length of the tail and goes
/// to `load`, `store` and `keep_first`. The tail runs the same arithmetic, so it gives the same bits.
template <class T, class Body>
HWY_INLINE void for_vectors(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes_of<T> <= count; i += lanes_of<T>) body(i, Whole());
  if (lanes_of < T >> 1 && i < count) body(i, count - i);
}

/// For the short rows of an image, where a call to memcpy costs more than the copy.
template <class T>
HWY_INLINE void copy_row(T* to, const T* from, int64_t count) {
  constexpr int64_t width = lanes_of<T>;
  if (count < width) return copy_few<width>(to, from, count);
  for (int64_t i = 0; i < count - width; i += width) store(load(from + i), to + i);
  store(load(from + count - width), to + count - width);
}

/// Starts to bring `count` elements into the cache, where the hardware cannot guess them.
template <class T>
HWY_INLINE void prefetch(const T* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(from + i, 0, 2);
}

/// `at`, in a pass that streams through memory. The hardware's own fetching stops at the end of each page.
template <class T>
HWY_INLINE T* streamed(T* at) {
  constexpr uintptr_t distance = 2048;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the array, where a pointer may not
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + distance));
  return at;
}

/// to[i] += from[i].
template <class T>
HWY_INLINE void add_row(T* to, const T* from, int64_t count) {
  constexpr int64_t width = lanes_of<T>;
  if (count < width) {
    for (int64_t i = 0; i < count; ++i) to[i] += from[i];
    return;
  }
  // The last vector may overlap the one before, so it is summed before that one is stored.
  const Vec<T> last = hn::Add(load(to + count - width), load(from + count - width));
  for (int64_t i = 0; i < count - width; i += width) store(hn::Add(load(to + i), load(from + i)), to + i);
  store(last, to + count - width);
}

template <class T>
struct Pairs {
  Vec<T> even, odd;
};
template <class T>
struct Halves {
  Vec<T> first, second;
};

/// The elements at even and at odd positions of two vectors in a row.
template <class T>
HWY_INLINE Pairs<T> deinterleave(Vec<T> first, Vec<T> second) {
#if HWY_TARGET == HWY_SCALAR
  return {first, second};
#else
  return {hn::ConcatEven(Tag<T>(), second, first), hn::ConcatOdd(Tag<T>(), second, first)};
#endif
}
template <class T>
HWY_INLINE Pairs<T> load_pairs(const T* from) {
  return deinterleave<T>(load(from), load(from + lanes_of<T>));
}

/// The reverse of `deinterleave`.
template <class T>
HWY_INLINE Halves<T> interleave(Vec<T> even, Vec<T> odd) {
  HWY_ALIGN T both[2 * lanes_of<T>];  // stays in registers
  hn::StoreInterleaved2(even, odd, Tag<T>(), both);
  return {load(both), load(both + lanes_of<T>)};
}

// A quad is 4 neighbouring elements of each of `lanes` rows, held as 4 vectors with a row in each lane. It is
// the unit of every transposition: 128-bit loads or stores cross the blocks of a vector, and a 4x4 shuffle
// within each block does the rest. The same code then serves every vector width.

#if HWY_TARGET == HWY_SCALAR

template <class Rows = Whole>
HWY_INLINE void load_quad(const float* from, int64_t, Floats (&quad)[4], Rows = {}) {
  for (int i = 0; i < 4; ++i) quad[i] = load(from + i);
}
template <class Rows = Whole>
HWY_INLINE void store_quad(const Floats (&quad)[4], float* to, int64_t, Rows = {}) {
  for (int i = 0; i < 4; ++i) store(quad[i], to + i);
}

#else

HWY_INLINE bool has_row(int64_t, Whole) { return true; }
HWY_INLINE bool has_row(int64_t row, int64_t rows) { return row < rows; }

/// Block b of the result comes from row `row + 4 * b`.
template <class D, class Rows>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* from, int64_t row_stride, int64_t row, Rows rows) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return has_row(row, rows) ? hn::LoadU(d, from + row * row_stride) : hn::Zero(d);
  } else {
    constexpr hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from, row_stride, row + hn::MaxLanes(half), rows),
                       load_blocks(half, from, row_stride, row, rows));
  }
}

template <class D, class Rows>
HWY_INLINE void store_blocks(hn::Vec<D> v, D d, float* to, int64_t row_stride, int64_t row, Rows rows) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    if (has_row(row, rows)) hn::StoreU(v, d, to + row * row_stride);
  } else {
    constexpr hn::Half<D> half;
    store_blocks(hn::LowerHalf(half, v), half, to, row_stride, row, rows);
    store_blocks(hn::UpperHalf(half, v), half, to, row_stride, row + hn::MaxLanes(half), rows);
  }
}

HWY_INLINE void transpose_within_blocks(const Floats (&in)[4], Floats (&out)[4]) {
  const Tag<float> d;
  const Floats low02 = hn::InterleaveLower(d, in[0], in[2]), high02 = hn::InterleaveUpper(d, in[0], in[2]);
  const Floats low13 = hn::InterleaveLower(d, in[1], in[3]), high13 = hn::InterleaveUpper(d, in[1], in[3]);
  out[0] = hn::InterleaveLower(d, low02, low13);
  out[1] = hn::InterleaveUpper(d, low02, low13);
  out[2] = hn::InterleaveLower(d, high02, high13);
  out[3] = hn::InterleaveUpper(d, high02, high13);
}

/// Lane r of quad[i] = from[r * row_stride + i] for the first `rows` rows, and zero past them.
template <class Rows = Whole>
HWY_INLINE void load_quad(const float* from, int64_t row_stride, Floats (&quad)[4], Rows rows = {}) {
  Floats blocks[4];
  REELGRAD_UNROLL
  for (int r = 0; r < 4; ++r) blocks[r] = load_blocks(Tag<float>(), from, row_stride, r, rows);
  transpose_within_blocks(blocks, quad);
}

/// to[r * row_stride + i] = lane r of quad[i], for the first `rows` rows.
template <class Rows = Whole>
HWY_INLINE void store_quad(const Floats (&quad)[4], float* to, int64_t row_stride, Rows rows = {}) {
  Floats blocks[4];
  transpose_within_blocks(quad, blocks);
  REELGRAD_UNROLL
  for (int r = 0; r < 4; ++r) store_blocks(blocks[r], Tag<float>(), to, row_stride, r, rows);
}

#endif

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

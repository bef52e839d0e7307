// Moves runs of pixels between NCHW planes and scratch that has a channel in each lane.

#if defined(REELGRAD_CHANNELS_LAST_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_CHANNELS_LAST_INL_H
#undef REELGRAD_CHANNELS_LAST_INL_H
#else
#define REELGRAD_CHANNELS_LAST_INL_H
#endif

#include "core/src/kernels/simd-inl.h"
#include "ops/src/kernels/window_axis.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// Up to `lanes` planes of one image.
template <class T>
struct Planes {
  T* first;
  int64_t stride;
  int64_t count;
};

/// The planes of `image` from `channel` on, in a tensor [N, channels, plane].
template <class T>
HWY_INLINE Planes<T> planes_at(T* tensor, int64_t channels, int64_t plane, int64_t image, int64_t channel) {
  return {tensor + (image * channels + channel) * plane, plane, std::min(lanes, channels - channel)};
}

#if HWY_TARGET == HWY_AVX3

// Sixteen planes a multiple of 4 KiB apart overflow a set of L1, and quads would then fetch each cache line
// four times. A square moves a whole line of each plane at once.

HWY_INLINE void transpose_square(Floats (&v)[lanes]) {
  Floats mixed[4][4];
  REELGRAD_UNROLL
  for (int i = 0; i < 4; ++i)
    transpose_within_blocks({v[4 * i], v[4 * i + 1], v[4 * i + 2], v[4 * i + 3]}, mixed[i]);
  const auto even_blocks = [](Floats a, Floats b)
                               REELGRAD_INLINE { return Floats{_mm512_shuffle_f32x4(a.raw, b.raw, 0x88)}; };
  const auto odd_blocks = [](Floats a, Floats b)
                              REELGRAD_INLINE { return Floats{_mm512_shuffle_f32x4(a.raw, b.raw, 0xDD)}; };
  REELGRAD_UNROLL
  for (int j = 0; j < 4; ++j) {
    const Floats even01 = even_blocks(mixed[0][j], mixed[1][j]), odd01 = odd_blocks(mixed[0][j], mixed[1][j]);
    const Floats even23 = even_blocks(mixed[2][j], mixed[3][j]), odd23 = odd_blocks(mixed[2][j], mixed[3][j]);
    v[j] = even_blocks(even01, even23);
    v[4 + j] = even_blocks(odd01, odd23);
    v[8 + j] = odd_blocks(even01, even23);
    v[12 + j] = odd_blocks(odd01, odd23);
  }
}

/// to[j * to_stride + i] = from[i * from_stride + j], for i < rows and j < columns. With `Padded`, rows of
/// `to` are whole vectors that end in zeros.
template <bool Padded, class Rows, class Columns>
HWY_INLINE void move_square(const float* from, int64_t from_stride, Rows rows, Columns columns, float* to,
                            int64_t to_stride) {
  Floats v[lanes];
  REELGRAD_UNROLL
  for (int i = 0; i < lanes; ++i, from += from_stride) v[i] = has_row(i, rows) ? load(from, columns) : zero();
  transpose_square(v);
  REELGRAD_UNROLL
  for (int j = 0; j < lanes; ++j, to += to_stride) {
    if (has_row(j, columns)) Padded ? store(v[j], to) : store(v[j], to, rows);
  }
}

/// Calls `move(i, pixels, planes)` for squares from the first pixel on, and returns how many pixels they
/// cover. It leaves a rest that quads do faster.
template <class Move>
HWY_INLINE int64_t for_squares(int64_t count, int64_t planes, const Move& move) {
  int64_t i = 0;
  for (; planes == lanes && i + lanes <= count; i += lanes) move(i, Whole(), Whole());
  for (; i + lanes / 2 < count; i += lanes)
    planes == lanes ? move(i, count - i, Whole()) : move(i, std::min(lanes, count - i), planes);
  return std::min(i, count);
}

HWY_NOINLINE inline int64_t load_squares(const Planes<const float>& from, int64_t start, int64_t count,
                                         float* to, int64_t to_stride) {
  const float* const first = from.first + start;
  return for_squares(count, from.count,
                     [=, stride = from.stride](int64_t i, auto pixels, auto planes) REELGRAD_INLINE {
                       move_square<true>(first + i, stride, planes, pixels, to + i * to_stride, to_stride);
                     });
}

HWY_NOINLINE inline int64_t store_squares(const float* from, const Planes<float>& to, int64_t start,
                                          int64_t count, int64_t from_stride) {
  float* const first = to.first + start;
  return for_squares(
      count, to.count, [=, stride = to.stride](int64_t i, auto pixels, auto planes) REELGRAD_INLINE {
        move_square<false>(from + i * from_stride, from_stride, pixels, planes, first + i, stride);
      });
}

#else

HWY_INLINE int64_t load_squares(const Planes<const float>&, int64_t, int64_t, float*, int64_t) { return 0; }
HWY_INLINE int64_t store_squares(const float*, const Planes<float>&, int64_t, int64_t, int64_t) { return 0; }

#endif

/// Calls `move(i, rows)` for quads that cover the pixels from `done` to `count`, which is at least 4. The
/// last may overlap those before.
template <class Move>
HWY_INLINE void for_quads(int64_t done, int64_t count, int64_t rows, const Move& move) {
  const auto cover = [&](auto rows_or_whole) REELGRAD_INLINE {
    for (int64_t i = done; i < count; i += 4) move(std::min(i, count - 4), rows_or_whole);
  };
  rows == lanes ? cover(Whole()) : cover(rows);
}

/// Lane c of the vector at to[i * to_stride] = pixel `start + i` of plane c, and zero past the last plane.
HWY_NOINLINE inline void load_pixels(Planes<const float> from, int64_t start, int64_t count, float* to,
                                     int64_t to_stride = lanes) {
  if (count < 4) {
    for (int64_t i = 0; i < count; ++i) {
      store(zero(), to + i * to_stride);
      for (int64_t c = 0; c < from.count; ++c)
        to[i * to_stride + c] = from.first[c * from.stride + start + i];
    }
    return;
  }
  const int64_t done = count > 8 ? load_squares(from, start, count, to, to_stride) : 0;
  for_quads(done, count, from.count, [&](int64_t i, auto rows) REELGRAD_INLINE {
    Floats quad[4];
    load_quad(from.first + start + i, from.stride, quad, rows);
    REELGRAD_UNROLL
    for (int q = 0; q < 4; ++q) store(quad[q], to + (i + q) * to_stride);
  });
}

/// The reverse of `load_pixels`.
HWY_NOINLINE inline void store_pixels(const float* from, Planes<float> to, int64_t start, int64_t count,
                                      int64_t from_stride = lanes) {
  if (count < 4) {
    for (int64_t c = 0; c < to.count; ++c) {
      for (int64_t i = 0; i < count; ++i)
        copy_few<1>(to.first + c * to.stride + start + i, from + i * from_stride + c, 1);
    }
    return;
  }
  for_quads(count > 8 ? store_squares(from, to, start, count, from_stride) : 0, count, to.count,
            [&](int64_t i, auto rows) REELGRAD_INLINE {
              Floats quad[4];
              REELGRAD_UNROLL
              for (int q = 0; q < 4; ++q) quad[q] = load(from + (i + q) * from_stride);
              store_quad(quad, to.first + start + i, to.stride, rows);
            });
}

HWY_INLINE void fill_vectors(float* to, int64_t count, Floats value) {
  for (int64_t i = 0; i < count; ++i) {
    store(value, to + i * lanes);
    asm("");  // or the compiler makes this a call to memset, for what is mostly a vector or two
  }
}

/// `count` pixels of a row of a height x width image, from `column` on, with `padding` outside the image.
HWY_INLINE void load_padded_row(Planes<const float> from, int64_t height, int64_t width, int64_t row,
                                int64_t column, int64_t count, float* to, Floats padding) {
  const Range inside = row >= 0 && row < height ? clip(column, count, width) : Range{0, 0};
  fill_vectors(to, inside.begin, padding);
  load_pixels(from, row * width + column + inside.begin, inside.size(), to + inside.begin * lanes);
  fill_vectors(to + inside.end * lanes, count - inside.end, padding);
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

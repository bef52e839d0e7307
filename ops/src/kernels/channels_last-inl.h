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

/// Calls `move(i, rows)` for quads that cover `count` pixels, at least 4. The last may overlap the one
/// before.
template <class Move>
HWY_INLINE void for_quads(int64_t count, int64_t rows, const Move& move) {
  const auto cover = [&](auto rows_or_whole) REELGRAD_INLINE {
    for (int64_t i = 0; i < count; i += 4) move(std::min(i, count - 4), rows_or_whole);
  };
  rows == lanes ? cover(Whole()) : cover(rows);
}

/// Lane c of the vector at to[i * to_stride] = pixel `start + i` of plane c, and zero past the last plane.
HWY_INLINE void load_pixels(Planes<const float> from, int64_t start, int64_t count, float* to,
                            int64_t to_stride = lanes) {
  if (count < 4) {
    for (int64_t i = 0; i < count; ++i) {
      store(zero(), to + i * to_stride);
      for (int64_t c = 0; c < from.count; ++c)
        to[i * to_stride + c] = from.first[c * from.stride + start + i];
    }
    return;
  }
  for_quads(count, from.count, [&](int64_t i, auto rows) REELGRAD_INLINE {
    Floats quad[4];
    load_quad(from.first + start + i, from.stride, quad, rows);
    REELGRAD_UNROLL
    for (int q = 0; q < 4; ++q) store(quad[q], to + (i + q) * to_stride);
  });
}

/// The reverse of `load_pixels`.
HWY_INLINE void store_pixels(const float* from, Planes<float> to, int64_t start, int64_t count) {
  if (count < 4) {
    for (int64_t c = 0; c < to.count; ++c) {
      for (int64_t i = 0; i < count; ++i)
        copy_few<1>(to.first + c * to.stride + start + i, from + i * lanes + c, 1);
    }
    return;
  }
  for_quads(count, to.count, [&](int64_t i, auto rows) REELGRAD_INLINE {
    Floats quad[4];
    REELGRAD_UNROLL
    for (int q = 0; q < 4; ++q) quad[q] = load(from + (i + q) * lanes);
    store_quad(quad, to.first + start + i, to.stride, rows);
  });
}

/// `store_pixels`, or with `accumulate` the same added to what is there, which spoils `from`.
HWY_INLINE void store_or_add_pixels(float* from, Planes<float> to, int64_t start, int64_t count,
                                    bool accumulate) {
  for (int64_t done = 0, piece = 0; accumulate && done < count; done += piece) {
    HWY_ALIGN float old[64 * lanes];
    piece = count - done <= 64 ? count - done : 32;
    load_pixels({to.first, to.stride, to.count}, start + done, piece, old);
    float* sums = from + done * lanes;
    for (int64_t i = 0; i < piece * lanes; i += lanes)
      store(hn::Add(load(sums + i), load(old + i)), sums + i);
  }
  store_pixels(from, to, start, count);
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

/// Weight gradients are summed in chunks of the batch, with an output channel in each lane.
class PartialWeightGradients {
 public:
  /// For dw: [groups, filters, filter_size].
  PartialWeightGradients(int64_t chunks, int64_t groups, int64_t filters, int64_t filter_size)
      : chunks_(chunks),
        groups_(groups),
        filters_(filters),
        filter_size_(filter_size),
        sums_(chunks * groups * filter_size * pitch()) {}

  int64_t pitch() const { return round_up(filters_, lanes); }
  /// [filter_size, pitch()], uninitialised.
  float* of(int64_t chunk, int64_t group = 0) const {
    return sums_.data() + (chunk * groups_ + group) * filter_size_ * pitch();
  }

  /// Adds up the chunks, in order.
  void sum_into(float* dw) const {
    constexpr int64_t piece = 16;
    const int64_t pieces = ceil_div(filter_size_, piece);
    parallel_ranges(groups_ * pieces, detail::rows_per_task(chunks_ * piece * pitch()),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t task = begin; task < end; ++task) {
                        const int64_t group = task / pieces, first = task % pieces * piece;
                        const int64_t count = std::min(piece, filter_size_ - first);
                        float* total = of(0, group) + first * pitch();
                        for (int64_t chunk = 1; chunk < chunks_; ++chunk) {
                          const float* part = of(chunk, group) + first * pitch();
                          for (int64_t i = 0; i < count * pitch(); i += lanes)
                            store(hn::Add(load(total + i), load(part + i)), total + i);
                        }
                        for (int64_t k = 0; k < filters_; k += lanes) {
                          HWY_ALIGN float column[piece * lanes];
                          for (int64_t i = 0; i < count; ++i)
                            store(load(total + i * pitch() + k), column + i * lanes);
                          store_pixels(column, planes_at(dw, filters_, filter_size_, group, k), first, count);
                        }
                      }
                    });
  }

 private:
  int64_t chunks_, groups_, filters_, filter_size_;
  Scratch<float> sums_;
};

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

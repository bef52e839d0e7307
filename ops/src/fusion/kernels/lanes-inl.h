// How a kernel reads an `Input` and writes an `Output`, a block of channels and some pixels at a time.

#if defined(REELGRAD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_LANES_INL_H
#undef REELGRAD_LANES_INL_H
#else
#define REELGRAD_LANES_INL_H
#endif

#include "core/src/kernels/simd-inl.h"
#include "ops/src/fusion/kernels/lanes.h"
#include "ops/src/kernels/caches.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

inline int64_t blocks_of(int64_t channels) { return ceil_div(channels, lanes); }
inline Range blocks_of(Range channels) { return {channels.begin / lanes, blocks_of(channels.end)}; }
/// How many of a block's lanes have a channel.
inline int64_t width_of(int64_t block, int64_t channels) { return std::min(lanes, channels - block * lanes); }

/// A block's part of a list with one value for each channel.
HWY_INLINE Floats load_block(const float* by_channel, int64_t block, int64_t channels) {
  const int64_t width = width_of(block, channels);
  return width == lanes ? load(by_channel + block * lanes) : load(by_channel + block * lanes, width);
}

/// Starts to bring `from[offset]`, which may lie past the array, into L2.
HWY_INLINE void prefetch_past(const float* from, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(from) + offset * sizeof(float);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not lie past its array
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// Keeps the compiler from loading a value anew for each use, or moving it between registers.
HWY_INLINE Floats in_register(Floats v) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  asm("" : "+v"(v.raw));
#endif
  return v;
}

/// Calls `step(i, chain)` for each of `count` vectors, four to a round. `chain` is known at compile time, and
/// counts through the round.
template <class Step>
HWY_INLINE void in_rounds(int64_t count, const Step& step) {
  constexpr int round = lanes > 1 ? 4 : 1;
  int64_t i = 0;
  for (; i + round <= count; i += round) {
    REELGRAD_UNROLL
    for (int chain = 0; chain < round; ++chain) step(i + chain, chain);
  }
  for (; round > 1 && i < count; ++i) step(i, 0);
}
/// Fetches ahead of a stream of vectors, once for each cache line.
HWY_INLINE void fetch_ahead(const float* at, int chain, int64_t distance) {
  if (chain * lanes % line_floats == 0) prefetch_past(at, distance);
}

/// Some pixels, counted through the batch: the same rows of some images, and `count` pixels of each row.
struct Run {
  int64_t first = 0;
  int64_t count = 0;
  int64_t rows = 1;
  int64_t row_stride = 0;
  int64_t images = 1;
  int64_t step = 1;
  int64_t ahead = page_floats / 2;  // how far to fetch ahead; 0 where a `Lookahead` does that
};

/// Where the vectors of a run lie, with distances in floats.
struct Grid {
  float* data = nullptr;
  int64_t row = 0;
  int64_t image = 0;
  int64_t step = lanes;
};

/// Writes the values of a block of `in` to a grid whose step is a vector.
void read(const Input& in, int64_t block, const Run& run, const Grid& to);
inline void read(const Input& in, int64_t block, Range pixels, float* to, int64_t ahead = Run().ahead) {
  read(in, block, Run{.first = pixels.begin, .count = pixels.size(), .ahead = ahead}, Grid{to});
}
/// The same where the source's values lie in `from` already, which may be `to`. `bias` stands in for
/// maps that only add.
void apply(const Transform& transform, const ChannelLayout& layout, int64_t block, const Run& run,
           const Grid& from, const Grid& to, const float* bias = nullptr);
/// Where vectors can be loaded from as they lie. With no data if they cannot.
inline Grid locate(const Images& images, int64_t block, const Run& run) {
  const int64_t channels = images.layout.channels, width = width_of(block, channels);
  if (images.blocks == nullptr) {
    const int64_t last = run.first + (run.images - 1) * images.layout.plane +
                         (run.rows - 1) * run.row_stride + (run.count - 1) * run.step;
    if (!images.channels_last || last * channels + (block + 1) * lanes > images.layout.size()) return {};
  }
  float* const first = images.blocks != nullptr ? images.blocks[block] : images.plain + block * lanes;
  const int64_t pixel = images.blocks != nullptr ? width : channels;
  return {first + run.first * pixel, run.row_stride * pixel, images.layout.plane * pixel, run.step * pixel};
}
/// Some pixels of `in`: as they lie if that is possible, or else read into `spare`.
inline Grid view(const Input& in, int64_t block, Range pixels, float* spare) {
  const Grid grid = in.transform ? Grid() : locate(in.source, block, {pixels.begin, pixels.size()});
  if (grid.data != nullptr) return grid;
  read(in, block, pixels, spare);
  return {spare};
}

/// Takes a kernel's results. For local variables only.
///
///   Writer writer(out, layout, parts);
///   parallel_for(parts, [&](int64_t part) { ...; writer.write(part, block, pixels, values); });
///   writer.finish();
class Writer {
 public:
  /// Sums are kept apart for each part. Two threads must not write one block of a part at once, and what is
  /// written to it, in which order, must follow from shapes alone. `ahead` is as in a `Run`.
  Writer(const Output& out, const ChannelLayout& layout, int64_t parts, int64_t ahead = 0);

  /// Where best to compute the results from `pixel` on: in their final place if that may be, or in `spare`.
  float* place(int64_t block, int64_t pixel, float* spare) const {
    return block < blocks_in_place_ ? out_.to.blocks[block] + pixel * lanes : spare;
  }
  /// It may overwrite `values`.
  void write(int64_t part, int64_t block, Range pixels, float* values) const;
  void finish() const;

  const Output& output() const { return out_; }

 private:
  struct alignas(64) PartSums {
    double values[lanes], products[lanes];
    float centre[lanes];
    int64_t count;
  };
  void write_piece(PartSums* sums, int64_t block, Range pixels, float* values) const;

  const Output& out_;
  ChannelLayout layout_;
  int64_t ahead_, parts_, blocks_, blocks_in_place_;
  Scratch<PartSums> sums_;     // [parts, blocks]
  Scratch<bool> has_started_;  // the same
};

/// Into how many parts to cut `pixels` pixels whose sums are wanted. Each costs some cache lines a block.
inline int64_t parts_for(int64_t pixels, int64_t most) {
  constexpr int64_t fewest_pixels = 256, most_parts = 32;
  return std::clamp<int64_t>(pixels / fewest_pixels, 1, std::min(most, most_parts));
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Reading a block waits for memory and multiplying it does not, so the arithmetic on one block fetches the
// next into L2, a few lines at a time.

#if defined(REELGRAD_LOOKAHEAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_LOOKAHEAD_INL_H
#undef REELGRAD_LOOKAHEAD_INL_H
#else
#define REELGRAD_LOOKAHEAD_INL_H
#endif

#include "ops/src/fusion/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

class Lookahead {
 public:
  /// Forgets what has been added.
  void clear() { count_ = taken_ = bursts_ = pace_ = 0, next_ = end_ = nullptr; }

  /// It is only a hint, so what finds no room is left out.
  void add(const float* first, int64_t length) {
    if (count_ == most_stretches || length <= 0) return;
    stretches_[count_++] = {first, first + length};
    bursts_ += ceil_div(length, burst);
  }
  void add_rows(const float* first, int64_t length, int64_t stride, int64_t rows) {
    if (length == stride) return add(first, length * rows);
    for (int64_t row = 0; row < rows; ++row) add(first + row * stride, length);
  }
  void add(const Images& images, Range blocks, Range pixels) {
    const auto [batch, channels, plane] = images.layout;
    pixels.end = std::min(pixels.end, batch * plane);
    if (!images || pixels.size() <= 0 || blocks.size() <= 0) return;
    const int64_t first = blocks.begin * lanes, count = std::min(channels, blocks.end * lanes) - first;
    if (images.blocks != nullptr) {
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const int64_t width = width_of(block, channels);
        add(images.blocks[block] + pixels.begin * width, pixels.size() * width);
      }
    } else if (images.channels_last) {
      add_rows(images.plain + pixels.begin * channels + first, count, channels, pixels.size());
    } else {
      for (int64_t p = pixels.begin, n = p / plane; p < pixels.end; p = ++n * plane) {
        add_rows(images.plain + (n * channels + first - n) * plane + p,
                 std::min(pixels.end, (n + 1) * plane) - p, plane, count);
      }
    }
  }
  void add(const Input& in, Range blocks, Range pixels) {
    add(in.source, blocks, pixels);
    add(in.transform.addend, blocks, pixels);
  }
  void add(const Output& out, Range blocks, Range pixels) {
    add(out.to, blocks, pixels);
    add(out.earlier, blocks, pixels);
    add(out.slope.source, blocks, pixels);
    if (out.against.blocks != out.slope.source.blocks) add(out.against, blocks, pixels);
    add(out.transform.addend, blocks, pixels);
  }

  /// Spreads the fetching evenly over `work` multiply-adds of vectors.
  void spread_over(int64_t work) {
    pace_ = static_cast<int64_t>(1.0F * one_burst * bursts_ / std::max<int64_t>(work, 1) + 1);
  }
  /// Inline, and without calls, as a register tile is live around it.
  HWY_INLINE void advance(int64_t work) {
    for (owed_ += pace_ * work; owed_ >= one_burst; owed_ -= one_burst) {
      if (next_ >= end_) {
        if (taken_ == count_) return void(owed_ = pace_ = 0);
        next_ = stretches_[taken_].first, end_ = stretches_[taken_++].end;
      }
      REELGRAD_UNROLL
      for (int64_t i = 0; i < burst; i += line_floats) prefetch_past(next_, i);
      next_ += std::min(burst, end_ - next_);
    }
  }

 private:
  static constexpr int64_t most_stretches = 512, burst = 4 * line_floats, one_burst = 1 << 20;
  struct Stretch {
    const float *first, *end;
  };

  const float *next_ = nullptr, *end_ = nullptr;
  int64_t owed_ = 0, pace_ = 0, count_ = 0, taken_ = 0, bursts_ = 0;
  Stretch stretches_[most_stretches];
};

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

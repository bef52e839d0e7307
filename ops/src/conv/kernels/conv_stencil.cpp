// Depthwise 3x3 convolution that keeps the image's size. A plane is one run of pixels, and each tap reads the
// same run at an offset. With only nine products per pixel, transposing it would cost more than they do.

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/epilogue.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/conv_stencil.cpp"
#include <hwy/foreach_target.h>

#include "core/src/kernels/simd-inl.h"
#include "ops/src/kernels/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::stencil {
namespace {

constexpr int taps = 9;

/// A vector of pixels and their neighbours. Those above or below the plane are zero. Those beside it come
/// from another row, and are for `inside` to remove.
struct Window {
  Floats taps[3][3];
  hn::Mask<Tag<float>> no_left, no_right;

  HWY_INLINE Floats inside(int column, Floats values) const {
    return column == 1 ? values : hn::IfThenZeroElse(column == 0 ? no_left : no_right, values);
  }
};

/// Walks the planes of a tensor.
class Windows {
 public:
  Windows(const ConvGeometry& g, const float* tensor)
      : tensor_(tensor),
        width_(g.columns.input),
        pixels_(g.input_plane()),
        size_(g.batch * g.groups * pixels_),
        step_(lanes % width_),
        margin_(width_ + 1 + lanes),
        end_size_(std::min(size_, round_up(margin_, pixels_))),
        ends_(2 * (margin_ + end_size_)),
        row_starts_(width_ + lanes) {
    float* next = std::fill_n(ends_.data(), margin_, 0.0F);
    next = std::copy_n(tensor, end_size_, next);
    next = std::copy_n(tensor + size_ - end_size_, end_size_, next);
    std::fill_n(next, margin_, 0.0F);
    std::fill_n(row_starts_.data(), width_ + lanes, 0.0F);
    for (int64_t i = 0; i < width_ + lanes; i += width_) row_starts_[i] = 1;
  }

  /// Calls `body(i, width, window)` as `for_vectors` does.
  template <class Body>
  HWY_INLINE void for_each(int64_t plane, const Body& body) const {
    const float *const x = readable(plane * pixels_), *const row_starts = row_starts_.data();
    const int64_t width = width_, pixels = pixels_, step = step_;
    int64_t column = 0;
    for_vectors<float>(pixels, [&](int64_t i, auto count) REELGRAD_INLINE {
      // An aggregate, as g++ would not compile an implicit constructor for this instruction set.
      Window window = {.taps = {},
                       .no_left = hn::Gt(load(row_starts + column), zero()),
                       .no_right = hn::Gt(load(row_starts + column + 1), zero())};
      streamed(x + i + width);
      REELGRAD_UNROLL
      for (int tap = 0; tap < taps; ++tap)
        window.taps[tap / 3][tap % 3] = load(x + i + (tap / 3 - 1) * width + tap % 3 - 1);
      const auto keep = [&](int row, auto mask) REELGRAD_INLINE {
        REELGRAD_UNROLL
        for (Floats& values : window.taps[row]) values = hn::IfThenElseZero(mask, values);
      };
      const auto before = [&](int64_t end) REELGRAD_INLINE {
        return hn::FirstN(Tag<float>(), std::clamp<int64_t>(end - i, 0, lanes));
      };
      if (i < width) keep(0, hn::Not(before(width)));
      if (i + lanes > pixels - width) keep(2, before(pixels - width));
      if constexpr (!std::is_same_v<decltype(count), Whole>) {
        keep(0, before(pixels));
        keep(1, before(pixels));
      }
      body(i, count, window);
      column += column + step < width ? step : step - width;
    });
  }

 private:
  /// Windows read past their plane before they mask it, so the planes at the tensor's ends are copies.
  const float* readable(int64_t first) const {
    const float* const copies = ends_.data() + margin_;
    if (first < end_size_) return copies + first;
    return first < size_ - end_size_ ? tensor_ + first : copies + (2 * end_size_ + first - size_);
  }

  const float* tensor_;
  int64_t width_, pixels_, size_, step_, margin_, end_size_;
  Scratch<float> ends_;        // a margin, the first planes, the last planes, a margin
  Scratch<float> row_starts_;  // by column, repeating: 1 in the first
};

/// One plane. The input gradient is the same with the filter `turned` by half a circle.
HWY_INLINE void correlate_plane(const Windows& windows, int64_t plane, const float* filter, bool turned,
                                float bias, bool accumulate, float* to, const float* needed_next) {
  Floats weights[3][3];
  REELGRAD_UNROLL
  for (int tap = 0; tap < taps; ++tap)
    weights[tap / 3][tap % 3] = splat(filter[turned ? taps - 1 - tap : tap]);
  windows.for_each(plane, [&](int64_t i, auto count, const Window& window) REELGRAD_INLINE {
    Floats sum = accumulate ? load(to + i, count) : splat(bias);
    REELGRAD_UNROLL
    for (int j = 0; j < 3; ++j) {
      const Floats top = hn::Mul(weights[0][j], window.taps[0][j]);
      const Floats upper = hn::MulAdd(weights[1][j], window.taps[1][j], top);
      sum = hn::Add(sum, window.inside(j, hn::MulAdd(weights[2][j], window.taps[2][j], upper)));
    }
    store(sum, streamed(to + i), count);
    streamed(needed_next + i);
  });
}

void correlate(const ConvGeometry& g, bool turned, const float* source, const float* w,
               const ConvOutput<float>& target) {
  const Windows windows(g, source);
  const int64_t pixels = g.input_plane();
  const Cut channels(g.groups, 2048 / pixels);  // what stays in L1 for the epilogue
  const float* const needed_next = target.source != nullptr ? target.source : target.data;
  Epilogue epilogue(g.input_layout(), target, g.batch);
  const int64_t grain = detail::rows_per_task(channels.size * pixels);
  parallel_ranges(g.batch * channels.count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / channels.count;
      const Range mine = channels[task % channels.count];
      for (int64_t c = mine.begin; c < mine.end; ++c) {
        const int64_t plane = image * g.groups + c;
        correlate_plane(windows, plane, w + c * taps, turned, target.bias != nullptr ? target.bias[c] : 0,
                        target.accumulate, target.data + plane * pixels, needed_next + plane * pixels);
      }
      epilogue.finish(image, {{image, image + 1}, mine, {0, pixels}});
    }
  });
  epilogue.total();
}

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  correlate(g, false, x.data, w.data, y);
}

void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  correlate(g, true, dy, w.data, dx);
}

void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  const Windows windows(g, x.data);
  const int64_t pixels = g.input_plane();
  const Cut channels(g.groups, std::min<int64_t>(32, 8192 / pixels));  // long runs, and totals that fit L1
  const Cut images(g.batch, g.batch * channels.count / enough_tasks);
  const Scratch<float> parts(images.count * g.weight_count());  // [images.count, channels, taps]
  parallel_for(images.count * channels.count, [&](int64_t task) {
    const Range my_images = images[task / channels.count], mine = channels[task % channels.count];
    const Scratch<float> totals(mine.size() * taps * lanes);
    std::fill_n(totals.data(), mine.size() * taps * lanes, 0.0F);
    for (int64_t image = my_images.begin; image < my_images.end; ++image) {
      for (int64_t c = mine.begin; c < mine.end; ++c) {
        const int64_t plane = image * g.groups + c;
        const float* const from = dy + plane * pixels;
        Floats sums[taps];
        REELGRAD_UNROLL
        for (Floats& sum : sums) sum = zero();
        windows.for_each(plane, [&](int64_t i, auto count, const Window& window) REELGRAD_INLINE {
          const Floats gradient = load(streamed(from + i), count);
          REELGRAD_UNROLL
          for (int tap = 0; tap < taps; ++tap)
            sums[tap] =
                hn::MulAdd(gradient, window.inside(tap % 3, window.taps[tap / 3][tap % 3]), sums[tap]);
        });
        float* const total = totals.data() + (c - mine.begin) * taps * lanes;
        REELGRAD_UNROLL
        for (int tap = 0; tap < taps; ++tap)
          store(hn::Add(load(total + tap * lanes), sums[tap]), total + tap * lanes);
      }
    }
    float* const part = parts.data() + task / channels.count * g.weight_count() + mine.begin * taps;
    for (int64_t i = 0; i < mine.size() * taps; ++i)
      part[i] = sum_lanes<float>(load(totals.data() + i * lanes));
  });
  std::copy_n(parts.data(), g.weight_count(), dw);
  for (int64_t part = 1; part < images.count; ++part)
    add_row(dw, parts.data() + part * g.weight_count(), g.weight_count());
}

}  // namespace

ConvAlgorithm<float> algorithm() { return {"stencil", forward, input_gradient, weight_gradient}; }

}  // namespace reelgrad::kernels::HWY_NAMESPACE::stencil
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> stencil_conv() { return REELGRAD_DISPATCH(stencil::algorithm)(); }

}  // namespace reelgrad::kernels
#endif

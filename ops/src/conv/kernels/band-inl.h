// The packed input of a direct convolution.

#if defined(REELGRAD_BAND_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_BAND_INL_H
#undef REELGRAD_BAND_INL_H
#else
#define REELGRAD_BAND_INL_H
#endif

#include <numeric>

#include "ops/src/conv/kernels/block_output-inl.h"
#include "ops/src/conv/kernels/conv.h"
#include "ops/src/kernels/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// A band is the input that a block of outputs reads, laid out as [channel, kernel column, slot, image,
/// column] with rows exactly as wide as the block's. What one tap reads for the whole block is then a single
/// run, for any stride, dilation and padding. Kernel rows share the slots, so a band is `kernel columns`
/// times its input rather than `taps` times.
class BandLayout {
 public:
  BandLayout(const ConvGeometry& geometry, const Tiling& blocks)
      : g_(geometry),
        images_(blocks.images.size),
        width_(blocks.columns.size),
        tap_slots_(geometry.rows.kernel) {
    // Kernel rows that read the same input rows, shifted by whole outputs, lie on one sequence of slots.
    const int64_t stride = g_.rows.stride, period = stride / std::gcd(stride, g_.rows.dilation);
    for (int64_t first = 0; first < std::min(period, g_.rows.kernel); ++first) {
      for (int64_t tap = first; tap < g_.rows.kernel; tap += period) {
        const int64_t shared =
            tap == first ? 0 : std::max<int64_t>(0, blocks.rows.size - period * g_.rows.dilation / stride);
        tap_slots_[tap] = std::ssize(slot_rows_) - shared;
        for (int64_t row = shared; row < blocks.rows.size; ++row)
          slot_rows_.push_back(row * stride + tap * g_.rows.dilation);
      }
    }
    plane_ = spread_pitch(std::ssize(slot_rows_) * images_ * width_ + lanes);
    line_ = round_up(g_.columns.span(round_up(width_, lanes)) + 1, lanes);
  }

  int64_t size(int64_t channels) const { return channels * g_.columns.kernel * plane_; }

  int64_t run_start(int64_t channel, int64_t tap_row, int64_t tap_column) const {
    return (channel * g_.columns.kernel + tap_column) * plane_ + tap_slots_[tap_row] * images_ * width_;
  }
  /// `run_start` for each weight of a filter, in the order of the weights.
  std::vector<int64_t> run_starts(int64_t channels) const {
    std::vector<int64_t> starts;
    starts.reserve(channels * g_.taps());
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t i = 0; i < g_.rows.kernel; ++i) {
        for (int64_t j = 0; j < g_.columns.kernel; ++j) starts.push_back(run_start(c, i, j));
      }
    }
    return starts;
  }

  /// Fills the band from `channels` of x.
  void pack(const ConvInput<float>& x, const Block& block, Range channels, float* band) const {
    // Narrow rows go through the transform together, and then into their lines.
    constexpr int64_t narrowest_row_alone = 64;
    const bool plain = x.transform.is_identity(), together = !plain && g_.columns.input < narrowest_row_alone;
    const Range rows =
        clip(g_.rows.position(block.rows.begin), g_.rows.span(block.rows.size()), g_.rows.input);
    const int64_t top = std::max<int64_t>(0, g_.rows.position(block.rows.begin)) * g_.columns.input;
    const Range pixels = {top, top + rows.size() * g_.columns.input};
    const int64_t image_size = together ? pixels.size() : g_.in_channels * g_.input_plane();
    const Lines lines(*this, block, image_size, together ? top : 0);
    const Scratch<float> transformed(together ? block.images.size() * pixels.size() + lanes : 0);
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      const float* const plane = x.data + (block.images.begin * g_.in_channels + c) * g_.input_plane();
      if (together && rows.size() > 0)
        load_piece(g_.input_layout(), {block.images, {c, c + 1}, pixels}, x.data, x.transform,
                   transformed.data(), 0);
      if (plain || together) {
        lines.for_each_inside(together ? transformed.data() : plane,
                              [](float* line, const float* row, int64_t count)
                                  REELGRAD_INLINE { copy_row(line, row, count); });
      } else {
        lines.for_each_inside(plane, [&](float* line, const float* row, int64_t count) REELGRAD_INLINE {
          const int64_t image = block.images.begin + (row - plane) / image_size,
                        pixel = (row - plane) % image_size;
          apply_transform({1, 1, count}, {{0, 1}, {0, 1}, {0, count}}, row,
                          x.transform.from(g_.input_layout(), image, c, pixel), line);
        });
      }
      for (int64_t tap = 0; tap < g_.columns.kernel; ++tap, band += plane_) {
        gather_columns(lines.data() + tap * g_.columns.dilation, band);
      }
    }
  }

  /// The adjoint of `pack`: adds each value of the band to the element of dx that it stands for.
  void scatter(const float* band, const Block& block, Range channels, float* dx) const {
    const Lines lines(*this, block, g_.in_channels * g_.input_plane(), 0);
    dx += block.images.begin * g_.in_channels * g_.input_plane();
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      if (c > channels.begin) lines.clear();
      for (int64_t tap = 0; tap < g_.columns.kernel; ++tap, band += plane_) {
        scatter_columns(band, lines.data() + tap * g_.columns.dilation);
      }
      lines.for_each_inside(dx + c * g_.input_plane(), [](const float* line, float* row, int64_t count)
                                                           REELGRAD_INLINE { add_row(row, line, count); });
    }
  }

 private:
  /// The input rows of one channel, [slot, image, line_], with zeros for padding and room for whole vectors.
  class Lines {
   public:
    /// The rows lie in memory that starts at pixel `first` of the block's first image.
    Lines(const BandLayout& layout, const Block& block, int64_t image_size, int64_t first)
        : size_(layout.line_count() * layout.line_), memory_(size_), inside_(layout.line_count()) {
      const ConvGeometry& g = layout.g_;
      const int64_t left = g.columns.position(block.columns.begin);
      const Range columns = clip(left, g.columns.span(block.columns.size()), g.columns.input);
      width_ = columns.size();
      for (int64_t slot = 0; slot < std::ssize(layout.slot_rows_) && width_ > 0; ++slot) {
        const int64_t row = g.rows.position(block.rows.begin) + layout.slot_rows_[slot];
        for (int64_t i = 0; i < block.images.size() && g.rows.inside(row); ++i) {
          inside_[count_++] = {(slot * layout.images_ + i) * layout.line_ + columns.begin,
                               i * image_size - first + row * g.columns.input + left + columns.begin};
        }
      }
      clear();
    }

    float* data() const { return memory_.data(); }
    void clear() const { std::fill_n(data(), size_, 0.0F); }

    /// Calls `move(line, row, count)` for each part of a line that is in the image.
    template <class T, class Move>
    HWY_INLINE void for_each_inside(T* channel, const Move& move) const {
      float* const lines = data();
      const int64_t width = width_;
      for (const Piece *piece = inside_.data(), *end = piece + count_; piece != end; ++piece) {
        move(lines + piece->in_lines, channel + piece->in_channel, width);
      }
    }

   private:
    struct Piece {
      int64_t in_lines;
      int64_t in_channel;
    };
    int64_t size_;
    Scratch<float> memory_;
    Scratch<Piece> inside_;
    int64_t count_ = 0;
    int64_t width_ = 0;
  };

  int64_t line_count() const { return std::ssize(slot_rows_) * images_; }

  /// Rows are written in order and in whole vectors, so each repairs the overrun of the one before.
  void gather_columns(const float* lines, float* plane) const {
    const int64_t stride = g_.columns.stride, width = width_, line = line_;
    const auto for_each_row = [&](int64_t step, auto move) REELGRAD_INLINE {
      for (int64_t left = line_count(); left > 0; --left, lines += line, plane += width) {
        for (int64_t j = 0; j < width; j += step) move(j);
      }
    };
    if (stride == 1) {
      for_each_row(lanes, [&](int64_t j) REELGRAD_INLINE { store(load(lines + j), plane + j); });
    } else if (stride == 2) {
      for_each_row(lanes,
                   [&](int64_t j) REELGRAD_INLINE { store(load_pairs(lines + 2 * j).even, plane + j); });
    } else {
      for_each_row(1, [&](int64_t j) REELGRAD_INLINE { plane[j] = lines[j * stride]; });
    }
  }

  void scatter_columns(const float* plane, float* lines) const {
    const int64_t stride = g_.columns.stride, width = width_, line = line_;
    const auto for_each_row = [&](auto add) REELGRAD_INLINE {
      for (int64_t left = line_count(); left > 0; --left, lines += line, plane += width) add();
    };
    const auto for_each_vector = [&](auto add) REELGRAD_INLINE {
      for_each_row([&]() REELGRAD_INLINE {
        for_vectors<float>(width, [&](int64_t j, auto count)
                                      REELGRAD_INLINE { add(j, keep_first<float>(load(plane + j), count)); });
      });
    };
    const auto add_to = [](float* to, Floats values)
                            REELGRAD_INLINE { store(hn::Add(load(to), values), to); };
    if (stride == 1) {
      for_each_vector([&](int64_t j, Floats values) REELGRAD_INLINE { add_to(lines + j, values); });
    } else if (stride == 2) {
      for_each_vector([&](int64_t j, Floats values) REELGRAD_INLINE {
        const Halves<float> spaced = interleave<float>(values, zero());
        add_to(lines + 2 * j, spaced.first);
        add_to(lines + 2 * j + lanes, spaced.second);
      });
    } else {
      for_each_row([&]() REELGRAD_INLINE {
        for (int64_t j = 0; j < width; ++j) lines[j * stride] += plane[j];
      });
    }
  }

  const ConvGeometry& g_;
  int64_t images_;
  int64_t width_;
  std::vector<int64_t> tap_slots_;  // for each kernel row, the slot of its first input row
  std::vector<int64_t> slot_rows_;  // for each slot, its input row, counted from the block's first
  int64_t plane_ = 0;
  int64_t line_ = 0;
};

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

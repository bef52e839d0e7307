#pragma once

#include <algorithm>
#include <array>

#include "ops/src/conv/kernels/conv.h"
#include "ops/src/kernels/tiling.h"

namespace reelgrad::kernels {

/// Memory that a kernel is about to need. Packing a block waits for memory and multiplying it does not, so
/// the multiplication fetches the next block into L2, a few lines at a time.
class Lookahead {
 public:
  /// Adds `pixels` of each of some planes of a tensor [N, channel_count, plane]. There is room for three
  /// parts.
  void add(const float* tensor, int64_t channel_count, int64_t plane, detail::Range images,
           detail::Range channels, detail::Range pixels) {
    if (tensor == nullptr) return;
    const float* first = tensor + (images.begin * channel_count + channels.begin) * plane;
    // Several images in a block are whole ones.
    parts_.at(count_++) = images.size() > 1 || pixels.size() == plane
                              ? Part{first, channels.size() * plane, channel_count * plane, images.size()}
                              : Part{first + pixels.begin, pixels.size(), plane, channels.size()};
  }

  /// The rows of x that a block of outputs reads. A cell of the block is `side` outputs high and wide.
  void add_inputs(const ConvGeometry& g, const float* x, const Block& block, detail::Range channels,
                  int64_t side = 1) {
    const auto reach = [&](const WindowAxis& axis, detail::Range cells) {
      const int64_t first = axis.position(cells.begin * side);
      return detail::Range{std::clamp<int64_t>(first, 0, axis.input - 1),
                           std::clamp<int64_t>(first + axis.span(cells.size() * side), 1, axis.input)};
    };
    const detail::Range rows = reach(g.rows, block.rows), columns = reach(g.columns, block.columns);
    add(x, g.in_channels, g.input_plane(), block.images, channels,
        {rows.begin * g.columns.input + columns.begin, (rows.end - 1) * g.columns.input + columns.end});
  }
  /// The block itself, in y.
  void add_outputs(const ConvGeometry& g, const float* y, const Block& block, detail::Range channels,
                   int64_t side = 1) {
    const auto itself = [](const WindowAxis& axis) { return WindowAxis{axis.output, axis.output}; };
    add_inputs({.in_channels = g.out_channels, .rows = itself(g.rows), .columns = itself(g.columns)}, y,
               block, channels, side);
  }

  void fetch(int64_t lines) {
    while (left_ <= 0) {
      if (!start_next_run()) return;
    }
    const int64_t count = std::min(lines * line, left_);
    for (int64_t i = 0; i < count; i += line) __builtin_prefetch(run_ + done_ + i, 0, 2);
    done_ += count;
    left_ -= count;
  }

 private:
  static constexpr int64_t line = 16;
  struct Part {
    const float* first;
    int64_t length, stride, runs;
  };

  bool start_next_run() {
    if (part_ == count_) return false;
    const Part& part = parts_[part_];
    run_ = part.first + next_run_ * part.stride;
    done_ = 0;
    left_ = part.length;
    if (++next_run_ >= part.runs) ++part_, next_run_ = 0;
    return true;
  }

  std::array<Part, 3> parts_{};
  std::size_t count_ = 0, part_ = 0;
  int64_t next_run_ = 0;
  const float* run_ = nullptr;
  int64_t done_ = 0, left_ = 0;
};

}  // namespace reelgrad::kernels

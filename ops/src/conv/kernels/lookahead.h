#pragma once

#include <algorithm>
#include <array>

#include "ops/src/conv/kernels/conv.h"
#include "ops/src/kernels/tiling.h"

namespace reelgrad::kernels {

inline constexpr int64_t line_floats = 16;  // in a cache line

/// Starts to bring `from[offset]`, which may lie past the array, into L2.
[[gnu::always_inline]] inline void prefetch_past(const float* from, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(from) + offset * sizeof(float);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not lie past its array
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// Memory that a kernel is about to need. Packing a block waits for memory and multiplying it does not, so
/// the multiplication fetches the next block into L2, a few lines at a time.
class Lookahead {
 public:
  Lookahead() = default;
  /// Goes on with `later`, which may be null, when its own memory is fetched.
  explicit Lookahead(Lookahead* later) : later_(later) {}

  /// Adds `runs` runs of `length` floats. It is only a hint, so what finds no room is left out.
  void add(const float* first, int64_t length, int64_t stride, int64_t runs) {
    if (count_ < parts_.size() && length > 0 && runs > 0) parts_[count_++] = {first, length, stride, runs};
  }

  /// Adds a piece of a tensor, which may be null.
  void add(const float* tensor, const ChannelLayout& layout, const TensorPiece& piece) {
    if (tensor == nullptr) return;
    const auto& [images, channels, pixels] = piece;
    const float* first = tensor + (images.begin * layout.channels + channels.begin) * layout.plane;
    // Several images in a block are whole ones.
    images.size() > 1 || pixels.size() == layout.plane
        ? add(first, channels.size() * layout.plane, layout.channels * layout.plane, images.size())
        : add(first + pixels.begin, pixels.size(), layout.plane, channels.size());
  }
  void add(const ConvInput<float>& input, const ChannelLayout& layout, const TensorPiece& piece) {
    add(input.data, layout, piece);
    add(input.transform.addend, layout, piece);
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
    add(x, g.input_layout(),
        {block.images,
         channels,
         {rows.begin * g.columns.input + columns.begin, (rows.end - 1) * g.columns.input + columns.end}});
  }
  /// The block itself, in y.
  void add_outputs(const ConvGeometry& g, const float* y, const Block& block, detail::Range channels,
                   int64_t side = 1) {
    const auto itself = [](const WindowAxis& axis) { return WindowAxis{axis.output, axis.output}; };
    add_inputs({.in_channels = g.out_channels, .rows = itself(g.rows), .columns = itself(g.columns)}, y,
               block, channels, side);
  }

  /// How many cache lines have been added.
  int64_t lines() const {
    int64_t total = 0;
    for (std::size_t i = 0; i < count_; ++i)
      total += parts_[i].runs * detail::ceil_div(parts_[i].length, line_floats);
    return total;
  }

  [[gnu::always_inline]] void fetch(int64_t lines) {
    int64_t wanted = lines * line_floats;
    for (Lookahead* from = this; wanted > 0 && from != nullptr;) {
      if (from->left_ == 0 && !from->start_next_run()) {
        from = from->later_;
        continue;
      }
      const int64_t count = std::min(wanted, from->left_);
      for (int64_t i = 0; i < count; i += line_floats) __builtin_prefetch(from->next_ + i, 0, 2);
      from->next_ += count, from->left_ -= count, wanted -= count;
    }
  }

 private:
  struct Part {
    const float* first;
    int64_t length, stride, runs;
  };

  [[gnu::always_inline]] bool start_next_run() {
    if (part_ == count_) return false;
    const Part& part = parts_[part_];
    next_ = part.first + next_run_ * part.stride;
    left_ = part.length;
    if (++next_run_ >= part.runs) ++part_, next_run_ = 0;
    return true;
  }

  Lookahead* later_ = nullptr;
  std::array<Part, 6> parts_{};
  std::size_t count_ = 0, part_ = 0;
  int64_t next_run_ = 0;
  const float* next_ = nullptr;
  int64_t left_ = 0;
};

}  // namespace reelgrad::kernels

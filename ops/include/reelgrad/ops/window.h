#pragma once

#include <cstdint>

// The options of ops that slide a window over an image.
namespace reelgrad {

/// Written as `3` or `{3, 5}`.
struct Size2d {
  constexpr Size2d(std::int64_t both) : height(both), width(both) {}
  constexpr Size2d(std::int64_t along_height, std::int64_t along_width)
      : height(along_height), width(along_width) {}
  bool operator==(const Size2d&) const = default;

  std::int64_t height;
  std::int64_t width;
};

/// LibTorch's stride, as in `max_pool2d(x, {3, 3}, {2, 2})`. As options, its second number would be a
/// padding, so a deleted overload keeps such a call from compiling. Write `{.stride = 2}`.
struct UnnamedStride {
  constexpr UnnamedStride(std::int64_t, std::int64_t, std::int64_t = 0) {}
};

/// As a padding: enough to keep the size, with the odd one after. For convolutions with stride 1.
inline constexpr struct SamePadding {
} same_padding;

/// Written as `1`, `{before, after}` or `same_padding`.
struct Padding1d {
  constexpr Padding1d(std::int64_t both = 0) : before(both), after(both) {}
  constexpr Padding1d(std::int64_t at_start, std::int64_t at_end) : before(at_start), after(at_end) {}
  constexpr Padding1d(SamePadding) : same(true) {}
  bool operator==(const Padding1d&) const = default;

  std::int64_t before = 0;
  std::int64_t after = 0;
  bool same = false;
};

/// Written as `1`, `{height, width}`, `{{top, bottom}, {left, right}}` or `same_padding`.
struct Padding2d {
  constexpr Padding2d(std::int64_t all = 0) : height(all), width(all) {}
  constexpr Padding2d(Padding1d along_height, Padding1d along_width)
      : height(along_height), width(along_width) {}
  constexpr Padding2d(SamePadding same) : height(same), width(same) {}
  bool operator==(const Padding2d&) const = default;

  Padding1d height;
  Padding1d width;
};

/// Written as `3` or `{1, 3, 3}`.
struct Size3d {
  constexpr Size3d(std::int64_t all) : depth(all), height(all), width(all) {}
  constexpr Size3d(std::int64_t along_depth, std::int64_t along_height, std::int64_t along_width)
      : depth(along_depth), height(along_height), width(along_width) {}
  bool operator==(const Size3d&) const = default;

  std::int64_t depth;
  std::int64_t height;
  std::int64_t width;
};

/// Written as `1`, `{depth, height, width}`, with a pair for any of these, or `same_padding`.
struct Padding3d {
  constexpr Padding3d(std::int64_t all = 0) : depth(all), height(all), width(all) {}
  constexpr Padding3d(Padding1d along_depth, Padding1d along_height, Padding1d along_width)
      : depth(along_depth), height(along_height), width(along_width) {}
  constexpr Padding3d(SamePadding same) : depth(same), height(same), width(same) {}
  bool operator==(const Padding3d&) const = default;

  Padding1d depth;
  Padding1d height;
  Padding1d width;
};

}  // namespace reelgrad

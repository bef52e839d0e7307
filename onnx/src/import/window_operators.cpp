// Convolutions and poolings in one to three dimensions.

#include <reelgrad/core/factory.h>
#include <reelgrad/ops.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/src/import/operators.h"

namespace reelgrad::detail::onnx {
namespace {

constexpr int64_t largest_window_number = 1 << 24;

/// How a window slides along one dimension. The default leaves the dimension alone.
struct Slide {
  int64_t input = 1, kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;
  /// Of a transposed convolution.
  int64_t output_padding = 0;

  int64_t extent() const { return (kernel - 1) * dilation + 1; }
  Padding1d padding() const { return {before, after}; }
  void share_padding(int64_t total, bool odd_one_after) {
    before = odd_one_after ? total / 2 : total - total / 2;
    after = total - before;
  }
};

/// The spatial dimensions, filled up in front to depth, height and width.
struct Slides {
  std::array<Slide, 3> all;
  int64_t count = 0;

  std::span<Slide> used() { return std::span(all).last(count); }
  Size2d plane(int64_t Slide::*field) const { return {all[1].*field, all[2].*field}; }
  Size3d volume(int64_t Slide::*field) const { return {all[0].*field, all[1].*field, all[2].*field}; }
  Padding3d volume_padding() const { return {all[0].padding(), all[1].padding(), all[2].padding()}; }
  Padding2d plane_padding() const { return {all[1].padding(), all[2].padding()}; }
};

int64_t window_number(const Call& c, std::string_view name, int64_t count, int64_t i, int64_t least) {
  const Integers& values = c.node.integers(name);
  if (values.empty()) return least;
  check(std::ssize(values) == count, "it has {} values for {}, but needs {}", values.size(), name, count);
  check(values[i] >= least && values[i] <= largest_window_number, "it has {} among its {}", values[i], name);
  return values[i];
}

/// `weight` is undefined for a pooling.
Slides read_slides(const Call& c, const Tensor& weight) {
  const Tensor& x = c.input();
  Slides slides = {{}, x.dim() - 2};
  const int64_t count = slides.count;
  check(count >= 1 && count <= 3, "its input {} must be [N, C] and 1 to 3 spatial dimensions", x.shape());
  check(weight.defined() ? weight.dim() == x.dim() : !c.node.integers("kernel_shape").empty(),
        "its kernel does not fit its input {}", x.shape());
  const std::string_view automatic = c.node.text("auto_pad", "NOTSET");
  for (int64_t i = 0; i < count; ++i) {
    Slide& s = slides.used()[i];
    s = {x.size(2 + i),
         weight.defined() ? weight.size(2 + i) : window_number(c, "kernel_shape", count, i, 1),
         window_number(c, "strides", count, i, 1),
         window_number(c, "dilations", count, i, 1),
         window_number(c, "pads", 2 * count, i, 0),
         window_number(c, "pads", 2 * count, count + i, 0)};
    if (!automatic.starts_with("SAME")) continue;
    const int64_t last_start = (s.input - 1) / s.stride * s.stride;
    s.share_padding(std::max<int64_t>(last_start + s.extent() - s.input, 0), automatic == "SAME_UPPER");
  }
  return slides;
}

Tensor pad_dim(const Tensor& x, int64_t dim, int64_t before, int64_t after, double value = 0) {
  if (before == 0 && after == 0) return x;
  std::vector<int64_t> margins(2 * (x.dim() - dim - 1));
  margins.insert(margins.end(), {before, after});
  return pad(x, margins, {.value = value});
}

// A line is a plane of one row.
Tensor as_planes(const Tensor& x) { return x.dim() == 3 ? x.unsqueeze(2) : x; }
Tensor like_slides(const Tensor& planes, const Slides& slides) {
  return slides.count == 1 ? planes.squeeze(2) : planes;
}

Tensor run_conv(Call& c) {
  const Slides s = read_slides(c, c.input(1));
  const int64_t groups = c.node.integer("group", 1);
  if (s.count == 3) {
    return conv3d(c.input(), c.input(1), c.optional(2),
                  {s.volume(&Slide::stride), s.volume_padding(), s.volume(&Slide::dilation), groups});
  }
  return like_slides(conv2d(as_planes(c.take()), as_planes(c.input(1)), c.optional(2),
                            {s.plane(&Slide::stride), s.plane_padding(), s.plane(&Slide::dilation), groups}),
                     s);
}

Tensor run_conv_transpose(Call& c) {
  Slides slides = read_slides(c, c.input(1));
  const std::string_view automatic = c.node.text("auto_pad", "NOTSET");
  const bool sized = !c.node.integers("output_shape").empty();
  for (int64_t i = 0; i < slides.count; ++i) {
    Slide& s = slides.used()[i];
    s.output_padding = window_number(c, "output_padding", slides.count, i, 0);
    if (!sized && !automatic.starts_with("SAME")) continue;
    const int64_t size = sized ? window_number(c, "output_shape", slides.count, i, 1) : s.input * s.stride;
    const int64_t excess = (s.input - 1) * s.stride + s.extent() + s.output_padding - size;
    s.share_padding(std::max<int64_t>(excess, 0), automatic == "SAME_UPPER");
    s.output_padding -= std::min<int64_t>(excess, 0);
  }
  const Slides& s = slides;
  const int64_t groups = c.node.integer("group", 1);
  if (s.count == 3) {
    return conv_transpose3d(c.input(), c.input(1), c.optional(2),
                            {s.volume(&Slide::stride), s.volume_padding(), s.volume(&Slide::output_padding),
                             groups, s.volume(&Slide::dilation)});
  }
  return like_slides(conv_transpose2d(as_planes(c.input()), as_planes(c.input(1)), c.optional(2),
                                      {s.plane(&Slide::stride), s.plane_padding(),
                                       s.plane(&Slide::output_padding), groups, s.plane(&Slide::dilation)}),
                     s);
}

bool is_ceil_mode(const Call& c) {
  return c.node.integer("ceil_mode", 0) != 0 && c.node.text("auto_pad", "NOTSET") == "NOTSET";
}

/// Whether the library's pooling takes it.
bool is_plain_pooling(const Call& c, const Slides& slides) {
  return is_floating_point(c.input().dtype()) &&
         std::all_of(slides.all.begin(), slides.all.end(),
                     [](const Slide& s) { return std::max(s.before, s.after) < s.extent(); });
}

/// Any pooling, a dimension and a tap at a time. The padding holds `padded`, and ceil mode's overhang
/// `neutral`.
Tensor pool_by_taps(Tensor x, Slides slides, bool ceil_mode, double padded, double neutral,
                    Tensor (*combine)(Operand, Operand)) {
  int64_t dim = 2;
  for (const Slide& s : slides.used()) {
    const int64_t room = s.input + s.before + s.after - s.extent() + (ceil_mode ? s.stride - 1 : 0);
    check(room >= 0, "its input {} is smaller than its kernel", x.shape());
    int64_t last = room / s.stride * s.stride;  // where the last window starts
    if (ceil_mode && last >= s.input + s.before) last -= s.stride;
    Tensor source = pad_dim(x, dim, s.before, s.after, padded);
    source = pad_dim(source, dim, 0, std::max<int64_t>(last + s.extent() - source.size(dim), 0), neutral);
    for (int64_t tap = 0; tap < s.kernel; ++tap) {
      const Tensor part = source.slice(dim, tap * s.dilation, tap * s.dilation + last + 1, s.stride);
      x = tap == 0 ? part : combine(x, part);
    }
    ++dim;
  }
  return x;
}

/// Of equal values the first wins, and gets the whole gradient.
Tensor first_largest(Operand a, Operand b) {
  const Tensor wins = b > a;
  return where(wins, std::move(b), std::move(a));
}

Tensor run_max_pool(Call& c) {
  const Slides s = read_slides(c, {});
  const Tensor& x = c.input();
  if (!is_plain_pooling(c, s)) {
    const Tensor floats = is_floating_point(x.dtype()) ? x : x.to(float32);
    return pool_by_taps(floats, s, is_ceil_mode(c), -INFINITY, -INFINITY, first_largest).to(x.dtype());
  }
  if (s.count == 3) {
    return max_pool3d(
        x, s.volume(&Slide::kernel),
        {s.volume(&Slide::stride), s.volume_padding(), s.volume(&Slide::dilation), is_ceil_mode(c)});
  }
  const MaxPool2dOptions options = {s.plane(&Slide::stride), s.plane_padding(), s.plane(&Slide::dilation),
                                    is_ceil_mode(c)};
  if (!c.wants(1)) return like_slides(max_pool2d(as_planes(x), s.plane(&Slide::kernel), options), s);
  auto [values, indices] = max_pool2d_with_indices(as_planes(x), s.plane(&Slide::kernel), options);
  const auto [height, width] = s.plane(&Slide::input);
  if (c.node.integer("storage_order", 0) != 0)
    indices = remainder(indices, width) * height + floor_divide(indices, width);
  // ONNX counts positions through the whole batch.
  const Tensor planes = arange(x.size(0) * x.size(1)).reshape({x.size(0), x.size(1), 1, 1});
  c.further = {like_slides(indices + planes * (height * width), s)};
  return like_slides(values, s);
}

Tensor run_average_pool(Call& c) {
  const Slides s = read_slides(c, {});
  const Tensor& x = c.input();
  const bool counts_padding = c.node.integer("count_include_pad", 0) != 0;
  if (is_plain_pooling(c, s) && s.volume(&Slide::dilation) == Size3d(1)) {
    if (s.count == 3)
      return avg_pool3d(x, s.volume(&Slide::kernel),
                        {s.volume(&Slide::stride), s.volume_padding(), is_ceil_mode(c), counts_padding});
    return like_slides(
        avg_pool2d(as_planes(x), s.plane(&Slide::kernel),
                   {s.plane(&Slide::stride), s.plane_padding(), is_ceil_mode(c), counts_padding}),
        s);
  }
  // With dilation, the standard's own cases count ceil mode's overhang as padding.
  const bool counts_overhang = counts_padding && s.volume(&Slide::dilation) != Size3d(1);
  Tensor counts = ones({}, {.dtype = x.dtype()});  // the product of those along each dimension
  for (const Slide& slide : std::span(s.all).last(s.count)) {
    const Tensor line = ones({1, 1, slide.input}, {.dtype = x.dtype()});
    const Slides along = {{Slide(), Slide(), slide}, 1};
    counts = counts.unsqueeze(-1) *
             pool_by_taps(line, along, is_ceil_mode(c), counts_padding, counts_overhang, add).flatten();
  }
  return pool_by_taps(x, s, is_ceil_mode(c), 0, 0, add) / counts;
}

Tensor run_resize_like(Call& c) {
  const std::vector<int64_t> sides = {c.input(1).size(2), c.input(1).size(3)};
  if (c.input().size(2) == sides[0] && c.input().size(3) == sides[1]) return c.take();
  return interpolate(c.input(), {.size = sides, .mode = InterpolateMode::bilinear});
}

}  // namespace

std::span<const Operator> window_operators() {
  static constexpr Operator table[] = {
      {"AveragePool", run_average_pool},
      {"Conv", run_conv},
      {"ConvTranspose", run_conv_transpose},
      {"MaxPool", run_max_pool},
      {"Resize", run_resize},
      {"Upsample", run_resize},
      {resize_like_operator, run_resize_like},
  };
  return table;
}

}  // namespace reelgrad::detail::onnx

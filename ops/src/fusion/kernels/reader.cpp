#include <optional>

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/fusion/kernels/reader.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/lanes-inl.h"
#include "ops/src/kernels/activation-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// to = function(a, b), or without `Pair` function(a).
template <bool Pair, class Function>
HWY_INLINE void map_grids(const Run& run, const Grid& a, const Grid& b, const Grid& to,
                          const Function& function) {
  const int64_t a_step = a.step, b_step = b.step, count = run.count, ahead = run.ahead;
  const int64_t rows = run.rows, a_pitch = a.row, b_pitch = b.row, to_pitch = to.row;
  for (int64_t n = 0; n < run.images; ++n) {
    const float *a_row = a.data + n * a.image, *b_row = b.data + n * b.image;
    float* to_row = to.data + n * to.image;
    for (int64_t r = rows; r > 0; --r, a_row += a_pitch, b_row += b_pitch, to_row += to_pitch) {
      const auto one = [&](const float* x, const float* y, int64_t i, int chain) REELGRAD_INLINE {
        fetch_ahead(x, chain, ahead);
        if constexpr (Pair) {
          fetch_ahead(y, chain, ahead);
          store(function(load(x), load(y)), to_row + i * lanes);
        } else {
          store(function(load(x)), to_row + i * lanes);
        }
      };
      if (a_step == lanes && b_step == lanes) {
        in_rounds(count, [&](int64_t i, int chain)
                             REELGRAD_INLINE { one(a_row + i * lanes, b_row + i * lanes, i, chain); });
      } else {
        for (int64_t i = 0; i < count; ++i) one(a_row + i * a_step, b_row + i * b_step, i, 0);
      }
    }
  }
}

/// Pixels that follow each other in the batch, from memory that has no whole vectors of channels.
void transpose_pixels(const Images& from, int64_t block, Range pixels, float* to) {
  const auto [batch, channels, plane] = from.layout;
  if (from.channels_last) {
    const int64_t width = width_of(block, channels);
    for (int64_t p = pixels.begin; p < pixels.end; ++p, to += lanes)
      store(load(from.plain + p * channels + block * lanes, width), to);
    return;
  }
  for (int64_t p = pixels.begin, n = p / plane; p < pixels.end; ++n) {
    const int64_t count = std::min(pixels.end, (n + 1) * plane) - p;
    load_pixels(planes_at<const float>(from.plain, channels, plane, n, block * lanes), p - n * plane, count,
                to + (p - pixels.begin) * lanes);
    p += count;
  }
}

/// Where the vectors of a run can be loaded from. If they must be moved first, they go to `spare` where that
/// has data and suits the run, or else to `memory`.
Grid stage(const Images& from, int64_t block, const Run& run, const Grid& spare,
           std::optional<Scratch<float>>& memory) {
  if (const Grid grid = locate(from, block, run); grid.data != nullptr) return grid;
  const int64_t plane = from.layout.plane;
  if (spare.data != nullptr && run.step == 1 && run.rows == 1 && run.images == 1) {
    transpose_pixels(from, block, {run.first, run.first + run.count}, spare.data);
    return spare;
  }
  if (spare.data != nullptr && run.step == 1 && run.count >= lanes && !from.channels_last) {
    const int64_t image = run.first / plane, first = run.first - image * plane;
    for (int64_t n = 0; n < run.images; ++n) {
      const auto planes =
          planes_at<const float>(from.plain, from.layout.channels, plane, image + n, block * lanes);
      for (int64_t r = 0; r < run.rows; ++r)
        load_pixels(planes, first + r * run.row_stride, run.count,
                    spare.data + n * spare.image + r * spare.row);
    }
    return spare;
  }
  const int64_t span =
      (run.images - 1) * plane + (run.rows - 1) * run.row_stride + (run.count - 1) * run.step + 1;
  transpose_pixels(from, block, {run.first, run.first + span}, memory.emplace(span * lanes).data());
  return {memory->data(), run.row_stride * lanes, plane * lanes, run.step * lanes};
}

void scale_images(const float* scales, const ChannelLayout& layout, int64_t block, const Run& run,
                  const Grid& from, const Grid& to) {
  const auto scale_part = [&](int64_t image, const Run& part, int64_t from_offset, int64_t to_offset) {
    const Floats scale = load_block(scales + image * layout.channels, block, layout.channels);
    const Grid source = {from.data + from_offset, from.row, 0, from.step};
    map_grids<false>(part, source, source, {to.data + to_offset, to.row},
                     [&](Floats x) REELGRAD_INLINE { return x * scale; });
  };
  int64_t image = run.first / layout.plane;
  if (run.rows > 1 || run.images > 1 || run.step > 1) {
    for (int64_t n = 0; n < run.images; ++n)
      scale_part(image + n, {.count = run.count, .rows = run.rows, .ahead = 0}, n * from.image, n * to.image);
    return;
  }
  for (int64_t done = 0; done < run.count; ++image) {  // one row may run through several images
    const int64_t end = std::min(run.count, (image + 1) * layout.plane - run.first);
    scale_part(image, {.count = end - done, .ahead = 0}, done * from.step, done * lanes);
    done = end;
  }
}

}  // namespace

void apply(const Transform& transform, const ChannelLayout& layout, int64_t block, const Run& run,
           const Grid& from, const Grid& to, const float* bias) {
  const ChannelMaps* const maps = transform.maps;
  if (maps == nullptr && bias == nullptr && !transform.addend && !transform.activation) {
    if (transform.scales != nullptr) return scale_images(transform.scales, layout, block, run, from, to);
    if (from.data != to.data)
      map_grids<false>(run, from, from, to, [](Floats x) REELGRAD_INLINE { return x; });
    return;
  }
  const auto of_block = [&](const std::vector<float>& values)
                            REELGRAD_INLINE { return load_block(values.data(), block, layout.channels); };
  // Without maps these change no value, not even the sign of a zero.
  const Floats centre = maps != nullptr ? of_block(maps->centre) : zero(),
               slope = maps != nullptr ? of_block(maps->slope) : splat(1.0F),
               offset = maps != nullptr   ? of_block(maps->offset)
                        : bias != nullptr ? load_block(bias, block, layout.channels)
                                          : splat(-0.0F);
  const auto map = [&](Floats x) REELGRAD_INLINE { return hn::MulAdd(x - centre, slope, offset); };
  if (transform.addend) {
    std::optional<Scratch<float>> memory;
    const Grid addend = stage(transform.addend, block, run, {}, memory);
    const Floats gain = maps != nullptr && !maps->gain.empty() ? of_block(maps->gain) : splat(1.0F);
    activations::with<float>(transform.activation, [&](auto activation) REELGRAD_INLINE {
      map_grids<true>(run, from, addend, to, [&](Floats x, Floats other) REELGRAD_INLINE {
        return activation.value(hn::MulAdd(other, gain, map(x)));
      });
    });
  } else {
    activations::with<float>(transform.activation, [&](auto activation) REELGRAD_INLINE {
      map_grids<false>(run, from, from, to,
                       [&](Floats x) REELGRAD_INLINE { return activation.value(map(x)); });
    });
  }
  if (transform.scales != nullptr) scale_images(transform.scales, layout, block, run, to, to);
}

void read(const Input& in, int64_t block, const Run& run, const Grid& to) {
  std::optional<Scratch<float>> memory;
  apply(in.transform, in.source.layout, block, run, stage(in.source, block, run, to, memory), to);
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

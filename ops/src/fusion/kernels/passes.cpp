// The passes that only move values: between layouts, between channels, and between a plane and one number.

#include "core/src/dispatch.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/fusion/kernels/passes.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t piece_pixels = 128;

/// Gives `out` what `produce(block, pixels, to)` writes, for each piece of the results.
template <class Produce>
void write_all(const ChannelLayout& layout, const Output& out, bool may_write_early, const Produce& produce) {
  const int64_t parts = parts_for(layout.pixels(), enough_tasks);
  const Cut blocks(blocks_of(layout.channels), detail::rows_per_task(layout.pixels() / parts * lanes));
  const Writer writer(out, layout, parts, Run().ahead);
  parallel_for(parts * blocks.count, [&](int64_t task) {
    const int64_t part = task / blocks.count;
    const Range mine = blocks[task % blocks.count], pixels = even_part(layout.pixels(), parts, part);
    HWY_ALIGN float spare[piece_pixels * lanes];
    for (int64_t block = mine.begin; block < mine.end; ++block) {
      for (int64_t p = pixels.begin; p < pixels.end; p += piece_pixels) {
        const Range piece = {p, std::min(pixels.end, p + piece_pixels)};
        float* const values = may_write_early ? writer.place(block, p, spare) : spare;
        produce(block, piece, values);
        writer.write(part, block, piece, values);
      }
    }
  });
  writer.finish();
}

/// The lanes that a block of results takes from one block of an input.
struct Draw {
  int input;
  int64_t block;
  std::int32_t from_lanes[lanes];  // negative for those that it leaves
  bool is_whole_block;
};

std::vector<Draw> draws_for(std::span<const Pick> picks) {
  std::vector<Draw> draws;
  for (std::size_t lane = 0; lane < picks.size(); ++lane) {
    const auto [input, channel] = picks[lane];
    if (input < 0) continue;
    auto draw = draws.begin();
    while (draw != draws.end() && (draw->input != input || draw->block != channel / lanes)) ++draw;
    if (draw == draws.end()) {
      draw = draws.insert(draw, {input, channel / lanes, {}, true});
      std::ranges::fill(draw->from_lanes, -1);
    }
    draw->from_lanes[lane] = static_cast<std::int32_t>(channel % lanes);
  }
  for (Draw& draw : draws) {
    for (int lane = 0; lane < std::ssize(picks); ++lane) draw.is_whole_block &= draw.from_lanes[lane] == lane;
  }
  return draws;
}

void draw_block(std::span<const Input> inputs, const std::vector<Draw>& draws, Range pixels, float* to) {
  const int64_t count = pixels.size();
  if (draws.empty()) std::fill_n(to, count * lanes, 0.0F);
  HWY_ALIGN float spare[piece_pixels * lanes];
  for (const Draw& draw : draws) {
    if (draw.is_whole_block) return read(inputs[draw.input], draw.block, pixels, to);
    const Grid from = view(inputs[draw.input], draw.block, pixels, spare);
    const auto numbers = load(draw.from_lanes);
    const auto taken = hn::RebindMask(Tag<float>(), hn::Gt(numbers, splat<std::int32_t>(-1)));
    const auto order = hn::IndicesFromVec(Tag<float>(), hn::Max(numbers, zero<std::int32_t>()));
    const bool is_first = &draw == draws.data();
    for (int64_t i = 0; i < count; ++i) {
      prefetch_past(from.data + i * from.step, page_floats / 2),
          prefetch_past(to + i * lanes, page_floats / 2);
      const Floats moved = hn::TableLookupLanes(load(from.data + i * from.step), order);
      store(hn::IfThenElse(taken, moved, is_first ? zero() : load(to + i * lanes)), to + i * lanes);
    }
  }
}

}  // namespace

void transfer(const Input& in, const Output& out) {
  write_all(in.source.layout, out, true,
            [&](int64_t block, Range pixels, float* to) { read(in, block, pixels, to); });
}

void gather_channels(std::span<const Input> inputs, std::span<const Pick> picks, const Output& out) {
  const int64_t channels = std::ssize(picks);
  std::vector<std::vector<Draw>> draws(blocks_of(channels));
  for (int64_t block = 0; block < std::ssize(draws); ++block)
    draws[block] = draws_for(picks.subspan(block * lanes, width_of(block, channels)));
  write_all(out.to.layout, out, true,
            [&](int64_t block, Range pixels, float* to) { draw_block(inputs, draws[block], pixels, to); });
}

void sum_planes(const Input& a, const Input& b, float divisor, float* sums) {
  const ChannelLayout& layout = a.source.layout;
  const Tiling tasks(1, blocks_of(layout.channels), layout.batch,
                     detail::rows_per_task(layout.plane * lanes));
  parallel_for(tasks.count(), [&](int64_t task) {
    // Images come first, so that a thread meets the pixels that it wrote.
    const Range blocks = tasks.rows[task % tasks.rows.count], images = tasks.columns[task / tasks.rows.count];
    HWY_ALIGN float spare[2][piece_pixels * lanes];
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      int64_t image = images.begin;
      Floats total = zero();
      for (int64_t p = image * layout.plane, end = images.end * layout.plane; p < end; p += piece_pixels) {
        const Range piece = {p, std::min(end, p + piece_pixels)};
        const Grid x = view(a, block, piece, spare[0]);
        if (!b.source) store(splat(1.0F), spare[1]);
        const Grid y = b.source ? view(b, block, piece, spare[1]) : Grid{.data = spare[1], .step = 0};
        for (int64_t i = 0; i < piece.size();) {
          const int64_t image_end = (image + 1) * layout.plane - p, stop = std::min(piece.size(), image_end);
          Floats chains[2] = {zero(), zero()};
          for (; i < stop; ++i, std::swap(chains[0], chains[1])) {
            prefetch_past(x.data + i * x.step, page_floats);
            chains[0] = hn::MulAdd(load(x.data + i * x.step), load(y.data + i * y.step), chains[0]);
          }
          total = total + (chains[0] + chains[1]);
          if (i < image_end) break;
          store(total / splat(divisor), sums + image++ * layout.channels + block * lanes,
                width_of(block, layout.channels));
          total = zero();
        }
      }
    }
  });
}

void fill_planes(const float* values, const Output& out) {
  const ChannelLayout& layout = out.to.layout;
  write_all(layout, out, false, [&](int64_t block, Range pixels, float* to) {
    for (int64_t p = pixels.begin, image = p / layout.plane; p < pixels.end; ++image) {
      const Floats value = load_block(values + image * layout.channels, block, layout.channels);
      for (const int64_t end = std::min(pixels.end, (image + 1) * layout.plane); p < end; ++p, to += lanes)
        store(value, to);
    }
  });
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

void transfer(const Input& in, const Output& out) { REELGRAD_DISPATCH(transfer)(in, out); }

void gather_channels(std::span<const Input> inputs, std::span<const Pick> picks, const Output& out) {
  REELGRAD_DISPATCH(gather_channels)(inputs, picks, out);
}

void sum_planes(const Input& a, const Input& b, float divisor, float* sums) {
  REELGRAD_DISPATCH(sum_planes)(a, b, divisor, sums);
}

void fill_planes(const float* values, const Output& out) { REELGRAD_DISPATCH(fill_planes)(values, out); }

}  // namespace reelgrad::kernels
#endif

// Winograd convolution. A tile of 6x6 inputs gives 4x4 outputs of a 3x3 filter in 36 products per pair of
// channels, where the direct sum needs 144. The same tile gives 3x3 outputs of a 4x4 filter, or 2x2 of a 5x5
// one. Tiles are transposed and transformed into scratch, multiplied as 36 matrix products, and transformed
// back.
//
// There are two schedules. Mostly the transformed weights are kept whole while blocks of tiles stream past.
// With few tiles and many channels, they would outgrow the caches for little use; then the transformed tiles
// are kept whole, and the weights stream past in slices.

#include <bit>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/epilogue.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/conv_winograd.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/product-inl.h"
#include "ops/src/conv/kernels/winograd_stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {
namespace {

/// Runs `task(i, points_in_parallel)` for each of `count` blocks or chunks. If they cannot keep the threads
/// evenly busy, it runs them in turn, and the loops inside them, of `inner_tasks` or more, are the parallel
/// ones. The results are the same either way.
template <class Task>
void share_out(int64_t count, int64_t inner_tasks, const Task& task) {
  const int64_t threads = get_num_threads();
  const int64_t turns = ceil_div(count, threads);
  if (turns * std::min(threads, inner_tasks) * 8 <= count * 9)
    return parallel_for(count, [&](int64_t i) { task(i, false); });
  for (int64_t i = 0; i < count; ++i) task(i, true);
}

template <class Body>
void for_each_point(bool in_parallel, const Body& body) {
  if (in_parallel) return parallel_for(tile_points, body);
  for (int64_t p = 0; p < tile_points; ++p) body(p);
}

/// The size of [36 points, rows, channels] in scratch, and where its rows are for a product.
struct Layout {
  Layout(int64_t row_count, int64_t channels)
      : pitch(channels < 128 ? round_up(channels, lanes) : spread_pitch(channels)),
        point_stride(spread_pitch(row_count * pitch)),
        rows(evenly_spaced(row_count, pitch)) {}

  int64_t size() const { return tile_points * point_stride; }
  Transformed at(float* data) const { return {data, point_stride, pitch}; }

  int64_t pitch;
  int64_t point_stride;
  std::vector<int64_t> rows;
};

constexpr int64_t slice_width = 32, slice_depth = 48;  // 36 of these fit L2

Tiling cut_into(const ConvGeometry& g, int64_t tiles) {
  return {g.batch, ceil_div(g.rows.output, tile_side(g)), ceil_div(g.columns.output, tile_side(g)), tiles};
}
Block all_tiles(const ConvGeometry& g) { return cut_into(g, INT32_MAX)[0]; }
bool streams_weights(const ConvGeometry& g) {
  const int64_t filters = g.in_channels * g.out_channels,
                tile_values = all_tiles(g).cells() * (g.in_channels + g.out_channels);
  const bool outgrow_l3 = filters >= 32 << 10;
  return g.out_channels > slice_width && tile_values * (outgrow_l3 ? 1 : 4) <= filters;
}
/// Blocks fit L2 if they can, but have enough tiles to pay for reading the transformed weights.
Tiling cut_into_blocks(const ConvGeometry& g, int64_t channels) {
  constexpr int64_t budget = 64 << 10, fewest = 36, most = 96;
  const int64_t tiles = std::clamp(budget / (tile_points * round_up(channels, lanes)), fewest, most);
  // Weights that stay in L2 need no paying for, so a small batch can have small blocks, and more of them.
  const bool weights_fit = tile_points * g.in_channels * g.out_channels <= budget;
  return cut_into(g, weights_fit ? std::clamp<int64_t>(all_tiles(g).cells() / 16, 16, tiles) : tiles);
}
/// How many tasks the transforms of one block make, on average.
int64_t transform_tasks(const ConvGeometry& g, const Tiling& blocks) {
  return blocks.images.size * ceil_div(g.in_channels + g.out_channels, 2 * lanes);
}

void convolve_streaming_tiles(const ConvGeometry& g, const float* x, Filters w, const ConvOutput<float>& y) {
  // The weights lie in panels, [36 points, panels, in_channels, panel], which the products read in order.
  const Cut panels(round_up(g.out_channels, lanes), panel_width, panel_width), depths(g.in_channels, 32);
  const Layout weight_layout(panels.count * g.in_channels, panels.size);
  const Scratch<float> weight_memory(weight_layout.size());
  const Transformed weights = weight_layout.at(weight_memory.data());
  parallel_for(panels.count * depths.count, [&](int64_t task) {
    const int64_t panel = task / depths.count;
    const Range in = depths[task % depths.count],
                out = {panels[panel].begin, std::min(panels[panel].end, g.out_channels)};
    stages_for(g).transform_weights(g, w, in, out, weights.from(panel * g.in_channels + in.begin, 0));
  });

  const Tiling blocks = cut_into_blocks(g, std::max(g.in_channels, g.out_channels));
  Layout in_layout(blocks.most_cells(), g.in_channels), out_layout(blocks.most_cells(), g.out_channels);
  in_layout.point_stride = out_layout.point_stride =
      std::max(in_layout.point_stride, out_layout.point_stride);
  Epilogue epilogue(g.output_layout(), y, g.batch * blocks.count_per_image());
  share_out(blocks.count(), transform_tasks(g, blocks), [&](int64_t index, bool points_in_parallel) {
    // Taken in order, the product for one point can overwrite the input of the point before.
    const int64_t lead = points_in_parallel ? tile_points : 1;
    const Scratch<float> memory((tile_points + lead) * in_layout.point_stride);
    const Transformed outputs = out_layout.at(memory.data()), inputs = in_layout.at(outputs.point(lead));
    const Block block = blocks[index];
    stages_for(g).transform_inputs(g, x, block, inputs);
    Lookahead next;
    next.add_outputs(g, y.data, block, {0, g.out_channels}, tile_side(g));
    next.add_outputs(g, y.source, block, {0, g.out_channels}, tile_side(g));
    if (index + 1 < blocks.count())
      next.add_inputs(g, x, blocks[index + 1], {0, g.in_channels}, tile_side(g));
    for_each_point(points_in_parallel, [&](int64_t p) {
      multiply({.rows = block.cells(),
                .columns = panels.total,
                .depth = g.in_channels,
                .a = inputs.point(p),
                .a_rows = in_layout.rows.data(),
                .a_step = 1,
                .b = weights.point(p),
                .b_rows = weight_layout.rows.data(),
                .b_panel_stride = g.in_channels * panels.size,
                .c = outputs.point(p),
                .c_rows = out_layout.rows.data(),
                .lookahead = points_in_parallel ? nullptr : &next});
    });
    stages_for(g).restore_outputs(g, outputs, block, index % blocks.count_per_image(), epilogue);
  });
  epilogue.total();
}

void convolve_streaming_weights(const ConvGeometry& g, const float* x, Filters w,
                                const ConvOutput<float>& y) {
  const Block block = all_tiles(g);
  const Cut widths(g.out_channels, slice_width, slice_width), depths(g.in_channels, slice_depth, 16);
  const Layout in_layout(block.cells(), g.in_channels), out_layout(block.cells(), g.out_channels),
      slice_layout(depths.size, slice_width);
  const Scratch<float> in_memory(in_layout.size()), out_memory(out_layout.size());
  const Transformed inputs = in_layout.at(in_memory.data()), outputs = out_layout.at(out_memory.data());
  stages_for(g).transform_inputs(g, x, block, inputs);
  parallel_for(widths.count, [&](int64_t task) {
    const Scratch<float> memory(slice_layout.size());
    const Transformed slice = slice_layout.at(memory.data());
    const Range out = widths[task];
    for (int64_t d = 0; d < depths.count; ++d) {
      stages_for(g).transform_weights(g, w, depths[d], out, slice);
      for (int64_t p = 0; p < tile_points; ++p) {
        multiply({.rows = block.cells(),
                  .columns = round_up(out.size(), lanes),
                  .depth = depths[d].size(),
                  .a = inputs.point(p) + depths[d].begin,
                  .a_rows = in_layout.rows.data(),
                  .a_step = 1,
                  .b = slice.point(p),
                  .b_rows = slice_layout.rows.data(),
                  .c = outputs.point(p) + out.begin,
                  .c_rows = out_layout.rows.data(),
                  .accumulate = d > 0});
      }
    }
  });
  Epilogue epilogue(g.output_layout(), y, g.batch);
  stages_for(g).restore_outputs(g, outputs, block, 0, epilogue);
  epilogue.total();
}

void convolve(const ConvGeometry& g, const float* x, Filters w, const ConvOutput<float>& y) {
  (streams_weights(g) ? convolve_streaming_weights : convolve_streaming_tiles)(g, x, w, y);
}

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  convolve(g, x.data, {w.data, false}, y);
}

/// With stride 1 this is a convolution too, of dy.
void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  const auto reversed = [](const WindowAxis& axis) {
    return WindowAxis{.input = axis.output,
                      .output = axis.input,
                      .kernel = axis.kernel,
                      .pad_before = axis.kernel - 1 - axis.pad_before};
  };
  convolve({g.batch, g.out_channels, g.in_channels, 1, reversed(g.rows), reversed(g.columns)}, dy,
           {w.data, true}, dx);
}

/// Sums over tiles in the transformed domain, and transforms back once per chunk of blocks.
void weight_gradient_streaming_tiles(const ConvGeometry& g, const float* x, const float* dy, float* dw) {
  const Tiling blocks = cut_into_blocks(g, g.in_channels + g.out_channels);
  // A chunk's own transform costs as much as a few tiles, and its sums take memory.
  constexpr int64_t fewest_tiles = 128, most_partial_sums = 2 << 20;
  const int64_t chunks = std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(
      std::min(all_tiles(g).cells() / fewest_tiles, most_partial_sums / g.weight_count()), 1, enough_tasks)));
  const PartialWeightGradients partial(chunks, 1, g.out_channels, g.in_channels * g.taps());
  const Layout in_layout(blocks.most_cells(), g.in_channels), out_layout(blocks.most_cells(), g.out_channels);
  const Layout sum_layout(g.in_channels, g.out_channels);
  const auto channel_rows = evenly_spaced(g.in_channels, 1);
  share_out(chunks, transform_tasks(g, blocks), [&](int64_t chunk, bool points_in_parallel) {
    const Scratch<float> memory(in_layout.size() + out_layout.size() + sum_layout.size());
    const Transformed inputs = in_layout.at(memory.data()),
                      gradients = out_layout.at(inputs.point(tile_points));
    const Transformed sums = sum_layout.at(gradients.point(tile_points));
    const Range mine = even_part(blocks.count(), chunks, chunk);
    for (int64_t index = mine.begin; index < mine.end; ++index) {
      const Block block = blocks[index];
      stages_for(g).transform_inputs(g, x, block, inputs);
      stages_for(g).transform_output_gradients(g, dy, block, gradients);
      Lookahead next;
      if (index + 1 < blocks.count()) {
        next.add_outputs(g, dy, blocks[index + 1], {0, g.out_channels}, tile_side(g));
        next.add_inputs(g, x, blocks[index + 1], {0, g.in_channels}, tile_side(g));
      }
      for_each_point(points_in_parallel, [&](int64_t p) {
        multiply({.rows = g.in_channels,
                  .columns = partial.pitch(),
                  .depth = block.cells(),
                  .a = inputs.point(p),
                  .a_rows = channel_rows.data(),
                  .a_step = in_layout.pitch,
                  .b = gradients.point(p),
                  .b_rows = out_layout.rows.data(),
                  .c = sums.point(p),
                  .c_rows = sum_layout.rows.data(),
                  .accumulate = index > mine.begin,
                  .lookahead = points_in_parallel ? nullptr : &next});
      });
    }
    parallel_ranges(
        g.in_channels, detail::rows_per_task(tile_points * g.out_channels), [&](int64_t begin, int64_t end) {
          stages_for(g).restore_weight_gradients(sums.from(begin, 0), end - begin, g.out_channels,
                                                 partial.of(chunk) + begin * g.taps() * partial.pitch(),
                                                 partial.pitch());
        });
  });
  partial.sum_into(dw);
}

void weight_gradient_streaming_weights(const ConvGeometry& g, const float* x, const float* dy, float* dw) {
  const Block block = all_tiles(g);
  const Cut widths(g.out_channels, slice_width, slice_width), depths(g.in_channels, slice_depth, 16);
  const Layout in_layout(block.cells(), g.in_channels), out_layout(block.cells(), g.out_channels),
      slice_layout(depths.size, slice_width);
  const Scratch<float> in_memory(in_layout.size()), out_memory(out_layout.size());
  const Transformed inputs = in_layout.at(in_memory.data()), gradients = out_layout.at(out_memory.data());
  const auto channel_rows = evenly_spaced(depths.size, 1);
  stages_for(g).transform_inputs(g, x, block, inputs);
  stages_for(g).transform_output_gradients(g, dy, block, gradients);
  parallel_for(widths.count * depths.count, [&](int64_t task) {
    const Range out = widths[task / depths.count], in = depths[task % depths.count];
    const Scratch<float> memory(slice_layout.size()), filters(in.size() * g.taps() * lanes);
    const Transformed sums = slice_layout.at(memory.data());
    for (int64_t p = 0; p < tile_points; ++p) {
      multiply({.rows = in.size(),
                .columns = round_up(out.size(), lanes),
                .depth = block.cells(),
                .a = inputs.point(p) + in.begin,
                .a_rows = channel_rows.data(),
                .a_step = in_layout.pitch,
                .b = gradients.point(p) + out.begin,
                .b_rows = out_layout.rows.data(),
                .c = sums.point(p),
                .c_rows = slice_layout.rows.data()});
    }
    for (int64_t k = out.begin; k < out.end; k += lanes) {
      stages_for(g).restore_weight_gradients(sums.from(0, k - out.begin), in.size(), lanes, filters.data(),
                                             lanes);
      store_pixels(filters.data(), planes_at(dw, g.out_channels, g.in_channels * g.taps(), 0, k),
                   in.begin * g.taps(), in.size() * g.taps());
    }
  });
}

void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  (streams_weights(g) ? weight_gradient_streaming_weights : weight_gradient_streaming_tiles)(g, x.data, dy,
                                                                                             dw);
}

}  // namespace

ConvAlgorithm<float> algorithm() { return {"Winograd", forward, input_gradient, weight_gradient}; }

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> winograd_conv() { return REELGRAD_DISPATCH(winograd::algorithm)(); }

}  // namespace reelgrad::kernels
#endif

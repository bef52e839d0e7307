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
#include "ops/src/conv/kernels/prepared_weights.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"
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

/// All the transformed weights, in panels that the products read in order: [36 points, panels, in_channels,
/// panel].
class WholeWeights {
 public:
  WholeWeights(const ConvGeometry& g, Filters w, PreparedWeights* prepared)
      : depth_(g.in_channels),
        panels_(round_up(g.out_channels, lanes), panel_width, panel_width),
        layout_(panels_.count * depth_, panels_.size),
        form_(prepared, {"Winograd", {g.in_channels, g.out_channels, g.rows.kernel, w.transposed, w.turned}},
              layout_.size(), [&](float* to) { fill(g, w, layout_.at(to)); }) {}

  /// Multiplies one point of some tiles with the weights.
  void multiply_point(int64_t point, int64_t tiles, const float* in, const Layout& in_layout, float* out,
                      const Layout& out_layout, Lookahead* lookahead) const {
    multiply({.rows = tiles,
              .columns = panels_.total,
              .depth = depth_,
              .a = in,
              .a_rows = in_layout.rows.data(),
              .a_step = 1,
              .b = layout_.at(form_.data()).point(point),
              .b_rows = layout_.rows.data(),
              .b_panel_stride = depth_ * panels_.size,
              .c = out,
              .c_rows = out_layout.rows.data(),
              .lookahead = lookahead});
  }

 private:
  void fill(const ConvGeometry& g, Filters w, Transformed to) const {
    constexpr int64_t channels_per_task = 8;
    const Cut depths(depth_, channels_per_task);
    parallel_for(panels_.count * depths.count, [&](int64_t task) {
      const int64_t panel = task / depths.count;
      const Range in = depths[task % depths.count],
                  out = {panels_[panel].begin, std::min(panels_[panel].end, g.out_channels)};
      stages_for(g).transform_weights(g, w, in, out, to.from(panel * depth_ + in.begin, 0));
    });
  }

  int64_t depth_;
  Cut panels_;
  Layout layout_;
  WeightForm form_;
};

void convolve_streaming_tiles(const ConvGeometry& g, const ConvInput<float>& x, const WholeWeights& weights,
                              const ConvOutput<float>& y) {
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
    next.add_outputs(g, y.transform.addend, block, {0, g.out_channels}, tile_side(g));
    if (index + 1 < blocks.count())
      next.add_inputs(g, x.data, blocks[index + 1], {0, g.in_channels}, tile_side(g));
    for_each_point(points_in_parallel, [&](int64_t p) {
      weights.multiply_point(p, block.cells(), inputs.point(p), in_layout, outputs.point(p), out_layout,
                             points_in_parallel ? nullptr : &next);
    });
    stages_for(g).restore_outputs(g, outputs, block, index % blocks.count_per_image(), epilogue);
  });
  epilogue.total();
}

/// The filters between some input and output channels.
Lookahead memory_of(const ConvGeometry& g, Filters w, Range in, Range out) {
  if (w.transposed) std::swap(in, out);
  const int64_t stride = (w.transposed ? g.out_channels : g.in_channels) * g.taps();
  Lookahead memory;
  memory.add(w.data + out.begin * stride + in.begin * g.taps(), in.size() * g.taps(), stride, out.size());
  return memory;
}

/// Transformed weights are four times as large, so a slice is made faster than it would be read back.
void convolve_streaming_weights(const ConvGeometry& g, const ConvInput<float>& x, Filters w,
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
      Lookahead next = d + 1 < depths.count
                           ? memory_of(g, w, depths[d + 1], out)
                           : memory_of(g, w, depths[0], widths[std::min(task + 1, widths.count - 1)]);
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
                  .accumulate = d > 0,
                  .lookahead = &next});
      }
    }
  });
  Epilogue epilogue(g.output_layout(), y, g.batch);
  stages_for(g).restore_outputs(g, outputs, block, 0, epilogue);
  epilogue.total();
}

void convolve(const ConvGeometry& g, const ConvInput<float>& x, Filters w, PreparedWeights* prepared,
              const ConvOutput<float>& y) {
  if (streams_weights(g)) return convolve_streaming_weights(g, x, w, y);
  convolve_streaming_tiles(g, x, WholeWeights(g, w, prepared), y);
}

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  convolve(g, x, {w.data, false, false}, w.prepared, y);
}

/// With stride 1, the input gradient is a convolution too: this one, of dy.
ConvGeometry reversed(const ConvGeometry& g) {
  const auto reverse = [](const WindowAxis& axis) {
    return WindowAxis{.input = axis.output,
                      .output = axis.input,
                      .kernel = axis.kernel,
                      .pad_before = axis.kernel - 1 - axis.pad_before};
  };
  return {g.batch, g.out_channels, g.in_channels, 1, reverse(g.rows), reverse(g.columns)};
}

void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  convolve(reversed(g), {dy}, {w.data, true, true}, w.prepared, dx);
}

/// Transforms sums [36 points, in, out] back, to their place in dw.
void write_weight_gradients(const ConvGeometry& g, Transformed sums, Range in, Range out, float* dw) {
  const Scratch<float> filters(in.size() * g.taps() * lanes);
  for (int64_t k = out.begin; k < out.end; k += lanes) {
    stages_for(g).restore_weight_gradients(sums.from(0, k - out.begin), in.size(), filters.data());
    store_pixels(filters.data(), planes_at(dw, g.out_channels, g.in_channels * g.taps(), 0, k),
                 in.begin * g.taps(), in.size() * g.taps());
  }
}

/// Chunks of blocks, whose weight gradients are summed apart.
int64_t count_chunks(const ConvGeometry& g) {
  // A chunk's own transform costs as much as a few tiles, and its sums take memory.
  constexpr int64_t fewest_tiles = 64, most_partial_sums = 2 << 20;
  const int64_t tiles = all_tiles(g).cells();
  const int64_t most = std::min(tiles / fewest_tiles, most_partial_sums / g.weight_count());
  return std::bit_floor(static_cast<uint64_t>(
      std::clamp<int64_t>(most, 1, most >= 4 * enough_tasks ? enough_tasks : enough_tasks / 2)));
}

/// Sums the weight gradient over tiles in the transformed domain, and transforms back once per chunk. With
/// `weights`, the transformed dy also gives dx, as the adjoint of the forward pass; chunks are then whole
/// images.
void gradients_streaming_tiles(const ConvGeometry& g, const ConvInput<float>& x, const ConvInput<float>& dy,
                               const WholeWeights* weights, const ConvOutput<float>& dx, float* dw) {
  const Tiling blocks = cut_into_blocks(g, g.in_channels + g.out_channels);
  const int64_t blocks_together = weights != nullptr ? blocks.count_per_image() : 1;
  const int64_t chunks = std::min(count_chunks(g), blocks.count() / blocks_together);
  const WeightGradientParts parts(dw, g.weight_count(), chunks);
  const Layout in_layout(blocks.most_cells(), g.in_channels), out_layout(blocks.most_cells(), g.out_channels);
  const Layout sum_layout(g.in_channels, g.out_channels);
  const auto channel_rows = evenly_spaced(g.in_channels, 1);
  Epilogue epilogue(g.input_layout(), dx, g.batch * blocks.count_per_image());
  share_out(chunks, transform_tasks(g, blocks), [&](int64_t chunk, bool points_in_parallel) {
    const Scratch<float> memory(in_layout.size() + out_layout.size() + sum_layout.size());
    const Scratch<float> overlap(weights != nullptr ? blocks.images.size * overlap_size(g) : 0);
    const Transformed inputs = in_layout.at(memory.data()),
                      gradients = out_layout.at(inputs.point(tile_points));
    const Transformed sums = sum_layout.at(gradients.point(tile_points));
    const Range mine = even_part(blocks.count() / blocks_together, chunks, chunk);
    for (int64_t index = mine.begin * blocks_together; index < mine.end * blocks_together; ++index) {
      const Block block = blocks[index];
      stages_for(g).transform_inputs(g, x, block, inputs);
      stages_for(g).transform_output_gradients(g, dy, block, gradients);
      Lookahead next;
      next.add_inputs(g, dx.data, block, {0, g.in_channels}, tile_side(g));
      if (index + 1 < blocks.count()) {
        next.add_inputs(g, x.data, blocks[index + 1], {0, g.in_channels}, tile_side(g));
        for (const float* tensor : {dy.data, dy.transform.addend})
          next.add_outputs(g, tensor, blocks[index + 1], {0, g.out_channels}, tile_side(g));
      }
      Lookahead* const lookahead = points_in_parallel ? nullptr : &next;
      for_each_point(points_in_parallel, [&](int64_t p) {
        multiply({.rows = g.in_channels,
                  .columns = round_up(g.out_channels, lanes),
                  .depth = block.cells(),
                  .a = inputs.point(p),
                  .a_rows = channel_rows.data(),
                  .a_step = in_layout.pitch,
                  .b = gradients.point(p),
                  .b_rows = out_layout.rows.data(),
                  .c = sums.point(p),
                  .c_rows = sum_layout.rows.data(),
                  .accumulate = index > mine.begin * blocks_together,
                  .lookahead = lookahead});
        if (weights != nullptr)
          weights->multiply_point(p, block.cells(), gradients.point(p), out_layout, inputs.point(p),
                                  in_layout, lookahead);
      });
      if (weights != nullptr)
        stages_for(g).restore_input_gradients(g, inputs, block, index % blocks_together, overlap.data(),
                                              epilogue);
    }
    parallel_ranges(
        g.in_channels, detail::rows_per_task(tile_points * g.out_channels), [&](int64_t begin, int64_t end) {
          write_weight_gradients(g, sums.from(begin, 0), {begin, end}, {0, g.out_channels}, parts.of(chunk));
        });
  });
  epilogue.total();
  parts.total();
}

void weight_gradient_streaming_weights(const ConvGeometry& g, const ConvInput<float>& x, const float* dy,
                                       float* dw) {
  const Block block = all_tiles(g);
  const Cut widths(g.out_channels, slice_width, slice_width), depths(g.in_channels, slice_depth, 16);
  const Layout in_layout(block.cells(), g.in_channels), out_layout(block.cells(), g.out_channels),
      slice_layout(depths.size, slice_width);
  const Scratch<float> in_memory(in_layout.size()), out_memory(out_layout.size());
  const Transformed inputs = in_layout.at(in_memory.data()), gradients = out_layout.at(out_memory.data());
  const auto channel_rows = evenly_spaced(depths.size, 1);
  stages_for(g).transform_inputs(g, x, block, inputs);
  stages_for(g).transform_output_gradients(g, {dy}, block, gradients);
  parallel_for(widths.count * depths.count, [&](int64_t task) {
    const Range out = widths[task / depths.count], in = depths[task % depths.count];
    const Scratch<float> memory(slice_layout.size());
    const Transformed sums = slice_layout.at(memory.data());
    Lookahead next = memory_of(g, {dw, false, false}, in, out);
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
                .c_rows = slice_layout.rows.data(),
                .lookahead = &next});
    }
    write_weight_gradients(g, sums, in, out, dw);
  });
}

void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  if (streams_weights(g)) return weight_gradient_streaming_weights(g, x, dy, dw);
  gradients_streaming_tiles(g, x, {dy}, nullptr, {nullptr}, dw);
}

/// Together the gradients keep the transformed weights and their sums in cache, and cannot cut an image into
/// tasks.
bool joins(const ConvGeometry& g) {
  constexpr int64_t most_filters = 4096;
  const Tiling blocks = cut_into_blocks(g, g.in_channels + g.out_channels);
  return !streams_weights(g) && g.in_channels * g.out_channels <= most_filters && blocks.columns.count == 1 &&
         blocks.images.count >= count_chunks(g);
}

void backward(const ConvGeometry& g, const ConvInput<float>& x, const ConvInput<float>& dy,
              ConvWeights<float> w, const ConvOutput<float>& dx, float* dw) {
  const WholeWeights weights(reversed(g), {w.data, true, false}, w.prepared);
  gradients_streaming_tiles(g, x, dy, &weights, dx, dw);
}

}  // namespace

ConvAlgorithm<float> algorithm() {
  return {"Winograd", forward, input_gradient, weight_gradient, joins, backward};
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> winograd_conv() { return REELGRAD_DISPATCH(winograd::algorithm)(); }

}  // namespace reelgrad::kernels
#endif

// Winograd convolution. A tile of 6x6 inputs gives 4x4 outputs of a 3x3 filter in 36 products per pair of
// channels, where the direct sum needs 144. The same tile gives 3x3 outputs of a 4x4 filter, or 2x2 of a 5x5
// one. Tiles are transformed into scratch, multiplied as 36 matrix products, and transformed back.
//
// There are two schedules. Mostly the transformed weights are kept whole while blocks of tiles stream past.
// With few tiles and many channels, they would outgrow the caches for little use; then the transformed tiles
// are kept whole, and the weights stream past in slices.

#include <bit>
#include <optional>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/conv.h"
#include "ops/src/conv/kernels/prepared_weights.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/product-inl.h"
#include "ops/src/conv/kernels/winograd_stages-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {
namespace {

/// Runs `task(i, points_in_parallel)` for each of `count` chunks. If they cannot keep the threads evenly
/// busy, it runs them in turn, and the loops inside them, of `inner_tasks` or more, are the parallel ones.
/// The results are the same either way.
template <class Task>
void share_out(int64_t count, int64_t inner_tasks, const Task& task) {
  const int64_t threads = get_num_threads();
  const int64_t turns = ceil_div(count, threads);
  if (turns * std::min(threads, std::max<int64_t>(inner_tasks * 3 / 4, 1)) * 8 <= count * 9 && count > 1)
    return parallel_for(count, [&](int64_t i) { task(i, false); });
  for (int64_t i = 0; i < count; ++i) task(i, true);
}

/// Calls `body(point, lookahead)`.
template <class Body>
void for_each_point(bool in_parallel, Lookahead& lookahead, const Body& body) {
  if (in_parallel) {
    return parallel_for(tile_points, [&](int64_t p) {
      Lookahead nothing;
      body(p, nothing);
    });
  }
  for (int64_t p = 0; p < tile_points; ++p) body(p, lookahead);
}

/// The depth of a slice of the weights: 36 panels of them fit L2.
constexpr int64_t slice_depth = 32;

Tiling cut_into(const ConvGeometry& g, int64_t tiles) {
  return {g.batch, ceil_div(g.rows.output, tile_side(g)), ceil_div(g.columns.output, tile_side(g)), tiles};
}
Block all_tiles(const ConvGeometry& g) { return cut_into(g, INT32_MAX)[0]; }

bool streams_weights(const ConvPlan& plan) {
  const auto [bundles, in, out] = plan.bundles;
  const int64_t tile_values = all_tiles(plan.geometry).cells() * (in + out);
  const bool outgrow_l3 = in * out >= l2_floats / 4;
  return bundles == 1 && out > panel_vectors * lanes && tile_values * (outgrow_l3 ? 1 : 4) <= in * out;
}

/// Blocks fit L2 if they can, but have enough tiles to pay for reading the transformed weights.
Tiling cut_into_blocks(const ConvPlan& plan, int64_t channels) {
  constexpr int64_t fewest = 36, most = 96, budget = l2_floats / 2;
  const int64_t tiles = std::clamp(budget / (tile_points * round_up(channels, lanes)), fewest, most);
  // Weights that stay in L2 need no paying for, so a small batch can have small blocks, and more of them.
  const bool weights_fit = tile_points * plan.bundles.in * plan.bundles.out <= l2_floats / 2;
  const int64_t all = all_tiles(plan.geometry).cells() * plan.bundles.count;
  return cut_into(plan.geometry, weights_fit ? std::clamp<int64_t>(all / 16, 16, tiles) : tiles);
}

/// From the first pixel of y, or with `inputs` of x, that a block of tiles covers to the last.
Range pixels_of(const ConvGeometry& g, const Block& cells, bool inputs) {
  const auto reach = [&](const WindowAxis& axis, Range some) {
    const int64_t first = some.begin * tile_side(g) - (inputs ? axis.pad_before : 0),
                  size = inputs ? axis.input : axis.output;
    return Range{
        std::clamp<int64_t>(first, 0, size - 1),
        std::clamp<int64_t>(first + some.size() * tile_side(g) + (inputs ? axis.kernel - 1 : 0), 1, size)};
  };
  const Range rows = reach(g.rows, cells.rows), columns = reach(g.columns, cells.columns);
  const int64_t plane = inputs ? g.input_plane() : g.output_plane(),
                width = inputs ? g.columns.input : g.columns.output;
  return {cells.images.begin * plane + rows.begin * width + columns.begin,
          (cells.images.end - 1) * plane + (rows.end - 1) * width + columns.end};
}

/// A convolution's weights, which may be those of the one that it is the input gradient of.
struct Weights {
  Filters of(const ConvPlan& plan, int64_t bundle) const {
    const int64_t row = (transposed ? plan.bundles.out : plan.bundles.in) * plan.geometry.taps();
    return {w.data + bundle * (transposed ? plan.bundles.in : plan.bundles.out) * row,
            row,
            plan.inputs_of(bundle).size(),
            plan.outputs_of(bundle).size(),
            transposed,
            turned};
  }

  ConvWeights w;
  bool transposed = false, turned = false;
};

/// All the transformed weights, in the order that the products read them: [bundles, 36 points, panels, in,
/// the panel's vectors].
class WholeWeights {
 public:
  WholeWeights(const ConvPlan& plan, const Weights& weights)
      : plan_(plan),
        point_stride_(spread_pitch(round_up(plan.bundles.out, lanes) * plan.bundles.in)),
        form_(weights.w.prepared, {"Winograd", {plan.geometry.groups, weights.transposed, weights.turned}},
              plan.bundles.count * tile_points * point_stride_, [&](float* to) { fill(weights, to); }) {}

  /// Multiplies one point of some tiles with the weights.
  void multiply_point(int64_t bundle, int64_t point, int64_t tiles, const Transformed& in,
                      const Transformed& out, Lookahead& lookahead) const {
    const Panels panels(blocks_of(plan_.outputs_of(bundle).size()));
    for (int64_t panel = 0; panel < panels.count; ++panel) {
      const Range blocks = panels[panel];
      multiply(Product{.form = Product::by_pixels,
                       .rows = tiles,
                       .depth = plan_.inputs_of(bundle).size(),
                       .vectors = blocks.size(),
                       .a = in.point(point),
                       .a_block = in.block_stride,
                       .b = form_.data() + offset_of(bundle, blocks) + point * point_stride_,
                       .groups = groups_of(plan_, false, 1, 0, blocks.begin)}
                   .into(out.point(point, blocks.begin), out.block_stride),
               lookahead);
    }
  }

 private:
  int64_t offset_of(int64_t bundle, Range blocks) const {
    return bundle * tile_points * point_stride_ + blocks.begin * lanes * plan_.bundles.in;
  }

  void fill(const Weights& weights, float* to) const {
    const Cut depths(plan_.bundles.in, 16, lanes);
    const int64_t most_panels = Panels(blocks_of(plan_.bundles.out)).count;
    parallel_for(plan_.bundles.count * most_panels * depths.count, [&](int64_t task) {
      const int64_t bundle = task / (most_panels * depths.count), panel = task / depths.count % most_panels;
      const Filters w = weights.of(plan_, bundle);
      const Panels panels(blocks_of(w.out));
      const Range in = {depths[task % depths.count].begin, std::min(w.in, depths[task % depths.count].end)};
      if (panel >= panels.count) return;
      const Range blocks = panels[panel];
      stages_for(plan_.geometry)
          .transform_weights(w, in, blocks, to + offset_of(bundle, blocks) + in.begin * blocks.size() * lanes,
                             point_stride_);
    });
  }

  const ConvPlan& plan_;
  int64_t point_stride_;
  WeightForm form_;
};

void convolve_streaming_tiles(const ConvPlan& plan, const Input& x, const WholeWeights& weights,
                              const Output& y) {
  const ConvGeometry& g = plan.geometry;
  const int64_t channels = std::max(plan.bundles.in, plan.bundles.out), bundles = plan.bundles.count;
  const Tiling blocks = cut_into_blocks(plan, channels);
  const Transformed layout(blocks_of(channels), blocks.most_cells());
  const int64_t parts = blocks.count() * bundles <= 2 * enough_tasks
                            ? blocks.count()
                            : std::min(blocks.count(), ceil_div(enough_tasks, bundles));
  const Writer writer(y, g.output_layout(), parts);
  share_out(parts * bundles, blocks_of(channels), [&](int64_t task, bool points_in_parallel) {
    const int64_t part = task / bundles, bundle = task % bundles;
    const Range in = blocks_of(plan.inputs_of(bundle)), out = blocks_of(plan.outputs_of(bundle));
    // Taken in order, the product for one point can overwrite the input of the point before.
    const int64_t lead = points_in_parallel ? tile_points : 1;
    const Scratch<float> memory((tile_points + lead) * layout.point_stride);
    const Transformed outputs = layout.at(memory.data()), inputs = layout.at(outputs.point(lead));
    Lookahead next;
    for (auto [index, end] = even_part(blocks.count(), parts, part); index < end; ++index) {
      const Block cells = blocks[index];
      stages_for(g).transform_inputs(g, x, {cells, in}, inputs);
      next.clear();
      next.add(y, out, pixels_of(g, cells, false));
      if (index + 1 < (bundles == 1 ? blocks.count() : end))
        next.add(x, in, pixels_of(g, blocks[index + 1], true));
      next.spread_over(tile_points * cells.cells() * in.size() * lanes * out.size());
      for_each_point(points_in_parallel, next, [&](int64_t p, Lookahead& lookahead) {
        weights.multiply_point(bundle, p, cells.cells(), inputs, outputs, lookahead);
      });
      stages_for(g).restore_outputs(g, outputs, {cells, out}, writer, part);
    }
  });
  writer.finish();
}

/// The filters between some input channels and some blocks of output channels.
void add_filters(Lookahead& lookahead, const Filters& w, int64_t taps, Range in, Range blocks) {
  Range out = {blocks.begin * lanes, std::min(w.out, blocks.end * lanes)};
  if (w.transposed) std::swap(in, out);
  lookahead.add_rows(w.data + out.begin * w.row + in.begin * taps, in.size() * taps, w.row, out.size());
}

/// Transformed weights are four times as large, so a slice is made faster than it would be read back.
void convolve_streaming_weights(const ConvPlan& plan, const Input& x, const Filters& w, const Output& y) {
  const ConvGeometry& g = plan.geometry;
  const Block cells = all_tiles(g);
  const Panels panels(blocks_of(g.out_channels));
  const Cut depths(g.in_channels, slice_depth, lanes);
  const Transformed in_layout(blocks_of(g.in_channels), cells.cells()),
      out_layout(panel_vectors, cells.cells());
  const Scratch<float> in_memory(in_layout.size());
  const Transformed inputs = in_layout.at(in_memory.data());
  stages_for(g).transform_inputs(g, x, {cells, {0, blocks_of(g.in_channels)}}, inputs);
  const Writer writer(y, g.output_layout(), 1);
  parallel_for(panels.count, [&](int64_t panel) {
    const Range blocks = panels[panel];
    const int64_t slice_stride = spread_pitch(depths.size * blocks.size() * lanes);
    const Scratch<float> slice(tile_points * slice_stride), out_memory(out_layout.size());
    const Transformed outputs = out_layout.at(out_memory.data());
    Lookahead next;
    for (int64_t d = 0; d < depths.count; ++d) {
      stages_for(g).transform_weights(w, depths[d], blocks, slice.data(), slice_stride);
      next.clear();
      const bool is_last = d + 1 == depths.count;
      if (is_last) next.add(y, blocks, {0, g.output_layout().pixels()});
      if (!is_last || panel + 1 < panels.count)
        add_filters(next, w, g.taps(), depths[is_last ? 0 : d + 1], panels[is_last ? panel + 1 : panel]);
      next.spread_over(tile_points * cells.cells() * depths[d].size() * blocks.size());
      for (int64_t p = 0; p < tile_points; ++p) {
        multiply(Product{.form = Product::by_pixels,
                         .rows = cells.cells(),
                         .depth = depths[d].size(),
                         .vectors = blocks.size(),
                         .a = inputs.point(p, depths[d].begin / lanes),
                         .a_block = inputs.block_stride,
                         .b = &slice[p * slice_stride],
                         .accumulate = d > 0,
                         .groups = groups_of(plan, false, 1, depths[d].begin, blocks.begin)}
                     .into(outputs.point(p), outputs.block_stride),
                 next);
      }
    }
    stages_for(g).restore_outputs(g, outputs, {cells, blocks}, writer, 0);
  });
  writer.finish();
}

void convolve(const ConvPlan& plan, const Input& x, const Weights& weights, const Output& y) {
  if (streams_weights(plan)) return convolve_streaming_weights(plan, x, weights.of(plan, 0), y);
  convolve_streaming_tiles(plan, x, WholeWeights(plan, weights), y);
}

void forward(const ConvPlan& plan, const Input& x, ConvWeights w, const Output& y) {
  convolve(plan, x, {w}, y);
}

/// With stride 1, the input gradient is a convolution too: this one, of dy.
ConvPlan reversed(const ConvPlan& plan) {
  const auto reverse = [](const WindowAxis& axis) {
    return WindowAxis{.input = axis.output,
                      .output = axis.input,
                      .kernel = axis.kernel,
                      .pad_before = axis.kernel - 1 - axis.pad_before};
  };
  const ConvGeometry& g = plan.geometry;
  return {{g.batch, g.out_channels, g.in_channels, g.groups, reverse(g.rows), reverse(g.columns)},
          plan.algorithm};
}

/// One point's sums over the tiles, for `in` channels of `inputs` from a block on, and some blocks of
/// `gradients`.
void sum_point(int64_t point, int64_t tiles, const Transformed& inputs, Range in,
               const Transformed& gradients, Range blocks, const Transformed& sums, bool accumulate,
               Lookahead& lookahead) {
  const Panels panels(blocks.size());
  for (int64_t panel = 0; panel < panels.count; ++panel) {
    const Range some = panels[panel];
    multiply(Product{.form = Product::by_channels,
                     .rows = in.size(),
                     .depth = tiles,
                     .vectors = some.size(),
                     .a = inputs.point(point, in.begin / lanes),
                     .a_block = inputs.block_stride,
                     .b = gradients.point(point, blocks.begin + some.begin),
                     .b_block = gradients.block_stride,
                     .accumulate = accumulate}
                 .into(sums.point(point, some.begin), sums.block_stride),
             lookahead);
  }
}

/// Transforms the sums of one block of filters back, to their place in dw. `in` counts within the bundle.
void write_weight_gradients(const ConvPlan& plan, const float* sums, int64_t point_stride, Range in,
                            int64_t block, float* dw) {
  const ConvGeometry& g = plan.geometry;
  const Scratch<float> filters(lanes * g.taps() * lanes);
  for (int64_t c = in.begin; c < in.end; c += lanes, sums += lanes * lanes) {
    const int64_t count = std::min(lanes, in.end - c);
    stages_for(g).restore_weight_gradients(sums, point_stride, count, filters.data());
    store_pixels(filters.data(), planes_at(dw, g.out_channels, plan.filter_size(), 0, block * lanes),
                 c * g.taps(), count * g.taps());
  }
}

/// Chunks of blocks, whose weight gradients are summed apart.
int64_t count_chunks(const ConvPlan& plan) {
  // A chunk's own transform costs as much as a few tiles, and its sums take memory.
  constexpr int64_t fewest_tiles = 64, most_partial_sums = 2 << 20;
  const int64_t tiles = all_tiles(plan.geometry).cells();
  const int64_t most =
      std::min(tiles / fewest_tiles, most_partial_sums / (plan.geometry.out_channels * plan.filter_size()));
  const int64_t tasks = most >= 4 * enough_tasks ? enough_tasks : enough_tasks / 2;
  return std::bit_floor(
      static_cast<uint64_t>(std::clamp<int64_t>(most, 1, ceil_div(tasks, plan.bundles.count))));
}

/// Sums the weight gradient over tiles in the transformed domain, and transforms back once per chunk. With
/// `weights`, the transformed dy also gives dx, as the adjoint of the forward pass; chunks are then whole
/// images.
void gradients_streaming_tiles(const ConvPlan& plan, const ConvGradients& pass, const WholeWeights* weights) {
  const ConvGeometry& g = plan.geometry;
  const int64_t bundles = plan.bundles.count;
  const Tiling blocks = cut_into_blocks(plan, plan.bundles.in + plan.bundles.out);
  const int64_t blocks_together = weights != nullptr ? blocks.count_per_image() : 1;
  const int64_t chunks = std::min(count_chunks(plan), blocks.count() / blocks_together);
  const WeightGradientParts parts(pass.dw, g.out_channels, plan.filter_size(), plan.filter_size(), chunks);
  const Transformed in_layout(blocks_of(plan.bundles.in), blocks.most_cells()),
      out_layout(blocks_of(plan.bundles.out), blocks.most_cells()),
      sum_layout(blocks_of(plan.bundles.out), plan.bundles.in);
  const Output nowhere;
  const Writer writer(weights != nullptr ? *pass.dx : nowhere, g.input_layout(), chunks);
  share_out(
      chunks * bundles, blocks_of((plan.bundles.in + plan.bundles.out) / 2),
      [&](int64_t task, bool points_in_parallel) {
        const int64_t chunk = task / bundles, bundle = task % bundles,
                      channels = plan.inputs_of(bundle).size();
        const Range in = blocks_of(plan.inputs_of(bundle)), out = blocks_of(plan.outputs_of(bundle));
        const Scratch<float> memory(in_layout.size() + out_layout.size() + sum_layout.size());
        const Scratch<float> overlap(weights != nullptr ? in.size() * overlap_size(g) : 0);
        const Transformed inputs = in_layout.at(memory.data()),
                          gradients = out_layout.at(inputs.point(tile_points)),
                          sums = sum_layout.at(gradients.point(tile_points));
        const Range mine = even_part(blocks.count() / blocks_together, chunks, chunk);
        Lookahead next;
        for (int64_t index = mine.begin * blocks_together, end = mine.end * blocks_together; index < end;
             ++index) {
          const Block cells = blocks[index];
          stages_for(g).transform_inputs(g, pass.x, {cells, in}, inputs);
          stages_for(g).transform_output_gradients(g, pass.dy, {cells, out}, gradients);
          next.clear();
          next.add(writer.output(), in, pixels_of(g, cells, true));
          if (index + 1 < (bundles == 1 ? blocks.count() : end)) {
            next.add(pass.x, in, pixels_of(g, blocks[index + 1], true));
            next.add(pass.dy, out, pixels_of(g, blocks[index + 1], false));
          }
          next.spread_over((weights != nullptr ? 2 : 1) * tile_points * cells.cells() * channels *
                           out.size());
          for_each_point(points_in_parallel, next, [&](int64_t p, Lookahead& lookahead) {
            sum_point(p, cells.cells(), inputs, {0, channels}, gradients, {0, out.size()}, sums,
                      index > mine.begin * blocks_together, lookahead);
            if (weights != nullptr)
              weights->multiply_point(bundle, p, cells.cells(), gradients, inputs, lookahead);
          });
          if (weights != nullptr)
            stages_for(g).restore_input_gradients(g, inputs, {cells, in}, overlap.data(), writer, chunk);
        }
        parallel_for(out.size(), [&](int64_t i) {
          write_weight_gradients(plan, sums.point(0, i), sums.point_stride, {0, channels}, out.begin + i,
                                 parts.of(chunk));
        });
      });
  writer.finish();
  parts.total();
}

void weight_gradient_streaming_weights(const ConvPlan& plan, const ConvGradients& pass) {
  const ConvGeometry& g = plan.geometry;
  const Block cells = all_tiles(g);
  const Panels panels(blocks_of(g.out_channels));
  const Cut depths(g.in_channels, slice_depth, lanes);
  const Transformed in_layout(blocks_of(g.in_channels), cells.cells()),
      out_layout(panels.blocks, cells.cells()), sum_layout(panel_vectors, depths.size);
  const Scratch<float> in_memory(in_layout.size()), out_memory(out_layout.size());
  const Transformed inputs = in_layout.at(in_memory.data()), gradients = out_layout.at(out_memory.data());
  stages_for(g).transform_inputs(g, pass.x, {cells, {0, blocks_of(g.in_channels)}}, inputs);
  stages_for(g).transform_output_gradients(g, pass.dy, {cells, {0, panels.blocks}}, gradients);
  parallel_for(panels.count * depths.count, [&](int64_t task) {
    const Range blocks = panels[task / depths.count], in = depths[task % depths.count];
    const Scratch<float> memory(sum_layout.size());
    const Transformed sums = sum_layout.at(memory.data());
    Lookahead next;
    add_filters(next, Weights{{pass.dw}}.of(plan, 0), g.taps(), in, blocks);
    next.spread_over(tile_points * cells.cells() * in.size() * blocks.size());
    for (int64_t p = 0; p < tile_points; ++p)
      sum_point(p, cells.cells(), inputs, in, gradients, blocks, sums, false, next);
    for (int64_t i = 0; i < blocks.size(); ++i)
      write_weight_gradients(plan, sums.point(0, i), sums.point_stride, in, blocks.begin + i, pass.dw);
  });
}

/// Together the gradients keep the transformed weights and their sums in cache, and cannot cut an image into
/// tasks.
bool joins(const ConvPlan& plan) {
  constexpr int64_t most_filters = l2_floats / 32;
  const Tiling blocks = cut_into_blocks(plan, plan.bundles.in + plan.bundles.out);
  return !streams_weights(plan) && plan.bundles.in * plan.bundles.out <= most_filters &&
         blocks.columns.count == 1 && blocks.images.count >= count_chunks(plan);
}

void backward(const ConvPlan& plan, const ConvGradients& pass) {
  const ConvPlan adjoint = reversed(plan);
  if (pass.dx != nullptr && pass.dw != nullptr && joins(plan)) {
    const WholeWeights weights(adjoint, {pass.w, true, false});
    return gradients_streaming_tiles(plan, pass, &weights);
  }
  if (pass.dw != nullptr)
    streams_weights(plan) ? weight_gradient_streaming_weights(plan, pass)
                          : gradients_streaming_tiles(plan, pass, nullptr);
  if (pass.dx != nullptr) convolve(adjoint, pass.dy, {pass.w, true, true}, *pass.dx);
}

}  // namespace

ConvKernels all_kernels() { return {forward, backward, joins}; }

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvKernels winograd_kernels() { return REELGRAD_DISPATCH(winograd::all_kernels)(); }

}  // namespace reelgrad::kernels
#endif

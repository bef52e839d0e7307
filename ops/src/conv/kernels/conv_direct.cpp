// Direct convolution, with pixels in the lanes, so any number of channels fills them. Each pass is one matrix
// product per block of outputs, between the weights, the block of y or dy, and the band of x or dx.

#include <numeric>

#include "core/src/dispatch.h"
#include "core/src/kernels/copy.h"
#include "ops/src/conv/kernels/epilogue.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/conv_direct.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/band-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::direct {
namespace {

constexpr double multiply_adds_per_task = 1 << 18;  // some microseconds

bool is_pointwise(const ConvGeometry& g) { return g.rows.is_identity() && g.columns.is_identity(); }

/// A 1x1 convolution sees each plane as one row, which can be cut anywhere.
ConvGeometry flattened_if_pointwise(ConvGeometry g) {
  if (!is_pointwise(g)) return g;
  g.columns = {.input = g.input_plane(), .output = g.output_plane()};
  g.rows = {};
  return g;
}

/// Into how many pieces to cut each of `tasks` tasks, so that there are enough and each is worth its start.
int64_t further_cuts(const ConvGeometry& g, int64_t tasks) {
  const double worthwhile = std::min<double>(enough_tasks, g.multiply_adds() / multiply_adds_per_task);
  return std::max<int64_t>(1, static_cast<int64_t>(worthwhile) / tasks);
}

/// Blocks whose band, of `channels` channels, and whose `filters` planes of outputs fit L2 together.
Tiling cut_into_blocks(const ConvGeometry& g, int64_t channels, int64_t filters, bool summed = false) {
  constexpr int64_t budget = 40 << 10, fewest = 128, most = 1024;
  const int64_t floats_per_cell =
      channels * g.columns.kernel * std::min(g.rows.stride, g.rows.kernel) + filters;
  const int64_t plane = g.output_plane();
  int64_t cells = std::min(budget / floats_per_cell, g.batch * plane / further_cuts(g, g.groups));
  cells = std::clamp(cells, fewest, most);
  // Several images in a block cost a copy of the outputs, which only pays if one image leaves lanes empty.
  if (plane >= (summed ? 128 : 64) && round_up(plane, panel_width) * 8 <= plane * 9)
    cells = std::min(cells, plane);
  return {g.batch, g.rows.output, g.columns.output, cells, panel_width};
}

/// Calls `move(offset in a run, offset in y of channel 0, count)` for the contiguous pieces of a block.
template <class Move>
HWY_INLINE void for_each_piece(const ConvGeometry& g, const BandLayout& layout, const Tiling& blocks,
                               const Block& block, const Move& move) {
  const int64_t image_size = g.out_channels * g.output_plane();
  const int64_t first =
      block.images.begin * image_size + block.rows.begin * g.columns.output + block.columns.begin;
  if (blocks.images.size == 1) return move(0, first, block.cells());
  for (int64_t i = 0; i < block.images.size(); ++i) {
    for (int64_t row = 0; row < g.rows.output; ++row) {
      move(layout.run_offset(i, row), first + i * image_size + row * g.columns.output, g.columns.output);
    }
  }
}

void convolve(const ConvGeometry& g, const float* x, const float* w, const ConvOutput<float>& y) {
  const int64_t channels = g.group_in_channels(), filters = g.group_out_channels(), plane = g.output_plane();
  const Tiling blocks = cut_into_blocks(g, channels, 0);
  // Each cut of the filters packs the band again, so these cuts follow the real threads. No sum spans them.
  const int64_t cuts =
      std::min(further_cuts(g, blocks.count() * g.groups),
               get_num_threads() / std::gcd<int64_t>(get_num_threads(), blocks.count() * g.groups));
  const Cut filter_cut(filters, ceil_div(filters, cuts), 6);
  const BandLayout layout(g, blocks);
  const bool staged = blocks.images.size > 1;
  const int64_t staging_pitch = staged ? spread_pitch(blocks.most_cells()) : 0;
  const auto runs = layout.run_starts(channels),
             filter_rows = evenly_spaced(filter_cut.size, channels * g.taps());
  const auto output_rows = evenly_spaced(filter_cut.size, staged ? staging_pitch : plane);

  Epilogue epilogue(g.output_layout(), y, blocks.count());
  const int64_t tasks = blocks.count() * g.groups * filter_cut.count;
  parallel_for(tasks, [&](int64_t task) {
    const int64_t index = task / filter_cut.count / g.groups;
    const Block block = blocks[index];
    const int64_t group = task / filter_cut.count % g.groups;
    const Range mine = filter_cut[task % filter_cut.count];
    const int64_t first = group * filters + mine.begin;
    const Scratch<float> band(layout.size(channels)), staging(mine.size() * staging_pitch);
    layout.pack(x, block, {group * channels, (group + 1) * channels}, band.data());
    Lookahead next;
    next.add_outputs(g, y.source, block, {first, first + mine.size()});
    if (task + 1 < tasks && filter_cut.count == 1) {
      const Block coming = blocks[(task + 1) / g.groups];
      const int64_t its_group = (task + 1) % g.groups;
      next.add_outputs(g, y.data, coming, {its_group * filters, (its_group + 1) * filters});
      next.add_inputs(g, x, coming, {its_group * channels, (its_group + 1) * channels});
    }
    Product product = {.rows = mine.size(),
                       .columns = layout.run_length(block),
                       .depth = channels * g.taps(),
                       .a = w + first * channels * g.taps(),
                       .a_rows = filter_rows.data(),
                       .a_step = 1,
                       .b = band.data(),
                       .b_rows = runs.data(),
                       .c = staging.data(),
                       .c_rows = output_rows.data(),
                       .row_bias = y.bias != nullptr ? y.bias + first : nullptr,
                       .lookahead = &next};
    if (staged) {
      product.columns = round_up(product.columns, lanes);
      multiply(product);
    }
    for_each_piece(g, layout, blocks, block, [&](int64_t in_run, int64_t in_y, int64_t count) {
      float* to = y.data + first * plane + in_y;
      if (!staged) {
        product.c = to;
        product.accumulate = y.accumulate;
        return multiply(product);
      }
      for (int64_t k = 0; k < mine.size(); ++k) {
        const float* from = staging.data() + k * staging_pitch + in_run;
        y.accumulate ? add_row(to + k * plane, from, count) : copy_row(to + k * plane, from, count);
      }
    });
    const int64_t start = block.rows.begin * g.columns.output + block.columns.begin;
    epilogue.finish(index, {block.images,
                            {first, first + mine.size()},
                            {start, start + block.rows.size() * block.columns.size()}});
  });
  epilogue.total();
}

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  convolve(flattened_if_pointwise(g), x.data, w.data, y);
}

/// The adjoint of the forward pass, step by step. Bands overlap in dx, so one task does all of an image's.
void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  const int64_t channels = g.group_in_channels(), filters = g.group_out_channels();
  const int64_t filter_size = channels * g.taps();
  const Scratch<float> w_transposed(g.weight_count());  // [groups, filter_size, filters]
  copy(detail::StridedLoop<2>(
           {g.groups, filter_size, filters},
           {Shape{filter_size * filters, filters, 1}, Shape{filter_size * filters, 1, filter_size}}),
       w_transposed.data(), float32, w.data, float32);
  if (is_pointwise(g)) {
    ConvGeometry transposed = flattened_if_pointwise(g);
    std::swap(transposed.in_channels, transposed.out_channels);
    return convolve(transposed, dy, w_transposed.data(), dx);
  }
  const int64_t most_channels = std::min(channels, ceil_div(288, g.taps()));
  const Tiling blocks = cut_into_blocks(g, most_channels, filters);
  const int64_t wanted_channels = ceil_div(channels, further_cuts(g, blocks.images.count * g.groups));
  const Cut channel_cut(channels, std::min(most_channels, std::max(wanted_channels, ceil_div(24, g.taps()))));
  const BandLayout layout(g, blocks);
  const int64_t pitch = spread_pitch(blocks.most_cells()), blocks_per_image = blocks.count_per_image();
  const auto gradient_rows = evenly_spaced(filters, pitch);

  Epilogue epilogue(g.input_layout(), dx, blocks.images.count);
  parallel_for(blocks.images.count * g.groups * channel_cut.count, [&](int64_t task) {
    const int64_t image_cut = task / channel_cut.count / g.groups,
                  group = task / channel_cut.count % g.groups;
    const Range mine = channel_cut[task % channel_cut.count];
    const Range in_dx = {group * channels + mine.begin, group * channels + mine.end};
    // Kernel rows go outermost: their runs overlap, and a load that straddles a recent store stalls.
    const Scratch<int64_t> weights(mine.size() * g.taps()), runs(mine.size() * g.taps());
    for (int64_t i = 0, r = 0; i < g.rows.kernel; ++i) {
      for (int64_t c = 0; c < mine.size(); ++c) {
        for (int64_t j = 0; j < g.columns.kernel; ++j, ++r) {
          weights[r] = ((mine.begin + c) * g.taps() + i * g.columns.kernel + j) * filters;
          runs[r] = layout.run_start(c, i, j);
        }
      }
    }
    const Range images = blocks.images[image_cut];
    for (int64_t n = images.begin; n < images.end && !dx.accumulate; ++n) {
      std::fill_n(dx.data + (n * g.in_channels + in_dx.begin) * g.input_plane(),
                  mine.size() * g.input_plane(), 0.0F);
    }
    const Scratch<float> band(layout.size(mine.size())), gradients(filters * pitch);
    for (int64_t index = image_cut * blocks_per_image; index < (image_cut + 1) * blocks_per_image; ++index) {
      const Block block = blocks[index];
      const int64_t columns = round_up(layout.run_length(block), lanes);
      if (block.cells() < columns) std::fill_n(gradients.data(), filters * pitch, 0.0F);
      for_each_piece(g, layout, blocks, block, [&](int64_t in_run, int64_t in_dy, int64_t count) {
        const float* from = dy + group * filters * g.output_plane() + in_dy;
        for (int64_t k = 0; k < filters; ++k)
          copy_row(gradients.data() + k * pitch + in_run, from + k * g.output_plane(), count);
      });
      std::fill_n(band.data(), layout.size(mine.size()), 0.0F);
      Lookahead next;
      next.add_inputs(g, dx.source, block, in_dx);
      if (index + 1 < blocks.count()) {
        next.add_outputs(g, dy, blocks[index + 1], {group * filters, (group + 1) * filters});
        next.add_inputs(g, dx.data, blocks[index + 1], in_dx);
      }
      multiply({.rows = mine.size() * g.taps(),
                .columns = columns,
                .depth = filters,
                .a = w_transposed.data() + group * filter_size * filters,
                .a_rows = weights.data(),
                .a_step = 1,
                .b = gradients.data(),
                .b_rows = gradient_rows.data(),
                .c = band.data(),
                .c_rows = runs.data(),
                .accumulate = true,
                .lookahead = &next});
      layout.scatter(band.data(), block, in_dx, dx.data);
    }
    epilogue.finish(image_cut, {images, in_dx, {0, g.input_plane()}});
  });
  epilogue.total();
}

/// The sum runs over pixels here, so dy is transposed to put its channels in the lanes.
void weight_gradient(const ConvGeometry& geometry, const ConvInput<float>& x, const float* dy, float* dw) {
  const ConvGeometry g = flattened_if_pointwise(geometry);
  const int64_t channels = g.group_in_channels(), filters = g.group_out_channels();
  // A task's sums stay in L2, and are enough to pay for its packing and transposing.
  const Cut channel_cut(channels, ceil_div(256, g.taps())), filter_cut(filters, 128, panel_width);
  const Tiling blocks = cut_into_blocks(g, channel_cut.size, filter_cut.size, true);
  const int64_t parts = g.groups * channel_cut.count * filter_cut.count;
  const int64_t chunks = std::clamp<int64_t>(g.batch * g.output_plane() / 512, 1,
                                             std::min(further_cuts(g, parts), blocks.count()));
  const PartialWeightGradients partial(chunks, g.groups, filters, channels * g.taps());
  const BandLayout layout(g, blocks);
  const int64_t panel = std::min(panel_width, partial.pitch()), panel_stride = blocks.most_cells() * panel;
  const auto runs = layout.run_starts(channel_cut.size),
             gradient_rows = evenly_spaced(blocks.most_cells(), panel);
  const auto sum_rows = evenly_spaced(channel_cut.size * g.taps(), partial.pitch());

  parallel_for(chunks * parts, [&](int64_t task) {
    const int64_t chunk = task / parts, group = task % parts / filter_cut.count / channel_cut.count;
    const Range my_channels = channel_cut[task / filter_cut.count % channel_cut.count];
    const Range my_filters = filter_cut[task % filter_cut.count],
                my_blocks = even_part(blocks.count(), chunks, chunk);
    const Range in_x = {group * channels + my_channels.begin, group * channels + my_channels.end};
    const Range in_dy = {group * filters + my_filters.begin, group * filters + my_filters.end};
    const int64_t gradient_size = ceil_div(my_filters.size(), panel) * panel_stride;
    const Scratch<float> band(layout.size(my_channels.size())), gradients(gradient_size);
    for (int64_t index = my_blocks.begin; index < my_blocks.end; ++index) {
      const Block block = blocks[index];
      layout.pack(x.data, block, in_x, band.data());
      if (block.cells() < layout.run_length(block)) std::fill_n(gradients.data(), gradient_size, 0.0F);
      for (int64_t k = 0; k < my_filters.size(); k += lanes) {
        const Planes<const float> planes = {dy + (in_dy.begin + k) * g.output_plane(), g.output_plane(),
                                            std::min(lanes, my_filters.size() - k)};
        float* to = gradients.data() + k / panel * panel_stride + k % panel;
        for_each_piece(g, layout, blocks, block, [&](int64_t in_run, int64_t start, int64_t count) {
          load_pixels(planes, start, count, to + in_run * panel, panel);
        });
      }
      Lookahead next;
      if (index + 1 < blocks.count()) {
        next.add_outputs(g, dy, blocks[index + 1], in_dy);
        next.add_inputs(g, x.data, blocks[index + 1], in_x);
      }
      multiply(
          {.rows = my_channels.size() * g.taps(),
           .columns = round_up(my_filters.size(), lanes),
           .depth = layout.run_length(block),
           .a = band.data(),
           .a_rows = runs.data(),
           .a_step = 1,
           .b = gradients.data(),
           .b_rows = gradient_rows.data(),
           .b_panel_stride = panel_stride,
           .c = partial.of(chunk, group) + my_channels.begin * g.taps() * partial.pitch() + my_filters.begin,
           .c_rows = sum_rows.data(),
           .accumulate = index > my_blocks.begin,
           .lookahead = &next});
    }
  });
  partial.sum_into(dw);
}

}  // namespace

ConvAlgorithm<float> algorithm() { return {"direct", forward, input_gradient, weight_gradient}; }

}  // namespace reelgrad::kernels::HWY_NAMESPACE::direct
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> direct_conv() { return REELGRAD_DISPATCH(direct::algorithm)(); }

}  // namespace reelgrad::kernels
#endif

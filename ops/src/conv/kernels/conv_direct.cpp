// Direct convolution, with pixels in the lanes, so any number of channels fills them. Each pass is one matrix
// product per block of outputs, between the weights, the block of y or dy, and the band of x or dx.

#include <bit>

#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/weight_gradient_parts.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/conv_direct.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/band-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::direct {
namespace {

/// Fewer filters in a task, or rows of a band, do not pay for the packing that it repeats.
constexpr int64_t fewest_rows = 24;
/// Rows of a band, and filters, in a gradient's task. Their products, 256 KiB, stay in L2.
constexpr int64_t most_band_rows = 288, most_filters = 256;

/// Blocks whose band, of `channels` channels, and whose `filters` packed planes of dy fit L2 together.
Tiling blocks_for(const ConvGeometry& g, int64_t channels, int64_t filters) {
  return cut_into_blocks(
      g, packed_floats / (channels * g.columns.kernel * std::min(g.rows.stride, g.rows.kernel) + filters));
}

/// y = w * band. A task is a slice of the filters for one block, and packs a piece of the channels at a time.
class Forward {
 public:
  explicit Forward(const ConvGeometry& g)
      : g_(g),
        blocks_(blocks_for(g, g.group_in_channels(), 0)),
        layout_(g, blocks_),
        pieces_(g.group_in_channels(), packed_floats / layout_.size(1)),
        slices_(g.group_out_channels(),
                ceil_div(g.group_out_channels(), cuts_for_threads(g, blocks_.count() * g.groups,
                                                                  g.group_out_channels(), fewest_rows))),
        runs_(layout_.run_starts(pieces_.size)),
        filter_rows_(evenly_spaced(slices_.size, g.group_in_channels() * g.taps())) {}

  void run(const ConvInput<float>& x, const float* w, const ConvOutput<float>& y) const {
    Epilogue epilogue(g_.output_layout(), y, blocks_.count());
    parallel_for(blocks_.count() * g_.groups * slices_.count, [&](int64_t task) {
      const int64_t place = task / slices_.count;
      run_task(place, shifted(slices_[task % slices_.count], place % g_.groups * slices_.total), x, w,
               epilogue);
    });
    epilogue.total();
  }

 private:
  /// A place is a block and a group.
  Range channels_of(int64_t place, int64_t piece) const {
    return shifted(pieces_[piece], place % g_.groups * pieces_.total);
  }

  void run_task(int64_t place, Range filters, const ConvInput<float>& x, const float* w,
                Epilogue& epilogue) const {
    const int64_t index = place / g_.groups;
    const Scratch<float> band(layout_.size(pieces_.size));
    BlockOutput output(blocks_, index, filters, epilogue);
    for (int64_t piece = 0; piece < pieces_.count; ++piece) {
      layout_.pack(x, blocks_[index], channels_of(place, piece), band.data());
      const bool last = piece + 1 == pieces_.count;
      const int64_t next_place = last ? place + 1 : place;
      Lookahead next;
      if (next_place < blocks_.count() * g_.groups)
        next.add_inputs(g_, x.data, blocks_[next_place / g_.groups],
                        channels_of(next_place, last ? 0 : piece + 1));
      output.add({.depth = pieces_[piece].size() * g_.taps(),
                  .a = w + (filters.begin * pieces_.total + pieces_[piece].begin) * g_.taps(),
                  .a_rows = filter_rows_.data(),
                  .a_step = 1,
                  .b = band.data(),
                  .b_rows = runs_.data(),
                  .lookahead = &next},
                 last);
    }
  }

  const ConvGeometry& g_;
  Tiling blocks_;
  BandLayout layout_;
  Cut pieces_, slices_;
  std::vector<int64_t> runs_, filter_rows_;
};

/// band = transposed(w) * dy, scattered into dx: the adjoint of the forward pass, step by step. Bands overlap
/// in dx, so a task is a slice of the channels for all the blocks of an image.
class InputGradient {
 public:
  explicit InputGradient(const ConvGeometry& g)
      : g_(g),
        blocks_(blocks_for(g, widest_slice(g), g.group_out_channels())),
        layout_(g, blocks_),
        slices_(cut_channels(g, blocks_.images.count * g.groups)),
        pitch_(spread_pitch(blocks_.most_cells())),
        gradient_rows_(evenly_spaced(g.group_out_channels(), pitch_)) {}

  void run(const float* dy, const float* w, const ConvOutput<float>& dx) const {
    Epilogue epilogue(g_.input_layout(), dx, blocks_.images.count);
    parallel_for(blocks_.images.count * g_.groups * slices_.count, [&](int64_t task) {
      const int64_t images = task / slices_.count / g_.groups, group = task / slices_.count % g_.groups;
      const Range slice = slices_[task % slices_.count];
      run_task(images, group, slice, dy, w, dx);
      epilogue.finish(images,
                      {blocks_.images[images], shifted(slice, group * slices_.total), {0, g_.input_plane()}});
    });
    epilogue.total();
  }

 private:
  static int64_t widest_slice(const ConvGeometry& g) {
    return std::min(g.group_in_channels(), ceil_div(most_band_rows, g.taps()));
  }
  /// The order in which overlapping runs are added depends on the slice, so this cannot follow the real
  /// threads.
  static Cut cut_channels(const ConvGeometry& g, int64_t tasks) {
    const int64_t channels = g.group_in_channels();
    const int64_t wanted =
        std::max(ceil_div(channels, ceil_div(enough_tasks / 2, tasks)), ceil_div(fewest_rows, g.taps()));
    return {channels, std::min(widest_slice(g), wanted)};
  }

  void pack_gradients(const float* dy, const Block& block, float* to) const {
    const int64_t filters = g_.group_out_channels(), plane = g_.output_plane(), pitch = pitch_;
    if (block.cells() < round_up(block_columns(blocks_, block), lanes))
      std::fill_n(to, filters * pitch, 0.0F);
    for_each_piece(blocks_, block, g_.out_channels, [&](int64_t column, int64_t offset, int64_t count) {
      for (int64_t k = 0; k < filters; ++k) copy_row(to + k * pitch + column, dy + k * plane + offset, count);
    });
  }

  void run_task(int64_t images, int64_t group, Range slice, const float* dy, const float* w,
                const ConvOutput<float>& dx) const {
    const int64_t filters = g_.group_out_channels(), rows = slice.size() * g_.taps();
    const Range channels = shifted(slice, group * slices_.total),
                in_dy = {group * filters, (group + 1) * filters};
    // Kernel rows go outermost: their runs overlap, and a load that straddles a recent store stalls.
    const Scratch<int64_t> weights(rows), runs(rows);
    for (int64_t i = 0, row = 0; i < g_.rows.kernel; ++i) {
      for (int64_t c = 0; c < slice.size(); ++c) {
        for (int64_t j = 0; j < g_.columns.kernel; ++j, ++row) {
          weights[row] = (slice.begin + c) * g_.taps() + i * g_.columns.kernel + j;
          runs[row] = layout_.run_start(c, i, j);
        }
      }
    }
    for (int64_t n = blocks_.images[images].begin; n < blocks_.images[images].end && !dx.accumulate; ++n)
      std::fill_n(dx.data + (n * g_.in_channels + channels.begin) * g_.input_plane(),
                  slice.size() * g_.input_plane(), 0.0F);
    const Scratch<float> band(layout_.size(slice.size())), gradients(filters * pitch_);
    for (int64_t index = images * blocks_.count_per_image(); index < (images + 1) * blocks_.count_per_image();
         ++index) {
      const Block block = blocks_[index];
      pack_gradients(dy + in_dy.begin * g_.output_plane(), block, gradients.data());
      std::fill_n(band.data(), layout_.size(slice.size()), 0.0F);
      Lookahead next;
      next.add_inputs(g_, dx.source, block, channels);
      if (index + 1 < blocks_.count()) {
        next.add_outputs(g_, dy, blocks_[index + 1], in_dy);
        next.add_inputs(g_, dx.data, blocks_[index + 1], channels);
      }
      multiply_weights({.rows = rows,
                        .columns = round_up(block_columns(blocks_, block), lanes),
                        .depth = filters,
                        .a = w + in_dy.begin * slices_.total * g_.taps(),
                        .a_rows = weights.data(),
                        .a_step = slices_.total * g_.taps(),
                        .b = gradients.data(),
                        .b_rows = gradient_rows_.data(),
                        .c = band.data(),
                        .c_rows = runs.data(),
                        .accumulate = true,
                        .lookahead = &next});
      layout_.scatter(band.data(), block, channels, dx.data);
    }
  }

  const ConvGeometry& g_;
  Tiling blocks_;
  BandLayout layout_;
  Cut slices_;
  int64_t pitch_;
  std::vector<int64_t> gradient_rows_;
};

/// transposed(dw) = band * transposed(dy). The sum runs over pixels here, so the filters are in the lanes. A
/// task is a slice of the channels and one of the filters, for a chunk of the blocks.
class WeightGradient {
 public:
  explicit WeightGradient(const ConvGeometry& g)
      : g_(g),
        channels_(g.group_in_channels(), ceil_div(most_band_rows, g.taps())),
        filters_(g.group_out_channels(), most_filters, panel_width),
        blocks_(blocks_for(g, channels_.size, filters_.size)),
        layout_(g, blocks_),
        chunks_(count_chunks()) {
    // No sum spans the slices, so they can follow the real threads.
    const auto cuts = [&](const Cut& cut, int64_t fewest) {
      return cut.count * cuts_for_threads(g, tasks(), cut.size, fewest);
    };
    filters_ = Cut(filters_.total, ceil_div(filters_.total, cuts(filters_, panel_width)), panel_width);
    channels_ =
        Cut(channels_.total, ceil_div(channels_.total, cuts(channels_, ceil_div(fewest_rows, g.taps()))));
    panel_ = std::min(panel_width, round_up(filters_.size, lanes));
    runs_ = layout_.run_starts(channels_.size);
    gradient_rows_ = evenly_spaced(blocks_.most_cells(), panel_);
    sum_rows_ = evenly_spaced(channels_.size * g.taps(), spread_pitch(filters_.size));
  }

  void run(const ConvInput<float>& x, const float* dy, float* dw) const {
    const WeightGradientParts parts(dw, g_.weight_count(), chunks_);
    parallel_for(tasks(), [&](int64_t task) {
      const int64_t place = task / filters_.count / channels_.count, chunk = place / g_.groups;
      run_task(even_part(blocks_.count(), chunks_, chunk), place % g_.groups,
               channels_[task / filters_.count % channels_.count], filters_[task % filters_.count], x, dy,
               parts.of(chunk));
    });
    parts.total();
  }

 private:
  int64_t tasks() const { return chunks_ * g_.groups * channels_.count * filters_.count; }
  int64_t count_chunks() const {
    constexpr int64_t fewest_pixels = 512;  // that pay for transposing and adding a chunk's sums
    const int64_t wanted = ceil_div(enough_tasks, g_.groups * channels_.count * filters_.count);
    return std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(
        g_.batch * g_.output_plane() / fewest_pixels, 1, std::min(wanted, blocks_.count()))));
  }

  /// To [panels, pixels, panel].
  void transpose_gradients(const float* dy, const Block& block, Range filters, float* to) const {
    const int64_t panel_stride = blocks_.most_cells() * panel_;
    if (block.cells() < block_columns(blocks_, block))
      std::fill_n(to, ceil_div(filters.size(), panel_) * panel_stride, 0.0F);
    for (int64_t k = 0; k < filters.size(); k += lanes) {
      const Planes<const float> planes = {dy + (filters.begin + k) * g_.output_plane(), g_.output_plane(),
                                          std::min(lanes, filters.size() - k)};
      for_each_piece(blocks_, block, g_.out_channels, [&](int64_t column, int64_t offset, int64_t count) {
        load_pixels(planes, offset, count, to + k / panel_ * panel_stride + k % panel_ + column * panel_,
                    panel_);
      });
    }
  }

  void run_task(Range chunk, int64_t group, Range channels, Range filters, const ConvInput<float>& x,
                const float* dy, float* dw) const {
    const Range in_x = shifted(channels, group * channels_.total),
                in_dy = shifted(filters, group * filters_.total);
    const int64_t rows = channels.size() * g_.taps(), filter_size = channels_.total * g_.taps(),
                  pitch = spread_pitch(filters_.size);
    const Scratch<float> band(layout_.size(channels.size())), sums(rows * pitch);
    const Scratch<float> gradients(round_up(filters.size(), panel_) * blocks_.most_cells());
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      const Block block = blocks_[index];
      layout_.pack(x, block, in_x, band.data());
      transpose_gradients(dy, block, in_dy, gradients.data());
      Lookahead next;
      if (index + 1 == chunk.end)
        next.add(dw + in_dy.begin * filter_size + channels.begin * g_.taps(), rows, filter_size,
                 filters.size());
      if (index + 1 < blocks_.count()) {
        next.add_outputs(g_, dy, blocks_[index + 1], in_dy);
        next.add_inputs(g_, x.data, blocks_[index + 1], in_x);
      }
      multiply({.rows = rows,
                .columns = round_up(filters.size(), lanes),
                .depth = block_columns(blocks_, block),
                .a = band.data(),
                .a_rows = runs_.data(),
                .a_step = 1,
                .b = gradients.data(),
                .b_rows = gradient_rows_.data(),
                .b_panel_stride = blocks_.most_cells() * panel_,
                .c = sums.data(),
                .c_rows = sum_rows_.data(),
                .accumulate = index > chunk.begin,
                .lookahead = &next});
    }
    for (int64_t k = 0; k < filters.size(); k += lanes) {
      store_pixels(sums.data() + k,
                   {dw + (in_dy.begin + k) * filter_size, filter_size, std::min(lanes, filters.size() - k)},
                   channels.begin * g_.taps(), rows, pitch);
    }
  }

  const ConvGeometry& g_;
  Cut channels_, filters_;
  Tiling blocks_;
  BandLayout layout_;
  int64_t chunks_;
  int64_t panel_ = 0;
  std::vector<int64_t> runs_, gradient_rows_, sum_rows_;
};

void forward(const ConvGeometry& g, const ConvInput<float>& x, ConvWeights<float> w,
             const ConvOutput<float>& y) {
  Forward(g).run(x, w.data, y);
}

void input_gradient(const ConvGeometry& g, const float* dy, ConvWeights<float> w,
                    const ConvOutput<float>& dx) {
  InputGradient(g).run(dy, w.data, dx);
}

void weight_gradient(const ConvGeometry& g, const ConvInput<float>& x, const float* dy, float* dw) {
  WeightGradient(g).run(x, dy, dw);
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

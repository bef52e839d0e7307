#include <reelgrad/core/runtime.h>

#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/block_output.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/block_output-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// Fewer pixels do not pay for reading the weights. More are a 4 KiB page of each plane already.
constexpr int64_t fewest_block_cells = 128, most_block_cells = 1024;
/// Outputs that go to the epilogue together. Large planes map to few sets of L2, so more would not stay
/// there.
constexpr int64_t floats_per_epilogue = 16 << 10, most_rows_per_epilogue = 192;

int64_t worthwhile_tasks(const ConvGeometry& g) {
  return static_cast<int64_t>(std::clamp(g.multiply_adds() / multiply_adds_per_task, 1.0, 1e6));
}

/// From `fewest` images to twice as many, the number side by side that leaves the fewest lanes empty.
int64_t images_side_by_side(int64_t batch, int64_t plane, int64_t fewest) {
  const auto columns = [&](int64_t most) {
    const Cut images(batch, most);
    return (images.count - 1) * round_up(images.size * plane, lanes) +
           round_up(images[images.count - 1].size() * plane, lanes);
  };
  int64_t best = fewest;
  for (int64_t images = fewest + 1; images <= std::min(2 * fewest, fewest + lanes); ++images) {
    if (columns(images) < columns(best)) best = images;
  }
  return best;
}

}  // namespace

Tiling cut_into_blocks(const ConvGeometry& g, int64_t cells) {
  const int64_t plane = g.output_plane(),
                tasks = ceil_div(std::min(enough_tasks, worthwhile_tasks(g)), g.groups);
  cells = std::clamp(std::min(cells, g.batch * plane / tasks), fewest_block_cells, most_block_cells);
  // Several images in a block cost a copy of the outputs, which pays only for small ones.
  cells = plane < fewest_block_cells
              ? plane * images_side_by_side(g.batch, plane, cells / plane)
              : std::min(plane, round_up(ceil_div(plane, std::max<int64_t>(1, plane / cells)), panel_width));
  return {g.batch, g.rows.output, g.columns.output, cells, panel_width};
}

int64_t cuts_for_threads(const ConvGeometry& g, int64_t tasks, int64_t channels, int64_t fewest_channels) {
  return cuts_to_fill(get_num_threads(), tasks,
                      std::min(channels / fewest_channels, worthwhile_tasks(g) / tasks));
}

BlockOutput::BlockOutput(const Tiling& blocks, int64_t index, Range channels, Epilogue& epilogue)
    : blocks_(blocks),
      index_(index),
      block_(blocks[index]),
      channels_(channels),
      epilogue_(epilogue),
      staged_(blocks.images.size > 1),
      pitch_(staged_ ? spread_pitch(blocks.most_cells()) : epilogue.layout().plane),
      staging_(staged_ ? channels.size() * pitch_ : 0) {}

void BlockOutput::deal_out(Range rows) const {
  const ConvOutput<float>& output = epilogue_.output();
  const int64_t plane = epilogue_.layout().plane, pitch = pitch_;
  for_each_piece(blocks_, block_, epilogue_.layout().channels,
                 [&](int64_t column, int64_t offset, int64_t count) REELGRAD_INLINE {
                   const float* from = staging_.data() + rows.begin * pitch + column;
                   float* to = output.data + (channels_.begin + rows.begin) * plane + offset;
                   const bool accumulate = output.accumulate;
                   for (int64_t k = rows.size(); k > 0; --k, from += pitch, to += plane)
                     accumulate ? add_row(to, from, count) : copy_row(to, from, count);
                 });
}

void BlockOutput::add(Product product, bool last) {
  const ConvOutput<float>& output = epilogue_.output();
  const ChannelLayout& layout = epilogue_.layout();
  const int64_t columns = block_columns(blocks_, block_);
  constexpr int64_t tile_rows = 6;
  const Cut groups(channels_.size(), std::min(floats_per_epilogue / columns, most_rows_per_epilogue),
                   tile_rows);
  int64_t c_rows[most_rows_per_epilogue];
  for (int64_t m = 0; m < groups.size; ++m) c_rows[m] = m * pitch_;
  const int64_t* const a_rows = product.a_rows;
  Lookahead* const later = product.lookahead;
  product.columns = staged_ ? round_up(columns, lanes) : columns;
  product.c_rows = c_rows;
  product.accumulate = !first_ || (output.accumulate && !staged_);
  product.c_is_cold = first_ && !staged_;
  for (int64_t group = 0; group < groups.count; ++group) {
    const Range rows = groups[group];
    const TensorPiece piece =
        piece_of(blocks_, block_, {channels_.begin + rows.begin, channels_.begin + rows.end});
    Lookahead soon(later);
    if (last) {
      soon.add(staged_ ? output.data : nullptr, layout, piece);
      soon.add({output.source, output.transform}, layout, piece);
    }
    product.rows = rows.size();
    product.a_rows = a_rows + rows.begin;
    product.c = staged_ ? staging_.data() + rows.begin * pitch_
                        : output.data +
                              (block_.images.begin * layout.channels + piece.channels.begin) * layout.plane +
                              piece.pixels.begin;
    product.row_bias = first_ && output.bias != nullptr ? output.bias + piece.channels.begin : nullptr;
    product.lookahead = &soon;
    multiply_weights(product);
    if (!last) continue;
    if (staged_) deal_out(rows);
    epilogue_.finish(index_, piece);
  }
  first_ = false;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

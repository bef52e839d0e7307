// Where the products of the kernels that have pixels in the lanes go.

#if defined(REELGRAD_BLOCK_OUTPUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_BLOCK_OUTPUT_INL_H
#undef REELGRAD_BLOCK_OUTPUT_INL_H
#else
#define REELGRAD_BLOCK_OUTPUT_INL_H
#endif

#include "ops/src/conv/kernels/epilogue.h"
#include "ops/src/conv/kernels/product-inl.h"
#include "ops/src/kernels/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// A task is worth its start from this many on: some microseconds.
inline constexpr double multiply_adds_per_task = 1 << 18;
/// What a task packs. That, its outputs and what is being fetched share an L2 of 512 KiB.
inline constexpr int64_t packed_floats = 40 << 10;

/// Blocks of the outputs of about `cells` pixels, within limits, and enough of them for a large machine.
Tiling cut_into_blocks(const ConvGeometry& g, int64_t cells);

/// Into how many pieces to cut `channels` channels of each of `tasks` tasks, to keep the real threads busy.
int64_t cuts_for_threads(const ConvGeometry& g, int64_t tasks, int64_t channels, int64_t fewest_channels);

/// The pixels of a block lie in the columns of a product as [row, image, column]. Images that a last block
/// lacks still have their place.
inline int64_t block_columns(const Tiling& blocks, const Block& block) {
  return ((block.rows.size() - 1) * blocks.images.size + block.images.size() - 1) * blocks.columns.size +
         block.columns.size();
}

inline TensorPiece piece_of(const Tiling& blocks, const Block& block, Range channels) {
  const int64_t first = block.rows.begin * blocks.columns.total + block.columns.begin;
  return {block.images, channels, {first, first + block.rows.size() * block.columns.size()}};
}

/// Calls `move(column of the product, offset in the tensor for channel 0, count)` for the contiguous pieces
/// of a block.
template <class Move>
HWY_INLINE void for_each_piece(const Tiling& blocks, const Block& block, int64_t channels, const Move& move) {
  const int64_t height = blocks.rows.total, width = blocks.columns.total,
                image_size = channels * height * width;
  const int64_t first = block.images.begin * image_size + block.rows.begin * width + block.columns.begin;
  if (blocks.images.size == 1) return move(0, first, block.cells());
  for (int64_t i = 0; i < block.images.size(); ++i) {
    for (int64_t row = 0; row < height; ++row)
      move((row * blocks.images.size + i) * width, first + i * image_size + row * width, width);
  }
}

/// Some channels of one block of y or dx, as a sum of products of weights with packed pixels. A block of
/// several images is summed in scratch and then dealt out to them.
class BlockOutput {
 public:
  BlockOutput(const Tiling& blocks, int64_t index, Range channels, Epilogue& epilogue);

  /// `product` gives A, B, the depth and the lookahead. After the `last`, the block is finished.
  void add(Product product, bool last);

 private:
  void deal_out(Range rows) const;

  const Tiling& blocks_;
  int64_t index_;
  Block block_;
  Range channels_;
  Epilogue& epilogue_;
  bool staged_;
  int64_t pitch_;
  Scratch<float> staging_;
  bool first_ = true;
};

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

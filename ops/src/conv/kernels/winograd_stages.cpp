#include "core/src/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/winograd_stages.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/winograd_stages-inl.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {
namespace {

/// An image, and where the first tile of a block starts in it.
struct TiledImage {
  int64_t height, width, top, left;
};

/// Transforms the tiles of some images for a block of channels. Tiles are `Size` pixels wide and `Step`
/// apart. Each row of pixels is transformed across once, and kept in a ring for the tiles that overlap in it.
template <int Size, int Step, class Transform>
HWY_INLINE void transform_images(const Input& in, int64_t block, Range images, const TiledImage& image,
                                 const Block& cells, float* tile, int64_t point_stride,
                                 const Transform& transform) {
  constexpr int64_t ring_size = Size > 4 ? 8 : Size;
  const int64_t across = cells.columns.size(), line_size = (across - 1) * Step + Size;
  const int64_t line_pitch = line_size * lanes, ring_pitch = across * points * lanes;
  const Range columns = clip(image.left, line_size, image.width);
  const Scratch<float> scratch(Size * line_pitch + ring_size * ring_pitch);
  float* const lines = scratch.data();
  float* const ring = lines + Size * line_pitch;
  for (int i = 0; i < Size; ++i) {
    fill_vectors(lines + i * line_pitch, columns.begin, zero());
    fill_vectors(lines + i * line_pitch + columns.end * lanes, line_size - columns.end, zero());
  }
  for (int64_t n = images.begin; n < images.end; ++n) {
    for (int64_t tile_row = 0, row = 0; tile_row < cells.rows.size(); ++tile_row) {
      const int64_t count = tile_row * Step + Size - row;
      const Range inside = clip(image.top + row, count, image.height);
      if (inside.size() > 0 && columns.size() > 0) {
        const int64_t first =
            (n * image.height + image.top + row + inside.begin) * image.width + image.left + columns.begin;
        HWY_NAMESPACE::read(
            in, block,
            {.first = first, .count = columns.size(), .rows = inside.size(), .row_stride = image.width},
            {lines + columns.begin * lanes, line_pitch});
      }
      for (int64_t i = 0; i < count; ++i, ++row) {
        float* const to = ring + row % ring_size * ring_pitch;
        if (i < inside.begin || i >= inside.end) {
          fill_vectors(to, across * points, zero());
          continue;
        }
        const float* const line = lines + (i - inside.begin) * line_pitch;
        for (int64_t t = 0; t < across; ++t)
          transform(read(line + t * Step * lanes, lanes), write(to + t * points * lanes, lanes));
      }
      const float* rows[Size];
      for (int i = 0; i < Size; ++i) rows[i] = ring + (tile_row * Step + i) % ring_size * ring_pitch;
      for (int64_t t = 0; t < across; ++t, tile += lanes) {
        for (int64_t j = 0; j < points; ++j) {
          transform([&](int i) REELGRAD_INLINE { return load(rows[i] + (t * points + j) * lanes); },
                    write(tile + j * points * point_stride, point_stride));
        }
      }
    }
  }
}

template <int Size, int Step, class Transform>
HWY_INLINE void transform_tiles(const Input& in, const TiledImage& image, const Tiles& tiles,
                                const Transformed& out, const Transform& transform) {
  parallel_for(tiles.blocks.size(), [&](int64_t i) {
    transform_images<Size, Step>(in, tiles.blocks.begin + i, tiles.cells.images, image, tiles.cells,
                                 out.point(0, i), out.point_stride, transform);
  });
}

/// Gathers rows of results that follow each other in the batch, and hands them to a writer in long runs.
class RowBatch {
 public:
  /// `memory` has room for `longest` pixels, beyond the most that are added at once.
  RowBatch(const Writer& writer, int64_t part, int64_t block, float* memory)
      : writer_(writer), part_(part), block_(block), memory_(memory) {}

  /// Where to put `count` results from `first` on.
  float* add(int64_t first, int64_t count) {
    if (first != pixels_.end || pixels_.size() >= longest) flush(), pixels_ = {first, first};
    return memory_ + (std::exchange(pixels_.end, first + count) - pixels_.begin) * lanes;
  }
  void flush() const {
    if (pixels_.size() > 0) writer_.write(part_, block_, pixels_, memory_);
  }

  static constexpr int64_t longest = 64;

 private:
  const Writer& writer_;
  int64_t part_, block_;
  float* memory_;
  Range pixels_;
};

template <int Kernel>
struct StagesOf {
  static constexpr int side = points + 1 - Kernel;  // of a tile of outputs
  static constexpr int shared = Kernel - 1;         // rows or columns of inputs, with the next tile
  static constexpr int taps = Kernel * Kernel;

  static void transform_inputs(const ConvGeometry& g, const Input& x, const Tiles& tiles,
                               const Transformed& out) {
    const TiledImage image = {g.rows.input, g.columns.input, g.rows.position(tiles.cells.rows.begin * side),
                              g.columns.position(tiles.cells.columns.begin * side)};
    transform_tiles<points, side>(x, image, tiles, out, [](const auto& from, const auto& to) REELGRAD_INLINE {
      transform_input(from, to);
    });
  }

  static void transform_output_gradients(const ConvGeometry& g, const Input& dy, const Tiles& tiles,
                                         const Transformed& out) {
    const TiledImage image = {g.rows.output, g.columns.output, tiles.cells.rows.begin * side,
                              tiles.cells.columns.begin * side};
    transform_tiles<side, side>(dy, image, tiles, out, [](const auto& from, const auto& to) REELGRAD_INLINE {
      evaluate<side>(from, to);
    });
  }

  static void restore_outputs(const ConvGeometry& g, const Transformed& in, const Tiles& tiles,
                              const Writer& writer, int64_t part) {
    parallel_for(tiles.blocks.size(), [&](int64_t index) {
      const Block& cells = tiles.cells;
      const int64_t across = cells.columns.size(), left = cells.columns.begin * side,
                    stride = in.point_stride;
      const int64_t width = std::min(across * side, g.columns.output - left),
                    half_pitch = across * points * lanes;
      const Scratch<float> scratch(side * half_pitch + (RowBatch::longest + across * side) * lanes);
      float* const half = scratch.data();  // [side, across, 6 points]
      RowBatch batch(writer, part, tiles.blocks.begin + index, half + side * half_pitch);
      const float* tile = in.point(0, index);
      for (int64_t image = cells.images.begin; image < cells.images.end; ++image) {
        for (int64_t top = cells.rows.begin * side; top < cells.rows.end * side; top += side) {
          for (int64_t t = 0; t < across; ++t, tile += lanes) {
            for (int64_t j = 0; j < points; ++j)
              combine<side>(read(tile + j * points * stride, stride),
                            write(half + (t * points + j) * lanes, half_pitch));
          }
          for (int64_t i = 0; i < std::min<int64_t>(side, g.rows.output - top); ++i) {
            // Each row repairs the overrun of the one before.
            float* const row = batch.add((image * g.rows.output + top + i) * g.columns.output + left, width);
            for (int64_t t = 0; t < across; ++t)
              combine<side>(read(half + i * half_pitch + t * points * lanes, lanes),
                            write(row + t * side * lanes, lanes));
          }
        }
      }
      batch.flush();
    });
  }

  /// One row of `across` tiles' points, to the gradients of the pixels that the tiles cover but the first
  /// `skipped`.
  static HWY_INLINE void spread_across(const float* from, int64_t across, int64_t skipped, float* to) {
    // Skipped pixels are written to the first place, before its own.
    const auto put = [&](int64_t column, Floats value) REELGRAD_INLINE {
      store(value, to + std::max<int64_t>(column - skipped, 0) * lanes);
    };
    Floats carried[shared];
    REELGRAD_UNROLL
    for (Floats& value : carried) value = zero();
    for (int64_t t = 0; t < across; ++t, from += points * lanes) {
      spread_to_inputs(read(from, lanes), [&](int j, Floats value) REELGRAD_INLINE {
        if (j < shared) value = value + carried[j];
        if (j < side) return put(t * side + j, value);
        carried[j - side] = value;
      });
    }
    REELGRAD_UNROLL
    for (int j = 0; j < shared; ++j) put(across * side + j, carried[j]);
  }

  static void restore_input_gradients(const ConvGeometry& g, const Transformed& in, const Tiles& tiles,
                                      float* overlap, const Writer& writer, int64_t part) {
    parallel_for(tiles.blocks.size(), [&](int64_t index) {
      const Block& cells = tiles.cells;
      const int64_t across = cells.columns.size(), half_pitch = across * points * lanes,
                    width = g.columns.input;
      const int64_t tile_rows = ceil_div(g.rows.output, side), left = g.columns.pad_before,
                    stride = in.point_stride;
      const Scratch<float> scratch(side * half_pitch + (RowBatch::longest + across * side + shared) * lanes);
      float* const half = scratch.data();  // [side, across, 6 points]
      float* const carried = overlap + index * overlap_size(g);
      RowBatch batch(writer, part, tiles.blocks.begin + index, half + side * half_pitch);
      const float* tile = in.point(0, index);
      for (int64_t image = cells.images.begin; image < cells.images.end; ++image) {
        if (cells.rows.begin == 0) fill_vectors(carried, shared * across * points, zero());
        for (int64_t tile_row = cells.rows.begin; tile_row < cells.rows.end; ++tile_row) {
          for (int64_t t = 0, at = 0; t < across; ++t, tile += lanes) {
            for (int64_t j = 0; j < points; ++j, at += lanes) {
              spread_to_inputs(
                  read(tile + j * points * stride, stride), [&](int i, Floats value) REELGRAD_INLINE {
                    if (i < shared) value = value + load(carried + i * half_pitch + at);
                    store(value, (i < side ? half + i * half_pitch : carried + (i - side) * half_pitch) + at);
                  });
            }
          }
          const int64_t top = g.rows.position(tile_row * side);
          const Range rows = clip(top, tile_row + 1 == tile_rows ? points : side, g.rows.input);
          for (int64_t i = rows.begin; i < rows.end; ++i) {
            spread_across(i < side ? half + i * half_pitch : carried + (i - side) * half_pitch, across, left,
                          batch.add((image * g.rows.input + top + i) * width, width));
          }
        }
      }
      batch.flush();
    });
  }

  /// `filter` is [taps, lanes].
  static HWY_INLINE void transform_filter(const float* filter, bool turned, float* to, int64_t point_stride) {
    const int64_t step = turned ? -lanes : lanes;
    if (turned) filter += (taps - 1) * lanes;
    Floats half[Kernel][points];
    REELGRAD_UNROLL
    for (int i = 0; i < Kernel; ++i)
      evaluate<Kernel>(read(filter + i * Kernel * step, step),
                       [&](int j, Floats value) REELGRAD_INLINE { half[i][j] = scaled(value, j); });
    REELGRAD_UNROLL
    for (int j = 0; j < points; ++j) {
      evaluate<Kernel>([&](int i) REELGRAD_INLINE { return half[i][j]; },
                       [&](int i, Floats value)
                           REELGRAD_INLINE { store(scaled(value, i), to), to += point_stride; });
    }
  }

  static void transform_weights(const Filters& w, Range in, Range blocks, float* to, int64_t point_stride) {
    // Where a row has the filters of neighbouring input channels, those are transposed together.
    const int64_t batch = w.transposed ? 1 : lanes, pitch = blocks.size() * lanes;
    HWY_ALIGN float filters[lanes * taps * lanes];
    for (int64_t c = in.begin; c < in.end; c += batch) {
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        const int64_t count = std::min(batch, in.end - c), k = block * lanes, width = width_of(block, w.out);
        for (int64_t i = 0; w.transposed && i < lanes * taps; i += line_floats)
          prefetch_past(w.data, (c + 2) * w.row + k * taps + i);
        load_pixels(w.transposed ? Planes<const float>{w.data + c * w.row + k * taps, taps, width}
                                 : Planes<const float>{w.data + k * w.row + c * taps, w.row, width},
                    0, count * taps, filters);
        for (int64_t i = 0; i < count; ++i)
          transform_filter(filters + i * taps * lanes, w.turned,
                           to + (c + i - in.begin) * pitch + k - blocks.begin * lanes, point_stride);
      }
    }
  }

  static void restore_weight_gradients(const float* sums, int64_t point_stride, int64_t in, float* to) {
    for (int64_t c = 0; c < in; ++c) {
      Floats half[Kernel][points];
      const float* from = sums + c * lanes;
      REELGRAD_UNROLL
      for (int j = 0; j < points; ++j, from += points * point_stride) {
        combine<Kernel>([&](int i) REELGRAD_INLINE { return scaled(load(from + i * point_stride), i); },
                        [&](int i, Floats value) REELGRAD_INLINE { half[i][j] = scaled(value, j); });
      }
      REELGRAD_UNROLL
      for (int i = 0; i < Kernel; ++i)
        combine<Kernel>([&](int j) REELGRAD_INLINE { return half[i][j]; },
                        write(to + (c * taps + i * Kernel) * lanes, lanes));
    }
  }

  static constexpr Stages all = {transform_inputs,  transform_output_gradients,
                                 restore_outputs,   restore_input_gradients,
                                 transform_weights, restore_weight_gradients};
};

}  // namespace

const Stages& stages_for(const ConvGeometry& g) {
  return g.rows.kernel == 3 ? StagesOf<3>::all : g.rows.kernel == 4 ? StagesOf<4>::all : StagesOf<5>::all;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

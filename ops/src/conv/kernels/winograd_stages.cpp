#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/epilogue.h"
#include "ops/src/conv/kernels/lookahead.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/winograd_stages.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/winograd_stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {
namespace {

/// Calls `body(images, channel, part)` for each vector of channels and each image of the block. Small images
/// go several together, and share the set-up.
template <class Body>
void for_each_part(const Block& block, int64_t channels, Transformed whole, const Body& body) {
  constexpr int64_t fewest_tiles = 8;
  const int64_t vectors = ceil_div(channels, lanes), tiles = block.rows.size() * block.columns.size();
  const Cut images(block.images.size(), fewest_tiles / tiles);
  parallel_for(images.count * vectors, [&](int64_t task) {
    const Range mine = images[task / vectors];
    const int64_t channel = task % vectors * lanes;
    body(shifted(mine, block.images.begin), channel, whole.from(mine.begin * tiles, channel));
  });
}

/// An image, and where the first tile of a block starts in it.
struct TiledImage {
  int64_t height, width, top, left;
};

/// Transforms the tiles of some images for a vector of channels. Tiles are `Size` pixels wide and `Step`
/// apart. Each row of pixels is transformed across once, and kept in a ring for the tiles that overlap in it.
template <int Size, int Step, class Transform>
HWY_INLINE void transform_tiles(const LaneReader& reader, Range images, const TiledImage& image,
                                const Block& block, Transformed out, const Transform& transform) {
  constexpr int64_t ring_size = Size > 4 ? 8 : Size;
  const int64_t across = block.columns.size(), line_size = (across - 1) * Step + Size;
  const int64_t line_pitch = line_size * lanes, ring_pitch = across * points * lanes;
  const Range columns = clip(image.left, line_size, image.width);
  const Scratch<float> scratch(Size * line_pitch + ring_size * ring_pitch);
  float* const lines = scratch.data();
  float* const ring = lines + Size * line_pitch;
  for (int i = 0; i < Size; ++i) {
    fill_vectors(lines + i * line_pitch, columns.begin, zero());
    fill_vectors(lines + i * line_pitch + columns.end * lanes, line_size - columns.end, zero());
  }
  float* tile = out.data;
  for (int64_t n = images.begin; n < images.end; ++n) {
    for (int64_t tile_row = 0, row = 0; tile_row < block.rows.size(); ++tile_row) {
      const int64_t count = tile_row * Step + Size - row;
      const Range inside = clip(image.top + row, count, image.height);
      reader.read(n, (image.top + row + inside.begin) * image.width + image.left + columns.begin, image.width,
                  {lines + columns.begin * lanes, inside.size(), columns.size(), line_pitch});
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
      for (int64_t t = 0; t < across; ++t, tile += out.tile_stride) {
        for (int64_t j = 0; j < points; ++j) {
          transform([&](int i) REELGRAD_INLINE { return load(rows[i] + (t * points + j) * lanes); },
                    write(tile + j * points * out.point_stride, out.point_stride));
        }
      }
    }
  }
}

template <int Kernel>
struct StagesOf {
  static constexpr int side = points + 1 - Kernel;  // of a tile of outputs
  static constexpr int shared = Kernel - 1;         // rows or columns of inputs, with the next tile
  static constexpr int taps = Kernel * Kernel;

  static void transform_inputs(const ConvGeometry& g, const ConvInput<float>& x, const Block& block,
                               Transformed out) {
    const TiledImage image = {g.rows.input, g.columns.input, g.rows.position(block.rows.begin * side),
                              g.columns.position(block.columns.begin * side)};
    for_each_part(block, g.in_channels, out, [&](Range images, int64_t channel, Transformed part) {
      transform_tiles<points, side>(LaneReader(g.input_layout(), x, channel), images, image, block, part,
                                    [](const auto& from, const auto& to)
                                        REELGRAD_INLINE { transform_input(from, to); });
    });
  }

  static void transform_output_gradients(const ConvGeometry& g, const ConvInput<float>& dy,
                                         const Block& block, Transformed out) {
    const TiledImage image = {g.rows.output, g.columns.output, block.rows.begin * side,
                              block.columns.begin * side};
    for_each_part(block, g.out_channels, out, [&](Range images, int64_t channel, Transformed part) {
      transform_tiles<side, side>(LaneReader(g.output_layout(), dy, channel), images, image, block, part,
                                  [](const auto& from, const auto& to)
                                      REELGRAD_INLINE { evaluate<side>(from, to); });
    });
  }

  static void restore_outputs(const ConvGeometry& g, Transformed in, const Block& block, int64_t place,
                              Epilogue& epilogue) {
    const float* const bias = epilogue.output().bias;
    for_each_part(block, g.out_channels, in, [&](Range images, int64_t channel, Transformed part) {
      const Floats shift =
          bias != nullptr ? load(bias + channel, std::min(lanes, g.out_channels - channel)) : zero();
      const int64_t across = block.columns.size(), left = block.columns.begin * side;
      const int64_t width = std::min(across * side, g.columns.output - left),
                    half_pitch = across * points * lanes;
      const Scratch<float> scratch(side * half_pitch + side * across * side * lanes);
      float* const half = scratch.data();  // [side, across, 6 points]
      float* const pixels =
          half + side * half_pitch;  // [side, width]; each row repairs the overrun of the one before
      LaneWriter writer(epilogue, place * g.batch + images.begin, channel);
      const float* tile = part.data;
      for (int64_t image = images.begin; image < images.end; ++image) {
        for (int64_t top = block.rows.begin * side; top < block.rows.end * side; top += side) {
          for (int64_t t = 0; t < across; ++t, tile += part.tile_stride) {
            for (int64_t j = 0; j < points; ++j) {
              combine<side>(read(tile + j * points * part.point_stride, part.point_stride),
                            write(half + (t * points + j) * lanes, half_pitch));
            }
          }
          const int64_t height = std::min<int64_t>(side, g.rows.output - top);
          for (int64_t i = 0; i < height; ++i) {
            for (int64_t t = 0; t < across; ++t) {
              combine<side>(read(half + i * half_pitch + t * points * lanes, lanes),
                            [&](int j, Floats value) REELGRAD_INLINE {
                              store(value + shift, pixels + (i * width + t * side + j) * lanes);
                            });
            }
          }
          const int64_t rows_in_a_run = width == g.columns.output ? height : 1;
          for (int64_t i = 0; i < height; i += rows_in_a_run) {
            const int64_t start = (top + i) * g.columns.output + left;
            writer.write(image, {start, start + rows_in_a_run * width}, pixels + i * width * lanes);
          }
        }
      }
      writer.finish();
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

  static void restore_input_gradients(const ConvGeometry& g, Transformed in, const Block& block,
                                      int64_t place, float* overlap, Epilogue& epilogue) {
    const int64_t across = block.columns.size(), half_pitch = across * points * lanes,
                  width = g.columns.input;
    const int64_t tile_rows = ceil_div(g.rows.output, side), left = g.columns.pad_before;
    for_each_part(block, g.in_channels, in, [&](Range images, int64_t channel, Transformed part) {
      const Scratch<float> scratch(side * half_pitch + (points * width + across * side + shared) * lanes);
      float* const half = scratch.data();  // [side, across, 6 points]
      float* const pixels = half + side * half_pitch;
      float* const carried = overlap + (images.begin - block.images.begin) * overlap_size(g) +
                             channel * shared * across * points;
      LaneWriter writer(epilogue, place * g.batch + images.begin, channel);
      const float* tile = part.data;
      for (int64_t image = images.begin; image < images.end; ++image) {
        if (block.rows.begin == 0) fill_vectors(carried, shared * across * points, zero());
        for (int64_t tile_row = block.rows.begin; tile_row < block.rows.end; ++tile_row) {
          for (int64_t t = 0, at = 0; t < across; ++t, tile += part.tile_stride) {
            for (int64_t j = 0; j < points; ++j, at += lanes) {
              spread_to_inputs(
                  read(tile + j * points * part.point_stride, part.point_stride),
                  [&](int i, Floats value) REELGRAD_INLINE {
                    if (i < shared) value = value + load(carried + i * half_pitch + at);
                    store(value, (i < side ? half + i * half_pitch : carried + (i - side) * half_pitch) + at);
                  });
            }
          }
          const int64_t top = g.rows.position(tile_row * side);
          const Range rows = clip(top, tile_row + 1 == tile_rows ? points : side, g.rows.input);
          for (int64_t i = rows.begin; i < rows.end; ++i) {
            spread_across(i < side ? half + i * half_pitch : carried + (i - side) * half_pitch, across, left,
                          pixels + (i - rows.begin) * width * lanes);
          }
          if (rows.size() > 0)
            writer.write(image, {(top + rows.begin) * width, (top + rows.end) * width}, pixels);
        }
      }
      writer.finish();
    });
  }

  static void transform_weights(const ConvGeometry& g, Filters w, Range in, Range out, Transformed to) {
    const int64_t in_stride = w.transposed ? g.out_channels * taps : taps,
                  out_stride = w.transposed ? taps : g.in_channels * taps;
    const auto transform = [&](int64_t c, int64_t k) {
      HWY_ALIGN float filter[taps * lanes], half[Kernel * points * lanes];
      load_pixels({w.data + c * in_stride + k * out_stride, out_stride, std::min(lanes, out.end - k)}, 0,
                  taps, w.turned ? filter + (taps - 1) * lanes : filter, w.turned ? -lanes : lanes);
      REELGRAD_UNROLL
      for (int i = 0; i < Kernel; ++i) {
        evaluate<Kernel>(read(filter + i * Kernel * lanes, lanes), [&](int j, Floats value) REELGRAD_INLINE {
          store(scaled(value, j), half + (i * points + j) * lanes);
        });
      }
      const Transformed place = to.from(c - in.begin, k - out.begin);
      REELGRAD_UNROLL
      for (int j = 0; j < points; ++j) {
        evaluate<Kernel>(read(half + j * lanes, points * lanes), [&](int i, Floats value) REELGRAD_INLINE {
          store(scaled(value, i), place.point(j * points + i));
        });
      }
    };
    // Either way, in the order of the weights in memory.
    if (w.transposed) {
      for (int64_t c = in.begin; c < in.end; ++c) {
        if (c + 2 < g.in_channels)
          prefetch(w.data + (c + 2) * in_stride + out.begin * taps, out.size() * taps);
        for (int64_t k = out.begin; k < out.end; k += lanes) transform(c, k);
      }
    } else {
      for (int64_t k = out.begin; k < out.end; k += lanes) {
        for (int64_t c = in.begin; c < in.end; ++c) transform(c, k);
      }
    }
  }

  static void restore_weight_gradients(Transformed sums, int64_t in_channels, float* to) {
    for (int64_t c = 0; c < in_channels; ++c) {
      HWY_ALIGN float half[Kernel * points * lanes];
      const Transformed place = sums.from(c, 0);
      REELGRAD_UNROLL
      for (int j = 0; j < points; ++j) {
        combine<Kernel>([&](int i) REELGRAD_INLINE { return scaled(load(place.point(j * points + i)), i); },
                        write(half + j * lanes, points * lanes));
      }
      REELGRAD_UNROLL
      for (int i = 0; i < Kernel; ++i) {
        combine<Kernel>([&](int j)
                            REELGRAD_INLINE { return scaled(load(half + (i * points + j) * lanes), j); },
                        write(to + (c * taps + i * Kernel) * lanes, lanes));
      }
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

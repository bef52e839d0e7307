#include "core/src/dispatch.h"
#include "ops/src/conv/kernels/epilogue.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/conv/kernels/winograd_stages.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/conv/kernels/winograd_stages-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {
namespace {

/// Calls `body(image, channel, part)` for each image of the block and each vector of channels.
template <class Body>
void for_each_part(const Block& block, int64_t channels, Transformed whole, const Body& body) {
  const int64_t vectors = ceil_div(channels, lanes);
  parallel_for(block.images.size() * vectors, [&](int64_t task) {
    const int64_t image = task / vectors, channel = task % vectors * lanes;
    body(block.images.begin + image, channel,
         whole.from(image * block.rows.size() * block.columns.size(), channel));
  });
}

/// Transforms the tiles of one image and vector of channels. Tiles are `Size` pixels wide and `Step` apart.
/// Each row of pixels is transformed across once, and kept in a ring for the tiles that overlap in it.
template <int Size, int Step, class Transform>
HWY_INLINE void transform_tiles(Planes<const float> planes, int64_t height, int64_t width, int64_t top,
                                int64_t left, const Block& block, Transformed out,
                                const Transform& transform) {
  constexpr int64_t ring_size = Size > 4 ? 8 : Size;
  const int64_t across = block.columns.size(), line_size = (across - 1) * Step + Size;
  const int64_t ring_pitch = across * points * lanes;
  const Scratch<float> scratch(line_size * lanes + ring_size * ring_pitch);
  float* const line = scratch.data();
  float* const ring = line + line_size * lanes;
  float* tile = out.data;
  for (int64_t tile_row = 0, row = 0; tile_row < block.rows.size(); ++tile_row) {
    for (; row < tile_row * Step + Size; ++row) {
      load_padded_row(planes, height, width, top + row, left, line_size, line, zero());
      float* const to = ring + row % ring_size * ring_pitch;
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

template <int Kernel>
struct StagesOf {
  static constexpr int side = points + 1 - Kernel;  // of a tile of outputs
  static constexpr int taps = Kernel * Kernel;

  static void transform_inputs(const ConvGeometry& g, const float* x, const Block& block, Transformed out) {
    for_each_part(block, g.in_channels, out, [&](int64_t image, int64_t channel, Transformed part) {
      transform_tiles<points, side>(
          planes_at(x, g.in_channels, g.input_plane(), image, channel), g.rows.input, g.columns.input,
          g.rows.position(block.rows.begin * side), g.columns.position(block.columns.begin * side), block,
          part, [](const auto& from, const auto& to) REELGRAD_INLINE { transform_input(from, to); });
    });
  }

  static void transform_output_gradients(const ConvGeometry& g, const float* dy, const Block& block,
                                         Transformed out) {
    for_each_part(block, g.out_channels, out, [&](int64_t image, int64_t channel, Transformed part) {
      transform_tiles<side, side>(
          planes_at(dy, g.out_channels, g.output_plane(), image, channel), g.rows.output, g.columns.output,
          block.rows.begin * side, block.columns.begin * side, block, part,
          [](const auto& from, const auto& to) REELGRAD_INLINE { evaluate<side>(from, to); });
    });
  }

  static void restore_outputs(const ConvGeometry& g, Transformed in, const Block& block, int64_t place,
                              Epilogue& epilogue) {
    const ConvOutput<float>& y = epilogue.output();
    for_each_part(block, g.out_channels, in, [&](int64_t image, int64_t channel, Transformed part) {
      const Planes<float> planes = planes_at(y.data, g.out_channels, g.output_plane(), image, channel);
      const Floats shift = y.bias != nullptr ? load(y.bias + channel, planes.count) : zero();
      const int64_t across = block.columns.size(), left = block.columns.begin * side;
      const int64_t width = std::min(across * side, g.columns.output - left);
      const int64_t half_pitch = across * points * lanes;
      const Scratch<float> scratch(side * half_pitch + across * side * lanes);
      float* const half = scratch.data();  // [side, across, 6 points]
      float* const line = half + side * half_pitch;
      const float* tile = part.data;
      for (int64_t top = block.rows.begin * side; top < block.rows.end * side; top += side) {
        for (int64_t t = 0; t < across; ++t, tile += part.tile_stride) {
          for (int64_t j = 0; j < points; ++j) {
            combine<side>(read(tile + j * points * part.point_stride, part.point_stride),
                          write(half + (t * points + j) * lanes, half_pitch));
          }
        }
        for (int64_t i = 0; i < std::min<int64_t>(side, g.rows.output - top); ++i) {
          for (int64_t t = 0; t < across; ++t) {
            combine<side>(read(half + i * half_pitch + t * points * lanes, lanes),
                          [&](int j, Floats value) REELGRAD_INLINE {
                            store(hn::Add(value, shift), line + (t * side + j) * lanes);
                          });
          }
          store_or_add_pixels(line, planes, (top + i) * g.columns.output + left, width, y.accumulate);
        }
      }
      const Range rows = {block.rows.begin * side, std::min(block.rows.end * side, g.rows.output)};
      const int64_t rows_in_a_run = width == g.columns.output ? rows.size() : 1;
      for (int64_t row = rows.begin; row < rows.end; row += rows_in_a_run) {
        const int64_t start = row * g.columns.output + left;
        epilogue.finish(
            place * g.batch + image,
            {{image, image + 1}, {channel, channel + planes.count}, {start, start + rows_in_a_run * width}});
      }
    });
  }

  static void transform_weights(const ConvGeometry& g, Filters w, Range in, Range out, Transformed to) {
    const int64_t in_stride = w.adjoint ? g.out_channels * taps : taps,
                  out_stride = w.adjoint ? taps : g.in_channels * taps;
    const auto transform = [&](int64_t c, int64_t k) {
      HWY_ALIGN float filter[taps * lanes], half[Kernel * points * lanes];
      load_pixels({w.data + c * in_stride + k * out_stride, out_stride, std::min(lanes, out.end - k)}, 0,
                  taps, w.adjoint ? filter + (taps - 1) * lanes : filter, w.adjoint ? -lanes : lanes);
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
    if (w.adjoint) {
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

  static void restore_weight_gradients(Transformed sums, int64_t in_channels, int64_t out_channels, float* to,
                                       int64_t pitch) {
    for (int64_t c = 0; c < in_channels; ++c) {
      for (int64_t k = 0; k < out_channels; k += lanes) {
        HWY_ALIGN float half[Kernel * points * lanes];
        const Transformed place = sums.from(c, k);
        REELGRAD_UNROLL
        for (int j = 0; j < points; ++j) {
          combine<Kernel>([&](int i) REELGRAD_INLINE { return scaled(load(place.point(j * points + i)), i); },
                          write(half + j * lanes, points * lanes));
        }
        REELGRAD_UNROLL
        for (int i = 0; i < Kernel; ++i) {
          combine<Kernel>([&](int j)
                              REELGRAD_INLINE { return scaled(load(half + (i * points + j) * lanes), j); },
                          write(to + (c * taps + i * Kernel) * pitch + k, pitch));
        }
      }
    }
  }

  static constexpr Stages all = {transform_inputs, transform_output_gradients, restore_outputs,
                                 transform_weights, restore_weight_gradients};
};

}  // namespace

const Stages& stages_for(const ConvGeometry& g) {
  return g.rows.kernel == 3 ? StagesOf<3>::all : g.rows.kernel == 4 ? StagesOf<4>::all : StagesOf<5>::all;
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

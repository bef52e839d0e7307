// Winograd convolution. A tile of 6x6 inputs gives 4x4 outputs of a 3x3 filter, or 2x2 of a 5x5 one, in 36
// products per pair of channels, where the direct sum needs 144 or 100. A block of tiles is transposed and
// transformed into scratch, multiplied point by point as 36 matrix products, and transformed back.

#include <bit>

#include "core/src/dispatch.h"
#include "ops/src/kernels/conv.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/kernels/conv_winograd.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/channels_last-inl.h"
#include "ops/src/kernels/product-inl.h"
#include "ops/src/kernels/winograd_transforms-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::winograd {
namespace {

constexpr int tile_points = points * points;

/// A block in the transformed domain: [36 points, tiles, channels].
struct Transformed {
  float* data;
  int64_t point_stride;
  int64_t tile_stride;

  float* point(int64_t index) const { return data + index * point_stride; }
  /// From a tile and a channel on.
  Transformed from(int64_t tile, int64_t channel) const {
    return {data + tile * tile_stride + channel, point_stride, tile_stride};
  }
};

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

/// Runs `task(i)` for each of `count` blocks or chunks. If they cannot keep the threads evenly busy, it runs
/// them in turn, and the loops inside them are the parallel ones. The results are the same either way.
template <class Task>
void share_out(int64_t count, const Task& task) {
  const int64_t threads = get_num_threads();
  if (round_up(count, threads) * 8 <= count * 9)
    return parallel_for(count, [&](int64_t i) { task(i, false); });
  for (int64_t i = 0; i < count; ++i) task(i, true);
}

template <int Kernel>
struct Convolution {
  static constexpr int side = points + 1 - Kernel;  // of a tile of outputs
  static constexpr int taps = Kernel * Kernel;

  /// Blocks fit L2 if they can, but have enough tiles to pay for streaming the transformed weights.
  static Tiling cut_into_blocks(const ConvGeometry& g, int64_t floats_per_point) {
    constexpr int64_t budget = 64 << 10, fewest = 36, most = 96;
    return {g.batch, ceil_div(g.rows.output, side), ceil_div(g.columns.output, side),
            std::clamp(budget / (tile_points * floats_per_point), fewest, most)};
  }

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

  static void restore_outputs(const ConvGeometry& g, Transformed in, const Block& block, const float* bias,
                              float* y, bool accumulate) {
    for_each_part(block, g.out_channels, in, [&](int64_t image, int64_t channel, Transformed part) {
      const Planes<float> planes = planes_at(y, g.out_channels, g.output_plane(), image, channel);
      const Floats shift = bias != nullptr ? load(bias + channel, planes.count) : zero();
      const int64_t across = block.columns.size(), left = block.columns.begin * side;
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
          store_or_add_pixels(line, planes, (top + i) * g.columns.output + left,
                              std::min(across * side, g.columns.output - left), accumulate);
        }
      }
    });
  }

  /// Writes [36 points, panels of output channels, in_channels, panel], which the products read in order.
  /// With `adjoint`, w is [in_channels, out_channels, taps] and its filters are turned by half a circle.
  static void transform_weights(const ConvGeometry& g, const float* w, bool adjoint, Transformed out) {
    const int64_t in_stride = adjoint ? g.out_channels * taps : taps,
                  out_stride = adjoint ? taps : g.in_channels * taps;
    const int64_t panel = out.tile_stride;
    parallel_ranges(ceil_div(g.out_channels, panel) * g.in_channels, 32, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t c = row % g.in_channels, first = row / g.in_channels * panel;
        for (int64_t k = first; k < std::min(first + panel, g.out_channels); k += lanes) {
          HWY_ALIGN float filter[taps * lanes], half[Kernel * points * lanes];
          load_pixels({w + c * in_stride + k * out_stride, out_stride, std::min(lanes, g.out_channels - k)},
                      0, taps, adjoint ? filter + (taps - 1) * lanes : filter, adjoint ? -lanes : lanes);
          for (int i = 0; i < Kernel; ++i)
            evaluate<Kernel>(read(filter + i * Kernel * lanes, lanes),
                             write(half + i * points * lanes, lanes));
          const Transformed to = out.from(row, k - first);
          for (int j = 0; j < points; ++j) {
            evaluate<Kernel>(
                read(half + j * lanes, points * lanes), [&](int i, Floats value) REELGRAD_INLINE {
                  store(hn::Mul(value, splat(point_scales[i] * point_scales[j])), to.point(j * points + i));
                });
          }
        }
      }
    });
  }

  /// [36 points, in_channels, pitch] to [in_channels, taps, pitch].
  static void restore_weight_gradients(int64_t in_channels, Transformed in, float* out) {
    const int64_t pitch = in.tile_stride;
    parallel_ranges(in_channels, detail::rows_per_task(tile_points * pitch), [&](int64_t begin, int64_t end) {
      for (int64_t c = begin; c < end; ++c) {
        for (int64_t k = 0; k < pitch; k += lanes) {
          HWY_ALIGN float half[Kernel * points * lanes];
          const Transformed from = in.from(c, k);
          for (int j = 0; j < points; ++j) {
            const auto scaled = [&](int i) REELGRAD_INLINE {
              return hn::Mul(load(from.point(j * points + i)), splat(point_scales[i] * point_scales[j]));
            };
            combine<Kernel>(scaled, write(half + j * lanes, points * lanes));
          }
          for (int i = 0; i < Kernel; ++i) {
            combine<Kernel>(read(half + i * points * lanes, lanes),
                            write(out + (c * taps + i * Kernel) * pitch + k, pitch));
          }
        }
      }
    });
  }

  static void convolve(const ConvGeometry& g, const float* x, const float* w, bool adjoint, const float* bias,
                       float* y, bool accumulate) {
    const int64_t in_pitch = round_up(g.in_channels, lanes), out_pitch = round_up(g.out_channels, lanes);
    const int64_t panel = std::min(panel_width, out_pitch);
    const int64_t weight_stride = spread_pitch(round_up(out_pitch, panel) * g.in_channels);
    const Scratch<float> weight_memory(tile_points * weight_stride);
    const Transformed weights = {weight_memory.data(), weight_stride, panel};
    transform_weights(g, w, adjoint, weights);

    const Tiling blocks = cut_into_blocks(g, std::max(in_pitch, out_pitch));
    const int64_t point_stride = spread_pitch(blocks.most_cells() * std::max(in_pitch, out_pitch));
    const auto in_rows = evenly_spaced(blocks.most_cells(), in_pitch),
               out_rows = evenly_spaced(blocks.most_cells(), out_pitch);
    const auto weight_rows = evenly_spaced(g.in_channels, panel);
    share_out(blocks.count(), [&](int64_t index, bool points_in_parallel) {
      // Taken in order, the product for one point can overwrite the input of the point before.
      const int64_t lead = points_in_parallel ? tile_points : 1;
      const Scratch<float> memory((tile_points + lead) * point_stride);
      const Transformed outputs = {memory.data(), point_stride, out_pitch};
      const Transformed inputs = {outputs.point(lead), point_stride, in_pitch};
      const Block block = blocks[index];
      transform_inputs(g, x, block, inputs);
      parallel_ranges(tile_points, points_in_parallel ? 1 : tile_points, [&](int64_t begin, int64_t end) {
        for (int64_t p = begin; p < end; ++p) {
          multiply({.rows = block.cells(),
                    .columns = out_pitch,
                    .depth = g.in_channels,
                    .a = inputs.point(p),
                    .a_rows = in_rows.data(),
                    .a_step = 1,
                    .b = weights.point(p),
                    .b_rows = weight_rows.data(),
                    .b_panel_stride = g.in_channels * panel,
                    .c = outputs.point(p),
                    .c_rows = out_rows.data()});
        }
      });
      restore_outputs(g, outputs, block, bias, y, accumulate);
    });
  }

  static void forward(const ConvGeometry& g, const float* x, const float* w, const float* bias, float* y) {
    convolve(g, x, w, false, bias, y, false);
  }

  /// With stride 1 this is a convolution too, of dy.
  static void input_gradient(const ConvGeometry& g, const float* dy, const float* w, float* dx,
                             bool accumulate) {
    const auto reversed = [](const WindowAxis& axis) {
      return WindowAxis{.input = axis.output,
                        .output = axis.input,
                        .kernel = Kernel,
                        .pad_before = Kernel - 1 - axis.pad_before};
    };
    convolve({g.batch, g.out_channels, g.in_channels, 1, reversed(g.rows), reversed(g.columns)}, dy, w, true,
             nullptr, dx, accumulate);
  }

  /// Sums over tiles in the transformed domain, and transforms back once per chunk of blocks.
  static void weight_gradient(const ConvGeometry& g, const float* x, const float* dy, float* dw) {
    const int64_t in_pitch = round_up(g.in_channels, lanes), out_pitch = round_up(g.out_channels, lanes);
    const Tiling blocks = cut_into_blocks(g, in_pitch + out_pitch);
    // A chunk's own transform costs as much as a few tiles, and its sums take memory.
    constexpr int64_t fewest_tiles = 128, most_partial_sums = 2 << 20;
    const int64_t chunks = std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(
        std::min(blocks.count() * blocks.most_cells() / fewest_tiles, most_partial_sums / g.weight_count()),
        1, enough_tasks)));
    const PartialWeightGradients partial(chunks, 1, g.out_channels, g.in_channels * taps);

    const int64_t in_stride = spread_pitch(blocks.most_cells() * in_pitch),
                  out_stride = spread_pitch(blocks.most_cells() * out_pitch);
    const int64_t sum_stride = spread_pitch(g.in_channels * out_pitch);
    const auto channel_rows = evenly_spaced(g.in_channels, 1);
    const auto out_rows = evenly_spaced(std::max(blocks.most_cells(), g.in_channels), out_pitch);
    share_out(chunks, [&](int64_t chunk, bool) {
      const Scratch<float> memory(tile_points * (in_stride + out_stride + sum_stride));
      const Transformed inputs = {memory.data(), in_stride, in_pitch};
      const Transformed gradients = {inputs.point(tile_points), out_stride, out_pitch};
      const Transformed sums = {gradients.point(tile_points), sum_stride, out_pitch};
      const Range mine = even_part(blocks.count(), chunks, chunk);
      for (int64_t index = mine.begin; index < mine.end; ++index) {
        const Block block = blocks[index];
        transform_inputs(g, x, block, inputs);
        transform_output_gradients(g, dy, block, gradients);
        parallel_for(tile_points, [&](int64_t p) {
          multiply({.rows = g.in_channels,
                    .columns = out_pitch,
                    .depth = block.cells(),
                    .a = inputs.point(p),
                    .a_rows = channel_rows.data(),
                    .a_step = in_pitch,
                    .b = gradients.point(p),
                    .b_rows = out_rows.data(),
                    .c = sums.point(p),
                    .c_rows = out_rows.data(),
                    .accumulate = index > mine.begin});
        });
      }
      restore_weight_gradients(g.in_channels, sums, partial.of(chunk));
    });
    partial.sum_into(dw);
  }
};

template <int Kernel>
ConvAlgorithm<float> algorithm_named(const char* name) {
  return {name, Convolution<Kernel>::forward, Convolution<Kernel>::input_gradient,
          Convolution<Kernel>::weight_gradient};
}

}  // namespace

ConvAlgorithm<float> algorithm(int64_t kernel_size) {
  return kernel_size == 3 ? algorithm_named<3>("Winograd F(4x4, 3x3)")
                          : algorithm_named<5>("Winograd F(2x2, 5x5)");
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

ConvAlgorithm<float> winograd_conv(int64_t kernel_size) {
  return REELGRAD_DISPATCH(winograd::algorithm)(kernel_size);
}

}  // namespace reelgrad::kernels
#endif

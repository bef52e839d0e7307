#include "ops/src/norm/kernels/pixel_norm.h"

#include <cmath>

#include "core/src/dispatch.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/norm/kernels/pixel_norm.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/fusion/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {
namespace {

/// All the channels of a few pixels: [blocks, pixels, lanes].
class PixelTile {
 public:
  static constexpr int64_t most_pixels = 16, pitch = spread_pitch(most_pixels * lanes);

  explicit PixelTile(int64_t channels)
      : channels_(channels), blocks_(blocks_of(channels)), memory_(blocks_ * pitch) {}

  void fill(const Input& in, Range pixels) const {
    for (int64_t block = 0; block < blocks_; ++block) read(in, block, pixels, at(block, 0));
  }
  float* at(int64_t block, int64_t pixel) const { return &memory_[block * pitch + pixel * lanes]; }

  /// The mean over the channels of `term(block)`.
  template <class Term>
  HWY_INLINE float mean_of(const Term& term) const {
    Floats chains[2] = {keep_first<float>(term(blocks_ - 1), width_of(blocks_ - 1, channels_)), zero()};
    for (int64_t block = 0; block + 1 < blocks_; ++block, std::swap(chains[0], chains[1]))
      chains[0] = chains[0] + term(block);
    return sum_lanes<float>(chains[0] + chains[1]) / static_cast<float>(channels_);
  }

 private:
  int64_t channels_, blocks_;
  Scratch<float> memory_;
};

template <class Body>
HWY_INLINE void for_each_piece(const ChannelLayout& layout, int64_t part, const Body& body) {
  const Range mine = even_part(layout.pixels(), kernels::pixel_norm_parts(layout), part);
  for (int64_t p = mine.begin; p < mine.end; p += PixelTile::most_pixels)
    body(Range{p, std::min(mine.end, p + PixelTile::most_pixels)});
}

}  // namespace

void pixel_norm(const Input& x, const float* weight, const float* bias, double eps, float* mean,
                float* invstd, const Output& y) {
  const ChannelLayout& layout = x.source.layout;
  const Writer writer(y, layout, pixel_norm_parts(layout));
  parallel_for(pixel_norm_parts(layout), [&](int64_t part) {
    const PixelTile tile(layout.channels);
    for_each_piece(layout, part, [&](Range pixels) {
      tile.fill(x, pixels);
      for (int64_t i = 0; i < pixels.size(); ++i) {
        // Around its first value, a pixel's mean is exact if all its values are equal.
        const float first = *tile.at(0, i);
        mean[pixels.begin + i] = first + tile.mean_of([&](int64_t block) REELGRAD_INLINE {
          return load(tile.at(block, i)) - splat(first);
        });
      }
      for (int64_t i = 0; i < pixels.size(); ++i) {
        const float variance = tile.mean_of([&](int64_t block) REELGRAD_INLINE {
          const Floats centred = load(tile.at(block, i)) - splat(mean[pixels.begin + i]);
          return centred * centred;
        });
        invstd[pixels.begin + i] = static_cast<float>(1 / std::sqrt(variance + eps));
      }
      for (int64_t block = 0; block < blocks_of(layout.channels); ++block) {
        const Floats scale = load_block(weight, block, layout.channels),
                     shift = load_block(bias, block, layout.channels);
        float* const to = writer.place(block, pixels.begin, tile.at(block, 0));
        for (int64_t i = 0, p = pixels.begin; p < pixels.end; ++i, ++p)
          store(hn::MulAdd((load(tile.at(block, i)) - splat(mean[p])) * splat(invstd[p]), scale, shift),
                to + i * lanes);
        writer.write(part, block, pixels, to);
      }
    });
  });
  writer.finish();
}

/// With g = dy * weight, dx = invstd * (g - mean(g) - xhat * mean(g * xhat)).
void pixel_norm_gradients(const PixelNormGradients& pass) {
  const ChannelLayout& layout = pass.x.source.layout;
  const int64_t channels = layout.channels, blocks = blocks_of(channels);
  const Output nowhere;
  const Writer writer(pass.dx != nullptr ? *pass.dx : nowhere, layout, pixel_norm_parts(layout));
  parallel_for(pixel_norm_parts(layout), [&](int64_t part) {
    const PixelTile xhat(channels), g(channels);
    float *const dweight = pass.weight_parts + part * channels, *const dbias =
                                                                    pass.bias_parts + part * channels;
    std::fill_n(dweight, channels, 0.0F), std::fill_n(dbias, channels, 0.0F);
    for_each_piece(layout, part, [&](Range pixels) {
      xhat.fill(pass.x, pixels);
      g.fill(pass.dy, pixels);
      for (int64_t block = 0; block < blocks; ++block) {
        const Floats scale = load_block(pass.weight, block, channels);
        Floats products = zero(), values = zero();
        for (int64_t i = 0, p = pixels.begin; p < pixels.end; ++i, ++p) {
          const Floats normal = (load(xhat.at(block, i)) - splat(pass.mean[p])) * splat(pass.invstd[p]),
                       dy = load(g.at(block, i));
          products = hn::MulAdd(dy, normal, products), values = values + dy;
          store(normal, xhat.at(block, i));
          store(dy * scale, g.at(block, i));
        }
        store(load_block(dweight, block, channels) + products, dweight + block * lanes,
              width_of(block, channels));
        store(load_block(dbias, block, channels) + values, dbias + block * lanes, width_of(block, channels));
      }
      if (pass.dx == nullptr) return;
      float shifts[PixelTile::most_pixels], slopes[PixelTile::most_pixels];
      for (int64_t i = 0; i < pixels.size(); ++i) {
        shifts[i] = g.mean_of([&](int64_t block) REELGRAD_INLINE { return load(g.at(block, i)); });
        slopes[i] = g.mean_of([&](int64_t block)
                                  REELGRAD_INLINE { return load(g.at(block, i)) * load(xhat.at(block, i)); });
      }
      for (int64_t block = 0; block < blocks; ++block) {
        for (int64_t i = 0; i < pixels.size(); ++i) {
          const Floats centred = hn::NegMulAdd(load(xhat.at(block, i)), splat(slopes[i]),
                                               load(g.at(block, i)) - splat(shifts[i]));
          store(centred * splat(pass.invstd[pixels.begin + i]), g.at(block, i));
        }
        writer.write(part, block, pixels, g.at(block, 0));
      }
    });
  });
  writer.finish();
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {

int64_t pixel_norm_parts(const ChannelLayout& layout) {
  return std::clamp<int64_t>(layout.size() / detail::elements_per_task, 1,
                             std::min(enough_tasks, layout.pixels()));
}

void pixel_norm(const Input& x, const float* weight, const float* bias, double eps, float* mean,
                float* invstd, const Output& y) {
  REELGRAD_DISPATCH(pixel_norm)(x, weight, bias, eps, mean, invstd, y);
}

void pixel_norm_gradients(const PixelNormGradients& pass) { REELGRAD_DISPATCH(pixel_norm_gradients)(pass); }

}  // namespace reelgrad::kernels
#endif

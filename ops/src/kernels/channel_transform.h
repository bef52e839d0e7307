#pragma once

// What follows a convolution in most networks, as one function of each element:
//
//   value = activation(map_c(x) + addend) * plane_scale[n, c]
//
// for a float32 tensor [N, C, plane]. The map is batch norm's, the addend a residual connection, and the
// scale squeeze-and-excite's. Each part is optional, and gives the same bits as its op does alone.

#include <limits>
#include <vector>

#include "ops/src/norm/kernels/batch_norm.h"

namespace reelgrad::kernels {

struct Activation {
  enum class Kind : std::uint8_t {
    none,
    clamp,       // to [p, q], with a slope of 0 on a finite bound; NaN stays NaN
    leaky_relu,  // with slope p
    silu,
    hardswish,
    gelu,  // by the error function
  };

  static constexpr Activation relu() { return {Kind::clamp, 0, std::numeric_limits<float>::infinity()}; }

  Kind kind = Kind::none;
  float p = 0;
  float q = 0;
};

struct ChannelTransform {
  const ChannelMap<float>* maps = nullptr;  // [C]
  const float* addend = nullptr;            // [N, C, plane]
  Activation activation = {};
  const float* plane_scales = nullptr;  // [N, C]
  /// Multiplies the addend by its map's gain, which makes the value batch norm's input gradient.
  bool addend_has_gain = false;

  bool has_unit_slope() const { return activation.kind == Activation::Kind::none && plane_scales == nullptr; }
  bool is_identity() const { return maps == nullptr && addend == nullptr && has_unit_slope(); }

  /// The same, counted from one element of the tensor on.
  ChannelTransform from(const ChannelLayout& layout, int64_t image, int64_t channel,
                        int64_t pixel = 0) const {
    const int64_t plane = image * layout.channels + channel;
    return {maps != nullptr ? maps + channel : nullptr,
            addend != nullptr ? addend + plane * layout.plane + pixel : nullptr, activation,
            plane_scales != nullptr ? plane_scales + plane : nullptr, addend_has_gain};
  }
};

// On whole tensors, with the library's threads.

/// y = transform(x). y may be x or the addend.
void apply_transform(const ChannelLayout& layout, const float* x, const ChannelTransform& transform,
                     float* y);

/// result = gradient * plane_scale * slope(map_c(x) + addend): the gradient of the map's output, and of the
/// addend. `result` may be `gradient`, or null if only the sums are wanted. `sums`, unless it is null, gets
/// those of the result and of its products with x - centre, for each channel.
void transform_gradient(const ChannelLayout& layout, const float* x, const ChannelTransform& transform,
                        const float* gradient, float* result, std::vector<ChannelSums>* sums = nullptr);

// On a piece, with the calling thread. Pointers are to the whole tensors. `sums` is [C], and is added to.

/// The same pixels of some planes.
struct TensorPiece {
  detail::Range images;
  detail::Range channels;
  detail::Range pixels;
};

void apply_transform(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                     const ChannelTransform& transform, float* y);
void transform_gradient(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                        const ChannelTransform& transform, const float* gradient, float* result,
                        ChannelSums* sums);
/// Sums x and its square.
void add_moments(const ChannelLayout& layout, const TensorPiece& piece, const float* x, ChannelSums* sums);

/// The loader of the kernels that have pixels in the lanes: writes transform(x) to [channel, image, pixel],
/// with channels `pitch` apart. It may overwrite up to a vector past the end of each.
void load_piece(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                const ChannelTransform& transform, float* to, int64_t pitch);

}  // namespace reelgrad::kernels

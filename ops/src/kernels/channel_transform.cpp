#include "ops/src/kernels/channel_transform.h"

#include "core/src/dispatch.h"
#include "ops/src/kernels/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/kernels/channel_transform.cpp"
#include <hwy/foreach_target.h>

#include "ops/src/kernels/channel_transform-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE::transforms {
namespace {

/// Elements that are summed in float32 before their total goes into a double.
constexpr int64_t longest_float_sum = 256 * lanes;
/// Planes with fewer elements are taken together, as one run with coefficients for each element.
constexpr int64_t shortest_plane_alone = 64;

int64_t offset_of(const ChannelLayout& layout, int64_t image, int64_t channel, int64_t pixel = 0) {
  return (image * layout.channels + channel) * layout.plane + pixel;
}

bool takes_planes_together(const ChannelLayout& layout, const TensorPiece& piece) {
  return piece.pixels.size() == layout.plane && layout.plane < shortest_plane_alone &&
         (piece.images.size() > 1 || 2 * layout.plane <= lanes);
}

/// `Coefficients` for each element of some neighbouring small planes. The maps serve every image.
class SpreadCoefficients {
 public:
  static constexpr int64_t most_elements = 512;  // five such rows, and two of sums, are a part of L1
  static constexpr int64_t pitch = most_elements + lanes;

  SpreadCoefficients(const ChannelTransform& transform, int64_t channels, int64_t plane)
      : channels_(channels), plane_(plane) {
    for (int64_t c = 0; c < channels; ++c) {
      const Coefficients k = plane_coefficients(transform, c);
      for (int64_t i = c * plane; i < (c + 1) * plane; i += lanes) {
        store(k.centre, rows_[0] + i), store(k.slope, rows_[1] + i);
        store(k.offset, rows_[2] + i), store(k.gain, rows_[3] + i), store(k.scale, rows_[4] + i);
      }
    }
    for (float* row : rows_) store(zero(), row + channels * plane);
  }

  void set_scales(const float* scales) {
    for (int64_t c = 0; c < channels_ && scales != nullptr; ++c) {
      for (int64_t i = c * plane_; i < (c + 1) * plane_; i += lanes) store(splat(scales[c]), rows_[4] + i);
    }
  }

  HWY_INLINE Coefficients at(int64_t i) const {
    return {load(rows_[0] + i), load(rows_[1] + i), load(rows_[2] + i), load(rows_[3] + i),
            load(rows_[4] + i)};
  }

 private:
  HWY_ALIGN float rows_[5][pitch];
  int64_t channels_, plane_;
};

/// What the activation is applied to. The addend may be null.
template <class Width>
HWY_INLINE Floats mapped_sum(const Coefficients& k, Floats x, const float* addend, int64_t i, Width width) {
  return addend != nullptr ? hn::MulAdd(load(addend + i, width), k.gain, k.map(x)) : k.map(x);
}

template <class VectorActivation, class CoefficientsAt>
HWY_INLINE void transform_run(const VectorActivation& activation, const CoefficientsAt& coefficients,
                              const float* x, const float* addend, float* y, int64_t count, bool packing) {
  for_vectors<float>(count, [&](int64_t i, auto width) REELGRAD_INLINE {
    const Coefficients& k = coefficients(i);
    if (!packing) streamed(x + i);  // a kernel that packs has fetched ahead itself
    if (!packing && addend != nullptr) streamed(addend + i);
    const Floats value = activation.value(mapped_sum(k, load(x + i, width), addend, i, width)) * k.scale;
    packing ? store(value, y + i) : store(value, y + i, width);
  });
}

/// Calls `add(i, result, x - centre)` for each vector, with zeros past the end.
template <class VectorActivation, class CoefficientsAt, class Add>
HWY_INLINE void gradient_run(const VectorActivation& activation, const CoefficientsAt& coefficients,
                             const float* x, const float* addend, const float* gradient, float* result,
                             int64_t count, const Add& add) {
  for_vectors<float>(count, [&](int64_t i, auto width) REELGRAD_INLINE {
    const Coefficients& k = coefficients(i);
    const Floats source = load(streamed(x + i), width);
    const Floats value = activation.gradient(load(streamed(gradient + i), width) * k.scale,
                                             mapped_sum(k, source, addend, i, width));
    if (result != nullptr) store(value, result + i, width);
    add(i, keep_first<float>(value, width), keep_first<float>(source - k.centre, width));
  });
}

template <class T>
T* advanced(T* pointer, int64_t by) {
  return pointer != nullptr ? pointer + by : nullptr;
}

/// Calls `body(channels, coefficients)` for each group of a piece's planes that are taken together.
template <class Body>
HWY_INLINE void for_each_group(const ChannelLayout& layout, const TensorPiece& piece,
                               const ChannelTransform& transform, const Body& body) {
  const int64_t most = SpreadCoefficients::most_elements / layout.plane;
  for (int64_t c = piece.channels.begin; c < piece.channels.end; c += most) {
    const Range channels = {c, std::min(piece.channels.end, c + most)};
    SpreadCoefficients spread(transform.from(layout, 0, c), channels.size(), layout.plane);
    body(channels, spread);
  }
}

void apply_to_small_planes(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                           const ChannelTransform& transform, float* y) {
  for_each_group(layout, piece, transform, [&](Range channels, SpreadCoefficients& spread) REELGRAD_INLINE {
    for (int64_t n = piece.images.begin; n < piece.images.end; ++n) {
      const ChannelTransform here = transform.from(layout, n, channels.begin);
      const int64_t first = offset_of(layout, n, channels.begin);
      spread.set_scales(here.plane_scales);
      with_activation(transform.activation, [&](const auto& activation) REELGRAD_INLINE {
        transform_run(
            activation, [&](int64_t i) REELGRAD_INLINE { return spread.at(i); }, x + first, here.addend,
            y + first, channels.size() * layout.plane, false);
      });
    }
  });
}

float sum_of(const float* values, int64_t count) {
  Floats sum = zero();
  for (int64_t i = 0; i < count; i += lanes)
    sum = sum + keep_first<float>(load(values + i), std::min(lanes, count - i));
  return sum_lanes<float>(sum);
}

void gradient_of_small_planes(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                              const ChannelTransform& transform, const float* gradient, float* result,
                              ChannelSums* sums) {
  for_each_group(layout, piece, transform, [&](Range channels, SpreadCoefficients& spread) REELGRAD_INLINE {
    constexpr int64_t most_images = longest_float_sum / lanes;
    for (int64_t start = piece.images.begin; start < piece.images.end; start += most_images) {
      HWY_ALIGN float values[SpreadCoefficients::pitch] = {}, products[SpreadCoefficients::pitch] = {};
      for (int64_t n = start; n < std::min(piece.images.end, start + most_images); ++n) {
        const ChannelTransform here = transform.from(layout, n, channels.begin);
        const int64_t first = offset_of(layout, n, channels.begin);
        spread.set_scales(here.plane_scales);
        with_activation(transform.activation, [&](const auto& activation) REELGRAD_INLINE {
          gradient_run(
              activation, [&](int64_t i) REELGRAD_INLINE { return spread.at(i); }, x + first, here.addend,
              gradient + first, advanced(result, first), channels.size() * layout.plane,
              [&](int64_t i, Floats value, Floats centred) REELGRAD_INLINE {
                store(load(values + i) + value, values + i);
                store(hn::MulAdd(value, centred, load(products + i)), products + i);
              });
        });
      }
      for (int64_t c = 0; c < channels.size() && sums != nullptr; ++c) {
        sums[channels.begin + c].values += sum_of(values + c * layout.plane, layout.plane);
        sums[channels.begin + c].products += sum_of(products + c * layout.plane, layout.plane);
      }
    }
  });
}

/// Writes each row of the piece to `to + image * image_pitch + channel * pitch`, counted from its first.
void transform_rows(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                    const ChannelTransform& transform, float* to, int64_t image_pitch, int64_t pitch,
                    bool packing) {
  const int64_t channels = piece.channels.size(), length = piece.pixels.size(), plane = layout.plane;
  for (int64_t n = piece.images.begin; n < piece.images.end; ++n, to += image_pitch) {
    const ChannelTransform here = transform.from(layout, n, piece.channels.begin, piece.pixels.begin);
    const float* const from = x + offset_of(layout, n, piece.channels.begin, piece.pixels.begin);
    with_activation(here.activation, [&](const auto& activation) REELGRAD_INLINE {
      for (int64_t c = 0; c < channels; ++c) {
        const Coefficients k = plane_coefficients(here, c);
        transform_run(
            activation, [&](int64_t) REELGRAD_INLINE { return std::cref(k); }, from + c * plane,
            advanced(here.addend, c * plane), to + c * pitch, length, packing);
      }
    });
  }
}

}  // namespace

void load_piece(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                const ChannelTransform& transform, float* to, int64_t pitch) {
  const int64_t length = piece.pixels.size(), plane = layout.plane;
  if (!transform.is_identity()) return transform_rows(layout, piece, x, transform, to, length, pitch, true);
  for (int64_t n = piece.images.begin; n < piece.images.end; ++n, to += length) {
    const float* const from = x + offset_of(layout, n, piece.channels.begin, piece.pixels.begin);
    for (int64_t c = 0, channels = piece.channels.size(); c < channels; ++c) {
      for_vectors<float>(length, [&](int64_t i, auto width) REELGRAD_INLINE {
        store(load(from + c * plane + i, width), to + c * pitch + i);
      });
    }
  }
}

void apply_to_piece(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                    const ChannelTransform& transform, float* y) {
  if (takes_planes_together(layout, piece)) return apply_to_small_planes(layout, piece, x, transform, y);
  transform_rows(layout, piece, x, transform,
                 y + offset_of(layout, piece.images.begin, piece.channels.begin, piece.pixels.begin),
                 layout.channels * layout.plane, layout.plane, false);
}

void gradient_of_piece(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                       const ChannelTransform& transform, const float* gradient, float* result,
                       ChannelSums* sums) {
  if (takes_planes_together(layout, piece))
    return gradient_of_small_planes(layout, piece, x, transform, gradient, result, sums);
  with_activation(transform.activation, [&](const auto& activation) REELGRAD_INLINE {
    for (int64_t n = piece.images.begin; n < piece.images.end; ++n) {
      const ChannelTransform of_image = transform.from(layout, n, 0);
      for (int64_t c = piece.channels.begin; c < piece.channels.end; ++c) {
        const Coefficients k = plane_coefficients(of_image, c);
        for (int64_t start = piece.pixels.begin; start < piece.pixels.end; start += longest_float_sum) {
          const int64_t first = offset_of(layout, n, c, start);
          // Two sums of products take turns, to hide the multiply-add's latency.
          Floats values = zero(), products = zero(), resting = zero();
          gradient_run(
              activation, [&](int64_t) REELGRAD_INLINE { return std::cref(k); }, x + first,
              advanced(transform.addend, first), gradient + first, advanced(result, first),
              std::min(longest_float_sum, piece.pixels.end - start),
              [&](int64_t, Floats value, Floats centred) REELGRAD_INLINE {
                values = values + value;
                const Floats sum = hn::MulAdd(value, centred, resting);
                resting = products, products = sum;
              });
          if (sums == nullptr) continue;
          sums[c].values += sum_lanes<float>(values);
          sums[c].products += sum_lanes<float>(products + resting);
        }
      }
    }
  });
}

void add_moments(const ChannelLayout& layout, const TensorPiece& piece, const float* x, ChannelSums* sums) {
  const int64_t image_size = layout.channels * layout.plane;
  const int64_t most_images = std::max<int64_t>(1, longest_float_sum / round_up(piece.pixels.size(), lanes));
  for (int64_t n = piece.images.begin; n < piece.images.end; n += most_images) {
    const int64_t images = std::min(most_images, piece.images.end - n);
    for (int64_t c = piece.channels.begin; c < piece.channels.end; ++c) {
      for (int64_t start = piece.pixels.begin; start < piece.pixels.end; start += longest_float_sum) {
        const int64_t length = std::min(longest_float_sum, piece.pixels.end - start);
        const float* run = x + offset_of(layout, n, c, start);
        // Summed around one of the values, and moved to a centre of 0 in double, which has the digits for it.
        const float middle = run[length / 2];
        Floats values[2] = {zero(), zero()}, squares[2] = {zero(), zero()};
        const auto add = [&](int chain, int64_t i, auto width) REELGRAD_INLINE {
          const Floats centred = keep_first<float>(load(run + i, width) - splat(middle), width);
          values[chain] = values[chain] + centred;
          squares[chain] = hn::MulAdd(centred, centred, squares[chain]);
        };
        for (int64_t image = 0; image < images; ++image, run += image < images ? image_size : 0) {
          int64_t i = 0;
          for (; i + 2 * lanes <= length; i += 2 * lanes) add(0, i, Whole()), add(1, i + lanes, Whole());
          if (i + lanes <= length) add(0, i, Whole()), i += lanes;
          if (i < length) add(1, i, length - i);
        }
        const double centre = middle, count = static_cast<double>(images * length);
        const double sum = sum_lanes<float>(values[0] + values[1]);
        sums[c].values += sum + count * centre;
        sums[c].products += sum_lanes<float>(squares[0] + squares[1]) + centre * (2 * sum + count * centre);
      }
    }
  }
}

}  // namespace reelgrad::kernels::HWY_NAMESPACE::transforms
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reelgrad::kernels {
namespace {

/// Cuts a tensor into tasks. Small planes keep several images together, which share their coefficients.
struct TransformTasks {
  explicit TransformTasks(const ChannelLayout& layout)
      : pixels(layout.plane, detail::elements_per_task, 64),
        images(layout.batch, layout.plane < 64 ? 16 : detail::rows_per_task(layout.channels * layout.plane)),
        channels(layout.channels, detail::rows_per_task(images.size * layout.plane)) {}

  int64_t count() const { return parts() * channels.count; }
  /// How many tasks share a channel, and which of them one is.
  int64_t parts() const { return images.count * pixels.count; }
  int64_t part(int64_t task) const {
    return task / pixels.count / channels.count * pixels.count + task % pixels.count;
  }
  TensorPiece operator[](int64_t task) const {
    return {images[task / pixels.count / channels.count], channels[task / pixels.count % channels.count],
            pixels[task % pixels.count]};
  }

  Cut pixels, images, channels;
};

bool is_empty(const ChannelLayout& layout) { return layout.batch * layout.channels * layout.plane == 0; }

}  // namespace

void apply_transform(const ChannelLayout& layout, const float* x, const ChannelTransform& transform,
                     float* y) {
  if (is_empty(layout)) return;
  const TransformTasks tasks(layout);
  detail::parallel_for(tasks.count(),
                       [&](int64_t task) { apply_transform(layout, tasks[task], x, transform, y); });
}

void transform_gradient(const ChannelLayout& layout, const float* x, const ChannelTransform& transform,
                        const float* gradient, float* result, std::vector<ChannelSums>* sums) {
  if (sums != nullptr) sums->assign(layout.channels, {});
  if (is_empty(layout)) return;
  const TransformTasks tasks(layout);
  std::vector<ChannelSums> parts(sums != nullptr ? tasks.parts() * layout.channels : 0);
  detail::parallel_for(tasks.count(), [&](int64_t task) {
    transform_gradient(layout, tasks[task], x, transform, gradient, result,
                       sums != nullptr ? &parts[tasks.part(task) * layout.channels] : nullptr);
  });
  if (sums != nullptr) *sums = total_by_channel(parts.data(), tasks.parts(), layout.channels);
}

void apply_transform(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                     const ChannelTransform& transform, float* y) {
  REELGRAD_DISPATCH(transforms::apply_to_piece)(layout, piece, x, transform, y);
}

void transform_gradient(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                        const ChannelTransform& transform, const float* gradient, float* result,
                        ChannelSums* sums) {
  REELGRAD_DISPATCH(transforms::gradient_of_piece)(layout, piece, x, transform, gradient, result, sums);
}

void add_moments(const ChannelLayout& layout, const TensorPiece& piece, const float* x, ChannelSums* sums) {
  REELGRAD_DISPATCH(transforms::add_moments)(layout, piece, x, sums);
}

void load_piece(const ChannelLayout& layout, const TensorPiece& piece, const float* x,
                const ChannelTransform& transform, float* to, int64_t pitch) {
  REELGRAD_DISPATCH(transforms::load_piece)(layout, piece, x, transform, to, pitch);
}

}  // namespace reelgrad::kernels
#endif

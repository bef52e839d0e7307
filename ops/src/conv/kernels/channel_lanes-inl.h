// The loader and the epilogue of the kernels that have a channel in each lane. There a vector of channels
// shares one set of coefficients and of sums, however small the planes are.

#if defined(REELGRAD_CHANNEL_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REELGRAD_CHANNEL_LANES_INL_H
#undef REELGRAD_CHANNEL_LANES_INL_H
#else
#define REELGRAD_CHANNEL_LANES_INL_H
#endif

#include "ops/src/conv/kernels/epilogue.h"
#include "ops/src/kernels/channels_last-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reelgrad::kernels::HWY_NAMESPACE {

/// Where the pixels of a rectangle go: (i, j) to `to + i * pitch + j * lanes`, unless there are tables of the
/// offsets of its rows and columns.
struct Placement {
  float* to;
  int64_t height;
  int64_t width;
  int64_t pitch;
  const int64_t* rows = nullptr;
  const int64_t* columns = nullptr;
};

/// A `ChannelTransform`, but for its addend, for the vector of channels from `channel` on. Pixels are
/// [count, lanes].
class LaneTransform {
 public:
  LaneTransform(const ChannelLayout& layout, const ChannelTransform& transform, int64_t channel);

  /// The pixels may be where they are to go.
  void apply(int64_t image, const float* pixels, const Placement& placement) const;
  /// As `transform_gradient`, in place. `sums` is [2, lanes], and is added to.
  void pass_gradient(int64_t image, const float* pixels, int64_t count, float* gradients, float* sums) const;

 private:
  Floats scales_of(int64_t image) const;

  HWY_ALIGN float maps_[3][lanes];  // centres, slopes and offsets
  const ChannelTransform& transform_;
  int64_t channel_, channels_;
};

class LaneReader {
 public:
  LaneReader(const ChannelLayout& layout, const ConvInput<float>& input, int64_t channel)
      : lanes_(layout, input.transform, channel), layout_(layout), input_(input), channel_(channel) {}

  /// Reads the rectangle that starts at pixel `first` of an image `image_width` wide, through the transform.
  /// `flat`, if there is one, is left with the values before the transform unless that has an addend.
  void read(int64_t image, int64_t first, int64_t image_width, const Placement& placement,
            float* flat = nullptr) const;

 private:
  void transpose(int64_t image, Range pixels, float* flat) const;

  LaneTransform lanes_;
  ChannelLayout layout_;
  const ConvInput<float>& input_;
  int64_t channel_;
};

/// Does all that a `ConvOutput` asks but the bias.
class LaneWriter {
 public:
  LaneWriter(Epilogue& epilogue, int64_t part, int64_t channel);

  /// Spoils `values`. `source` is those pixels of the output's source, if the caller has them.
  void write(int64_t image, Range pixels, float* values, const float* source = nullptr);
  /// After the last `write`.
  void finish();

 private:
  void add_moments(const float* values, int64_t count);

  LaneTransform lanes_;
  HWY_ALIGN float sums_[2 * lanes] = {};
  HWY_ALIGN float centres_[lanes] = {};  // of the moments: one of the values
  Epilogue& epilogue_;
  int64_t part_;
  Range channels_;
  int64_t summed_ = 0;
};

}  // namespace reelgrad::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

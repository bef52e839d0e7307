#pragma once

#include "ops/src/norm/kernels/batch_norm.h"

namespace reelgrad::kernels {

/// Takes batch norm's sums from a float32 tensor piece by piece, as a convolution writes it and while each
/// piece is in cache. That saves batch norm a pass over memory.
class ChannelSummer {
 public:
  /// Sums the values and their squares: the moments around a centre of 0.
  explicit ChannelSummer(const ChannelLayout& layout) : layout_(layout) {}
  /// Sums the values as the gradient of map(x), or with `relu` as that of relu(map(x)).
  ChannelSummer(const ChannelLayout& layout, const float* x, std::vector<ChannelMap<float>> maps, bool relu)
      : layout_(layout), x_(x), maps_(std::move(maps)), relu_(relu) {}

  /// What `add` reads beside the values, or null.
  const float* companion() const { return x_; }

  /// Each plane comes in up to `parts` parts, and each part from one thread.
  void start(const float* values, int64_t parts) {
    values_ = values;
    parts_ = parts;
    sums_.resize(layout_.batch * parts * layout_.channels);
  }

  void add(detail::Range images, detail::Range channels, int64_t part, detail::Range pixels) {
    for (int64_t n = images.begin; n < images.end; ++n) {
      const int64_t first = (n * layout_.channels + channels.begin) * layout_.plane + pixels.begin;
      const PlanePieces pieces = {channels.size(), pixels.size(), layout_.plane};
      ChannelSums* sums = &sums_[(n * parts_ + part) * layout_.channels + channels.begin];
      if (x_ == nullptr) {
        add_moments(pieces, values_ + first, sums);
      } else {
        add_gradient_sums(pieces, x_ + first, &maps_[channels.begin], relu_, values_ + first, sums);
      }
    }
  }

  std::vector<ChannelSums> totals() const {
    return total_by_channel(sums_.data(), layout_.batch * parts_, layout_.channels);
  }

 private:
  ChannelLayout layout_;
  const float* x_ = nullptr;
  std::vector<ChannelMap<float>> maps_;
  bool relu_ = false;
  const float* values_ = nullptr;
  int64_t parts_ = 0;
  std::vector<ChannelSums> sums_;  // [batch, parts, channels]
};

}  // namespace reelgrad::kernels

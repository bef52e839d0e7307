#pragma once

#include "ops/src/conv/kernels/conv.h"

namespace reelgrad::kernels {

/// Does what a `ConvOutput` asks beyond `bias` and `accumulate`, piece by piece as an algorithm writes it and
/// while each piece is in cache:
///
///   Epilogue epilogue(g.output_layout(), y, blocks);
///   parallel_for(blocks, [&](int64_t block) { ...; epilogue.finish(block, piece); });
///   epilogue.total();
class Epilogue {
 public:
  /// Sums are kept apart for each of `parts` parts. Two threads must not share a channel of a part, and which
  /// images and pixels make a piece must follow from shapes alone.
  Epilogue(const ChannelLayout& layout, const ConvOutput<float>& output, int64_t parts)
      : layout_(layout),
        output_(output),
        parts_(parts),
        sums_(output.sums != nullptr ? parts * layout.channels : 0) {}

  const ChannelLayout& layout() const { return layout_; }
  const ConvOutput<float>& output() const { return output_; }
  /// Those of a part, by channel, or null if none are wanted.
  ChannelSums* sums_of(int64_t part) { return sums_.empty() ? nullptr : &sums_[part * layout_.channels]; }

  /// For each piece once, when its values are final.
  void finish(int64_t part, const TensorPiece& piece) {
    float* const data = output_.data;
    const ChannelTransform& transform = output_.transform;
    ChannelSums* const sums = sums_of(part);
    if (output_.source != nullptr) {
      float* const result = transform.has_unit_slope() ? nullptr : data;
      if (result != nullptr || sums != nullptr)
        transform_gradient(layout_, piece, output_.source, transform, data, result, sums);
      return;
    }
    if (sums != nullptr) add_moments(layout_, piece, data, sums);
    if (!transform.is_identity()) apply_transform(layout_, piece, data, transform, data);
  }

  /// After the last piece.
  void total() const {
    if (output_.sums != nullptr) *output_.sums = total_by_channel(sums_.data(), parts_, layout_.channels);
  }

 private:
  ChannelLayout layout_;
  ConvOutput<float> output_;
  int64_t parts_;
  std::vector<ChannelSums> sums_;  // [parts, channels]
};

}  // namespace reelgrad::kernels

#pragma once

#include <reelgrad/ops/pool.h>

#include "ops/src/pool/kernels/max_pool.h"
#include "ops/src/windows.h"

namespace reelgrad::detail {

/// A max pooling of one input shape.
class MaxPooling {
 public:
  MaxPooling(const Tensor& input, Size2d kernel_size, const MaxPool2dOptions& options);

  /// For `kernels::max_pool`. Winners are int32, in a tensor of bytes, and only kept if asked for.
  struct Selection {
    Tensor values;
    Tensor winners;
  };
  /// Not recorded. `signs`, [planes], may be undefined.
  Selection select(const Tensor& input, const Tensor& signs, bool keep_winners) const;

  /// The gradient of the input from that of the output, or if `gather` the reverse. Both are recorded.
  Tensor route(const Tensor& values, const Tensor& winners, bool gather = false) const;

  std::vector<autograd::Attribute> attributes() const;

 private:
  Shape input_shape_;
  Windows windows_;
  bool ceil_mode_;
  kernels::PoolGeometry geometry_;
};

inline const std::int32_t* winners_of(const Tensor& winners) {
  return static_cast<const std::int32_t*>(winners.data_ptr());
}

}  // namespace reelgrad::detail

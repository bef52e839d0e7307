#pragma once

#include "ops/src/rule.h"

namespace reelgrad::detail {

/// Positions along one dimension. Reading and adding at them are each other's gradient.
struct Addressing {
  enum class Unit : std::uint8_t {
    slice,    // the index's dimensions, however many, stand in for `dim`
    element,  // the index has a position for each element that is read
  };

  const char* caller;  // for errors
  Unit unit;
  int64_t dim;

  /// The shape of what `index` addresses in a tensor of `shape`.
  Shape addressed_shape(const Shape& shape, const Tensor& index) const;
  Tensor read(const Tensor& input, const Tensor& index) const;
  /// `input` with `values`, which have its dtype and broadcast, written or added. It reuses a temporary.
  Tensor write(Tensor input, const Tensor& index, const Tensor& values, bool accumulate) const;
};

/// The argument called `name` as int64, which it or int32 must be.
Tensor as_positions(std::string_view op, std::string_view name, const Tensor& positions);

}  // namespace reelgrad::detail
